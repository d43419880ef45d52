"""Who is speaking in a block: the one place that decides it, for indexes, titles and pages."""

from sessions.engine.messages import Block, Role
from sessions.engine.speech import Utterance
from sessions.engine.standing import REPORT, is_injected


def utterances(role: Role, block: Block, call: Block | None = None) -> list[Utterance]:
    """The block's text by speaker, in order. `call` is the call that a result answers."""
    if block.kind == "result":
        return [Utterance("tool", block.text)]
    if block.kind != "text":
        return []
    if role == "assistant":
        return [Utterance("agent", block.text)]
    if role == "system" or is_injected(role, block):
        return [Utterance("report" if REPORT.match(block.text) else "notice", block.text)]
    return [Utterance("user", block.text)]
