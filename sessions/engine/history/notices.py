"""The small notes from which the model learns item ids."""

from collections.abc import Sequence

from sessions.engine.history.items import item_id
from sessions.engine.history.messages import ATTACHMENTS, Message, Part, last_reply
from sessions.engine.history.quotes import word

MOST_IDS = 8  # in one notice; `context_status` lists the rest


def may_follow(history: Sequence[Message]) -> bool:
    """Whether a message of ours may come next: not after a prefill, nor while a provider's own tool is running."""
    step = _last_step(history)
    parts = [part for message in step for part in message.parts]
    answered = {part.call for part in parts if part.kind == "result"}
    return bool(step) and step[-1].role != "assistant" and all(p.call in answered for p in parts if p.kind == "call")


def id_notice(history: Sequence[Message], min_tokens: int) -> str:
    """The ids of the newest step's results and attachments of at least that size. At 0, of its words as well."""
    named = {
        item_id(message.role, part): _label(part)
        for message in _last_step(history)
        for part in message.parts
        if part.item and (part.kind in ATTACHMENTS or part.tokens >= min_tokens)
        if part.kind in ("result", *ATTACHMENTS) or (part.kind == "text" and not min_tokens)
    }
    listed = [f"{name} {label}".strip() for name, label in named.items()]
    if len(listed) > MOST_IDS:
        listed[MOST_IDS:] = [f"and {len(listed) - MOST_IDS} more"]
    return f"ids: {', '.join(listed)}." if listed else ""


def _label(part: Part) -> str:
    if part.kind == "result":
        return word(part.tool)
    return "" if part.kind == "text" else part.kind


def _last_step(history: Sequence[Message]) -> Sequence[Message]:
    return history[last_reply(history).start :]
