"""The policy's sizes, fitted to this model's window and prices. Token counts are on our scale."""

import math

from msgspec import Struct

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.situation import Situation

# Each is at most this share of the room that the limit leaves beside the system prompt and the tools.
INDEX_SHARE = 0.4
TAIL_SHARE = 0.15
LEAST_SHARE = 0.15
STANDING_SHARE = 0.25
UNFETCHED_SHARE = 0.65  # for the index of a model that can fetch nothing back: only the limit bounds it
DIALOGUE_SHARE = 0.7  # of the index, at most
NOTES_SHARE = 0.4  # of `index_tokens`
USUAL_TRIGGER = 0.75
STAY = 40  # requests for which an index usually stands
USUAL_CARRY = 0.05 * STAY + 1.25  # what a token of index costs over that time where caching is cheapest


class Budgets(Struct, frozen=True):
    index: int  # the most that a working index takes
    notes: int  # and its notes
    standing: int  # the most that instructions and system messages hold on to
    detail: float  # how readily it takes an excerpt
    tail: int  # the most that `keep_recent` holds back from an economic fold
    least: int  # the smallest saving that is worth one
    dialogue_share: float

    @property
    def dialogue(self) -> int:
        return int(self.index * self.dialogue_share)


def ceiling(situation: Situation) -> float:
    """The limit, or less for a low trigger: an index must not fill the prompt back up to that."""
    return min(situation.thresholds.limit or math.inf, situation.thresholds.trigger / USUAL_TRIGGER)


def budgets(situation: Situation) -> Budgets:
    policy = situation.policy
    limit = situation.thresholds.limit
    scale = situation.meter.scale
    room = max(0, ceiling(situation) / scale - situation.surface.fixed)
    read, write = cache_prices(situation)
    # Where tokens are dear, so is the extra request that fetches one back: detail gives way slowly.
    thrift = min(1, USUAL_CARRY / (read * STAY + write or 1)) ** 0.125
    index = int(min(policy.index_tokens, room * INDEX_SHARE))
    if not situation.can_fetch and limit:
        index = int(max(0, limit / scale - situation.surface.fixed) * UNFETCHED_SHARE)
    return Budgets(
        index=index,
        notes=int(min(policy.index_tokens * NOTES_SHARE, index * 0.6)),
        standing=int(
            min(policy.standing_tokens, max(0, (limit or math.inf) / scale - situation.surface.fixed) * STANDING_SHARE)
        ),
        detail=policy.index_detail * thrift,
        tail=int(min(policy.keep_recent_tokens, room * TAIL_SHARE)),
        dialogue_share=DIALOGUE_SHARE if situation.can_fetch else 1.0,
        least=int(min(policy.min_fold_tokens / scale, room * LEAST_SHARE)),
    )


def cache_prices(situation: Situation) -> tuple[float, float]:
    """What it costs to send a token again, and to send it for the first time, in uncached input tokens."""
    prices = situation.prices if situation.prices.input else Prices()  # a free model still takes time to read
    if not situation.meter.caches:
        return 1.0, 1.0
    return prices.cache_read / prices.input, max(1.0, prices.cache_write / prices.input)
