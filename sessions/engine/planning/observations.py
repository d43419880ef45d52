"""Taking in a provider's report on a request: calibration, the cache, and the baseline."""

from collections.abc import Sequence

from msgspec import Struct

from sessions.engine.conditions.meter import LongCache, Meter, Usage
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.messages import Message
from sessions.engine.planning import timing
from sessions.engine.planning.baseline import Baseline, for_hidden_round, note_lookups
from sessions.engine.planning.reminders import is_business

HIT_SHARE = 0.9  # providers cache in whole units, so a hit can fall a little short of the last prompt
# Each write for an hour costs 0.75 of the input price more, and a pause that it bridges saves 1.15. After this many
# writes and no such pause, the next pause could not repay them.
MOST_LONG_WRITES = 3
LONG_CACHE_OFF_STEPS = 100  # after which it is tried again


class Observation(Struct, frozen=True):
    miss: str  # why the cache missed: revision, expiry, client or provider; "" for a hit or a first request
    baseline: list[Usage]  # the calls that the client would have made without foldctl


def observe(
    situation: Situation, model: str, usage: Usage, ttl: float, hidden: bool = False, compacting: bool = False
) -> Observation:
    """Update the meter for a request sent at `situation.now`.

    Without us, neither a `hidden` round nor a step that follows only lookups would have been made.
    A `compacting` client is asking for its own summary.
    """
    meter = situation.meter
    surface = situation.surface
    miss = _miss(situation, model, usage)
    meter.paused = meter.paused or (bool(meter.at) and situation.cold)
    meter.calibrate(surface.tokens, usage)
    hit = bool(meter.at) and not miss
    if note_lookups(meter, surface.history) or hidden:
        baseline = for_hidden_round(meter, usage)
    else:
        baseline = Baseline(situation, model, usage).advance(hit, compacting)
    timing.accrue(situation)
    meter.long_cache = _long_cache(situation, model, usage)
    meter.largest = max(usage.prompt, meter.largest if model == meter.model else 0)
    meter.model = model
    meter.tier = usage.tier
    meter.at = situation.now
    meter.ttl = ttl
    meter.chain = surface.chain
    meter.version = surface.ledger.version
    return Observation(miss, baseline)


def _long_cache(situation: Situation, model: str, usage: Usage) -> LongCache:
    """Return the branch's record of the one-hour cache, with this request's usage taken in."""
    meter = situation.meter
    surface = situation.surface
    writes = meter.long_cache.writes
    off_until = meter.long_cache.off_until
    only_grew = meter.version != surface.ledger.version and usage.cache_read > 0  # a fold adds to the cached start
    if usage.long_write and not only_grew:
        writes += 1
    elif situation.cold and usage.cache_read:
        writes = 0
    if writes >= MOST_LONG_WRITES:
        writes = 0
        off_until = meter.steps + LONG_CACHE_OFF_STEPS
    could_read = not situation.cold and model == meter.model
    unread = not usage.cache_read and (could_read or meter.long_cache.unread)
    return LongCache(surface.head.key, unread, writes, off_until)


def _miss(situation: Situation, model: str, usage: Usage) -> str:
    meter = situation.meter
    surface = situation.surface
    if not meter.at or not meter.caches or usage.cache_read >= HIT_SHARE * min(meter.reported, usage.prompt):
        return ""
    if situation.cold:
        return "expiry"
    last = meter.direct_prompts.get(model)
    if model != meter.model or (last and last.head != surface.head.key):  # whether or not we revised it too
        return "client"
    if meter.version != surface.ledger.version:
        return "revision"
    extends = any(piece.chain == meter.chain for piece in reversed(surface.pieces))
    return "provider" if extends else "client"


def count_step(meter: Meter, reply: Sequence[Message]) -> None:
    meter.steps += is_business(reply)


def reset_waste(meter: Meter) -> None:
    meter.wasted = 0.0
