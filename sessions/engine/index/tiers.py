"""The one-line-per-message index: whole in a tier index, sampled to a budget in a fold."""

from collections.abc import Sequence

from more_itertools import sliced
from msgspec import structs

from sessions.engine.history.items import item_id
from sessions.engine.history.ledger import Fold
from sessions.engine.history.messages import Block, Message, Texts
from sessions.engine.history.quotes import excerpt, fence, moment, word

BATCH = 200  # messages whose content is in memory at once


def index_lines(messages: Sequence[Message], texts: Texts, chars: int, guarded: bool = False) -> list[str]:
    """If `guarded`, they quote nothing that a tool printed."""
    lines: list[str] = []
    for batch in sliced(messages, BATCH):
        for message, blocks in zip(batch, texts.read(batch), strict=True):
            if guarded:
                blocks = [structs.replace(block, text="") if block.kind == "result" else block for block in blocks]
            lines.append(f"[{len(lines)}] {_describe(message, blocks, chars)}")
    return lines


def _describe(message: Message, blocks: list[Block], chars: int) -> str:
    shown = [(part, block) for part, block in zip(message.parts, blocks, strict=True) if part.item]
    shown = [(part, block) for part, block in shown if not part.injected] or shown
    said = [
        " ".join(filter(None, (item_id(message.role, part), "" if part.kind == "text" else part.kind, word(part.tool))))
        + f" {fence(excerpt(block.text, max(chars // len(shown), 40)))}"
        for part, block in shown
    ]
    rest = fence(excerpt(blocks[0].text, chars)) if blocks and blocks[0].kind != "thinking" else ""
    return f"{message.role} seq={message.slot} {moment(message.at)}: {' '.join(said) or rest}".rstrip()


def sampled_index(messages: Sequence[Message], texts: Texts, max_chars: int, line_chars: int, guarded: bool) -> str:
    """Every nth line, for the smallest n that fits."""
    lines = index_lines(messages, texts, line_chars, guarded)
    sizes = [len(line) + 1 for line in lines]
    for stride in range(1, len(lines) + 1):
        note = [f"(sampled: 1 in {stride} of {len(lines)} folded messages)"] if stride > 1 else []
        if sum(sizes[::stride]) + sum(map(len, note)) <= max_chars:
            return "\n".join([*note, *lines[::stride]])
    return f"(sampled: none of {len(lines)} folded messages fits here)"


def tier_index(fold: Fold, messages: Sequence[Message], texts: Texts, line_chars: int, folder: str = "") -> str:
    """A fold's full index as Markdown. With a `folder`, older tiers are named by their files."""
    older = [f"- {folder}/{tier}.md" if folder else f"- {tier}" for tier in fold.older]
    return "\n".join(
        [
            f"# tier {fold.tier}",
            f"seqs={fold.span[0][0]}..{fold.span[-1][1]} messages={len(messages)}",
            "",
            "## older tier files",
            *(older or ["(none)"]),
            "",
            "## message index",
            *index_lines(messages, texts, line_chars),
            "",
        ]
    )
