"""Who is speaking in a piece of history. `sessions.agents` decides that; the engine acts on it."""

from typing import Literal

from msgspec import Struct

# The user, the agent itself, another agent, the client program, or a tool.
Speaker = Literal["user", "agent", "report", "notice", "tool"]
Topic = Literal[
    "",
    "answer",  # to a question that the agent put through a tool
    "question",  # that question
    "refusal",  # of a call, with the user's reason
    "plan",  # that the user approved
    "command",  # a slash command or a shell command that the user typed
    "mode",  # a mode, such as planning, began or ended
    "instructions",  # a rule file, a skill, or an MCP server's instructions
    "summary",  # the client's own summary of history that it dropped
]


class Utterance(Struct, frozen=True):
    """A stretch of one block's text that has one speaker."""

    speaker: Speaker
    text: str  # verbatim, without the client's wrapping
    topic: Topic = ""
    proven: bool = True  # False where a tool's output or a document could have forged it
    subject: str = ""  # of several utterances on one subject, such as one mode, only the newest holds
