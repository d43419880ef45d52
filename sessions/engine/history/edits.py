"""What a client did to a message that it had sent before."""

import re
from collections.abc import Sequence
from typing import Literal

from sessions.engine.history.messages import ATTACHMENTS, Block, Kind, Role

Edit = Literal[
    "respelled",  # it says the same, perhaps without its thinking, or with that as tagged text
    "pruned",  # part of it was taken out
    "rewritten",  # it says something else
]
PLACEHOLDER_CHARS = 160
PLACEHOLDER = re.compile(r"clear|omit|prun|truncat|remov|elid|compact", re.IGNORECASE)
TAGGED = re.compile(r"<(\w{0,20}think\w{0,3})>(.*?)(?:</\1>|\Z)")  # as <think>, <thinking> or <assistant_thinking>
CUT_END = 40  # characters by which a result that lost its end or middle is known


def compare(role: Role, old: Sequence[Block], new: Sequence[Block]) -> Edit:
    """Either may hold the blocks of several messages, as one reply can."""
    if _substance(old) in (_substance(new), _substance(new, thought=old)):
        return "respelled"
    if role != "assistant" and all(_is_left_of(block, old) for block in new):
        return "pruned"
    return "rewritten"


def repeats_thinking(blocks: Sequence[Block], reply: Sequence[Block]) -> bool:
    """Whether the blocks hold the reply's thinking as tagged text, and nothing else."""
    return _substance(blocks) != _substance(blocks, thought=reply) == _substance(())


def _words(blocks: Sequence[Block], kind: Kind) -> str:
    return "".join(word for block in blocks if block.kind == kind for word in block.text.split())


def _substance(blocks: Sequence[Block], thought: Sequence[Block] = ()) -> tuple[str, list[tuple[str, ...]]]:
    """Clients join and split a reply's texts, and drop the blocks that they do not know.

    Some write thinking that has no signature as text between tags. That of the reply `thought` is left out.
    """
    words = _words(blocks, "text")
    if thinking := _words(thought, "thinking"):
        words = TAGGED.sub(lambda found: "" if found[2] and found[2] in thinking else found[0], words)
    parts = (block for block in blocks if block.kind in ("call", "result", *ATTACHMENTS))
    return words, sorted((block.call, block.kind, block.tool, block.text.strip(), block.data) for block in parts)


def _is_left_of(block: Block, old: Sequence[Block]) -> bool:
    text = block.text.strip()
    sources = [each for each in old if (each.kind, each.call) == (block.kind, block.call)]
    if any(text in each.text and block.data == each.data for each in sources):
        return True
    if block.kind == "result":
        return any(_is_placeholder(text) or _is_shortened(text, each.text.strip()) for each in sources)
    return _is_placeholder(text) and any(each.kind in ATTACHMENTS for each in old)


def _is_placeholder(text: str) -> bool:
    bracketed = text[:1] + text[-1:] in ("[]", "<>", "()")
    return len(text) <= PLACEHOLDER_CHARS and (bracketed or bool(PLACEHOLDER.search(text)))


def _is_shortened(text: str, whole: str) -> bool:
    """Whether it is the start and the end of the whole, with no more than a placeholder between them."""
    if len(text) >= len(whole):
        return False
    start = _shared_length(text, whole)
    end = _shared_length(text[start:][::-1], whole[::-1])
    note = text[start : len(text) - end]
    return start + end >= CUT_END and len(note) <= PLACEHOLDER_CHARS and bool(PLACEHOLDER.search(note))


def _shared_length(first: str, second: str) -> int:
    return next((n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))
