"""What a change to the surface costs and saves. Proposals, undos, queued releases and the simulator all ask here."""

import math
from collections.abc import Sequence
from itertools import takewhile

from more_itertools import ilen

from sessions.engine.conditions.economics import Figures
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.ledger import Section
from sessions.engine.history.surface import Piece, Surface
from sessions.engine.planning import timing

LOOK_BACK = 16  # blocks. Anthropic looks back 20 from a cache mark, and the next request adds a few.
LEEWAY = 0.05  # of a rebuild; if the cache may hold more than that beyond what is sure, the price is a ceiling


def price_change(situation: Situation, after: Surface) -> Figures:
    """Returns what sending `after` in place of today's surface adds to the next bill, and saves on later ones."""
    old = situation.surface
    meter = situation.meter
    prices = situation.prices
    same = unchanged(old, after)
    cached = surely_cached(situation, same, in_place=after.ledger.sections == old.ledger.sections)
    unsent = max(0, old.tokens - meter.local) if meter.version == old.ledger.version else 0  # it is written anyway
    rebuilt = max(0, after.tokens - cached - unsent) if meter.caches else 0
    cost = rebuilt * max(0, prices.cache_write - prices.cache_read)
    if meter.marks.may_lengthen and timing.long_cache_pays(situation.on(after)):
        cost += max(0, after.lasting - cached) * max(0, prices.long_write - prices.cache_write)
    cost *= meter.scale / 1e6
    before_size = meter.estimate(old.tokens)
    after_size = meter.estimate(after.tokens)
    saving = (before_size - after_size) * (prices.cache_read if meter.caches else prices.input) / 1e6
    unbound = set(after.unbound) - set(old.unbound)
    thinking = sum(message.thinking for message in after.line if message.slot in unbound)
    in_doubt = old.fixed + _tokens(old.pieces[:same]) - cached > LEEWAY * rebuilt
    undone = after.ledger.version != len(after.ledger.revisions)  # so the cache may still hold an earlier prompt
    return Figures(
        before=before_size,
        after=after_size,
        rebuild_tokens=round(rebuilt * meter.scale),
        rebuild_cost=cost,
        saving=saving,
        payback=math.ceil(cost / saving) if saving > 0 else None,
        thinking_lost=round(thinking * meter.scale),
        priced=prices.known,
        at_most=bool(rebuilt) and (in_doubt or undone or situation.cold),
    )


def unchanged(old: Surface, new: Surface) -> int:
    """Returns the number of pieces that both surfaces begin with."""
    return ilen(takewhile(lambda pair: pair[0].chain == pair[1].chain, zip(old.pieces, new.pieces, strict=False)))


def surely_cached(situation: Situation, same: int, in_place: bool = True) -> int:
    """Returns the tokens that a warm cache gives of a prompt which keeps only the surface's first `same` pieces.

    A provider that bills cache writes keeps a prompt only up to a cache mark. The client's marks follow the head and
    each request's end, and ours follows the folded history.
    """
    surface = situation.surface
    meter = situation.meter
    kept = surface.pieces[:same]
    if not meter.writes:
        return surface.fixed + _tokens(kept)
    if in_place and (end := _recent_request_end(situation, same)):
        return surface.fixed + _tokens(kept[:end])
    lasting = sum(isinstance(piece.ours, Section) and piece.ours.lasting for piece in kept)
    if meter.marks.spare and 0 < lasting == sum(section.lasting for section in surface.ledger.sections):
        return surface.lasting
    return surface.fixed if meter.marks.head else 0


def _recent_request_end(situation: Situation, same: int) -> int:
    """Returns the pieces of the last request within the first `same`, if the provider can still find it. Or else 0."""
    surface = situation.surface
    blocks = 0
    for place in reversed(range(len(surface.pieces))):
        piece = surface.pieces[place]
        blocks += len(surface.shown(piece)) or 1
        if blocks > LOOK_BACK:
            return 0
        if place <= same and piece.message and piece.message.made_on == surface.pieces[place - 1].chain:
            return place if situation.now - piece.message.at < situation.meter.ttl else 0
    return 0


def _tokens(pieces: Sequence[Piece]) -> int:
    return sum(piece.tokens for piece in pieces)
