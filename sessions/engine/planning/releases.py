"""Replacing used tool results and attachments by placeholders."""

import math
from collections.abc import Collection, Iterator

from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import CONTROL_TOOLS, FRAMING, item_id
from sessions.engine.history.ledger import Release
from sessions.engine.history.messages import ATTACHMENTS, Part, Texts
from sessions.engine.history.surface import Piece, Surface
from sessions.engine.planning.pricing import surely_cached

PLACEHOLDER_TOKENS = 30


def is_releasable_tool(tool: str) -> bool:
    """What search and expand bring back can be released like any result; the other context tools' receipts cannot."""
    return tool not in CONTROL_TOOLS or tool in ("context_search", "context_expand")


def releasable(surface: Surface, pinned: Collection[int] = ()) -> Iterator[tuple[Piece, Part]]:
    """The results and attachments that the model still sees whole. Those in a reply are bound to it, and stay."""
    for piece in surface.pieces:
        if piece.role in ("user", "tool"):
            parts = surface.shown(piece)
            held = {part.call for part in parts if part.item in pinned and part.call}
            for part in parts:
                if part.kind in ("result", *ATTACHMENTS) and part.item not in pinned and part.call not in held:
                    yield piece, part


def weight(surface: Surface, piece: Piece, part: Part) -> int:
    """The tokens that releasing a part removes: a result takes its attachments along."""
    if part.kind != "result":
        return part.tokens
    return sum(member.tokens for member in surface.shown(piece) if member.call == part.call)


def make_releases(situation: Situation, items: Collection[int], texts: Texts) -> tuple[Release, ...]:
    surface = situation.surface
    releases = []
    for piece, part in releasable(surface, situation.pinned):
        if part.item in items:
            way_back = "context_expand brings it back" if situation.has_tools else "it is archived"
            if piece.message and piece.message.deleted:
                way_back = "it was deleted from the archive"
            text = f"[foldctl] {item_id(piece.role, part, released=True)} This {part.kind} was released; {way_back}."
            releases.append(Release(part.item, text, FRAMING + texts.count(text)))
    return tuple(releases)


def queue_payback(situation: Situation) -> float | None:
    """Requests until the queued releases would pay for their cache break, or None if none can be made."""
    surface = situation.surface
    prices = situation.prices
    if not situation.queued:
        return None
    ready = [(piece, part) for piece, part in releasable(surface, situation.pinned) if part.item in situation.queued]
    if not ready:
        return None
    removed = sum(weight(surface, piece, part) - PLACEHOLDER_TOKENS for piece, part in ready)
    if removed <= 0:
        return math.inf
    if situation.cold or not situation.meter.caches:
        return 0
    start = next(n for n, piece in enumerate(surface.pieces) if piece is ready[0][0])
    rebuilt = surface.tokens - surely_cached(situation, start) - removed
    saving = removed * prices.cache_read
    return rebuilt * (prices.cache_write - prices.cache_read) / saving if saving else math.inf


def releases_due(situation: Situation) -> bool:
    payback = queue_payback(situation)
    policy = situation.policy
    return payback is not None and (policy.release_at_once or payback <= policy.release_payback_requests)
