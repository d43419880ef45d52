"""pi's channels. It has no plan mode, question tool, permissions, sub-agents or background commands of its own."""

import re

from sessions.agents.base.channels import Channels, Wording, Wrapper
from sessions.engine.history.speech import Utterance

SHELL_COMMAND = re.compile(r"Ran `(.*?)`\n(?=```\n|\(no output\))", re.DOTALL)


def _shell_command(text: str) -> list[Utterance]:
    if not (found := SHELL_COMMAND.match(text)):
        return []
    return [Utterance("user", f"!{found[1]}", "command"), Utterance("tool", text[found.end() :])]


CHANNELS = Channels(
    messages=[
        _shell_command,
        Wording(r"The conversation history before this point was compacted into the following", "notice", "summary"),
        Wording(r"The following is a summary of a branch that this conversation came back from", "notice", "summary"),
        Wording(r"Attached image\(s\) from tool result:\Z", "notice"),
    ],
    wrappers=[
        Wrapper(
            r'<skill name="',
            "\n</skill>",
            Wording("", "notice", "instructions", names=r'<skill name="([^"\n]*)'),
            quotes=True,
        ),
        Wrapper(r'<file name="', "</file>", Wording("", "tool"), quotes=True),
    ],
)
