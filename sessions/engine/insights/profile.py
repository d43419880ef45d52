"""Where a surface's tokens are."""

from collections import Counter
from heapq import nlargest

from msgspec import Struct

from sessions.engine.conditions.cuts import Cuts
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import item_id
from sessions.engine.history.surface import Surface

KEEP_CHOICES = (20, 40, 80, 160)
KINDS = ("system", "user", "assistant", "thinking", "call", "result", "image", "file", "other", "foldctl")


class Largest(Struct, frozen=True):
    id: str
    item: int
    seq: int
    kind: str
    tool: str
    tokens: int


class FoldOption(Struct, frozen=True):
    keep: int
    messages: int
    tokens: int
    percent: float


class Profile(Struct, frozen=True):
    """Token counts are on the provider's scale."""

    tokens: int
    unfolded: int
    messages: int
    bytes: int
    by_kind: dict[str, int]
    by_tool: dict[str, int]
    largest: list[Largest]
    fold_options: list[FoldOption]


def tokens_by_kind(surface: Surface, scale: float) -> dict[str, int]:
    """`foldctl` is our own text: tool definitions, indexes, notices and placeholders."""
    kinds = surface.kinds + Counter(foldctl=surface.tokens - surface.kinds.total())
    return {kind: round(kinds[kind] * scale) for kind in KINDS if kinds[kind]}


def profile(situation: Situation, largest: int = 10) -> Profile:
    surface = situation.surface
    scale = situation.meter.scale
    parts = [(piece.message, part) for piece in surface.pieces if piece.message for part in surface.shown(piece)]
    tools = Counter[str]()
    for _, part in parts:
        tools[part.tool] += part.tokens
    del tools[""]
    top = nlargest(largest, (pair for pair in parts if pair[1].item), key=lambda pair: pair[1].tokens)
    cuts = Cuts(situation)
    options = []
    walked = [(0, 0, 0), *cuts.walk(cuts.last(min(KEEP_CHOICES)))]
    for keep in KEEP_CHOICES:
        last = cuts.last(keep)
        _, messages, tokens = max(option for option in walked if option[0] <= last)
        options.append(
            FoldOption(keep, messages, round(tokens * scale), round(100 * tokens / (surface.tokens or 1), 1))
        )
    return Profile(
        tokens=situation.size,
        unfolded=round(surface.unfolded * scale),
        messages=len(surface.pieces),
        bytes=surface.size,
        by_kind=tokens_by_kind(surface, scale),
        by_tool={tool: round(tokens * scale) for tool, tokens in tools.most_common()},
        largest=[Largest(item_id(m.role, p), p.item, m.seq, p.kind, p.tool, round(p.tokens * scale)) for m, p in top],
        fold_options=options,
    )
