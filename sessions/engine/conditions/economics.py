"""Money: what a request cost, what it would have cost without us, and what a revision costs and saves."""

import math

from msgspec import Struct

from sessions.engine.conditions.meter import Meter, Usage
from sessions.engine.history.surface import Surface

CLIENT_SUMMARY_TOKENS = 4_000  # what an agent's own compaction writes
CLIENT_KEEPS_TOKENS = 20_000  # and keeps beside it: recent messages, or files read again


class Prices(Struct, frozen=True):
    """Dollars per million tokens. For a model that is not `known` they are ratios only, and no money is shown."""

    input: float = 1.0
    output: float = 5.0
    cache_read: float = 0.1
    cache_write: float = 1.25
    known: bool = False
    long_write: float = 2.0  # a write that the cache keeps for an hour
    short_write: float | None = None  # where `cache_write` is that price too, since the client asks for the hour

    def times(self, factor: float) -> "Prices":
        return Prices(
            input=self.input * factor,
            output=self.output * factor,
            cache_read=self.cache_read * factor,
            cache_write=self.cache_write * factor,
            known=self.known,
            long_write=self.long_write * factor,
            short_write=self.short_write and self.short_write * factor,
        )

    def cost(self, usage: Usage) -> float:
        plain = max(0, usage.prompt - usage.cache_read - usage.cache_write)
        written = usage.cache_write * self.cache_write
        if usage.long_write is not None:
            short = self.cache_write if self.short_write is None else self.short_write
            written = usage.long_write * self.long_write + (usage.cache_write - usage.long_write) * short
        return (plain * self.input + usage.cache_read * self.cache_read + written + usage.output * self.output) / 1e6


class Figures(Struct, frozen=True):
    """A revision, priced. Token counts are estimates on the provider's scale."""

    before: int
    after: int
    rebuild_tokens: int  # read from the cache until now, and written again after the revision
    rebuild_cost: float
    saving: float  # on each later request; negative for an undo
    payback: int | None  # requests until the saving has paid for the rebuild
    thinking_lost: int
    priced: bool


def price_change(old: Surface, new: Surface, meter: Meter, prices: Prices) -> Figures:
    before = meter.estimate(old.tokens)
    after = meter.estimate(new.tokens)
    same = {piece.chain for piece in old.pieces}
    rebuilt = round(meter.scale * sum(piece.tokens for piece in new.pieces if piece.chain not in same))
    read, write = (prices.cache_read, prices.cache_write) if meter.caches else (prices.input, prices.input)
    cost = rebuilt * max(0, write - read) / 1e6
    saving = (before - after) * read / 1e6
    unbound = set(new.unbound) - set(old.unbound)
    thinking = round(meter.scale * sum(message.thinking for message in new.line if message.slot in unbound))
    payback = math.ceil(cost / saving) if saving > 0 else None
    return Figures(before, after, rebuilt, cost, saving, payback, thinking, prices.known)


def advance_baseline(
    meter: Meter, surface: Surface, usage: Usage, line: int | None, hit: bool, expired: bool = False
) -> list[Usage]:
    """The calls that the client would have made for this step without foldctl, the step's own last.

    It would have sent its whole history, and compacted it at `line`. Its cache would have held the last prompt if
    `hit`, and otherwise no more than ours did. It would have held nothing if it had `expired` where ours lived on.
    """
    unfolded = usage.prompt + round((surface.unfolded - surface.tokens) * meter.scale)
    prompt = max(unfolded - meter.compacted, round(surface.head.tokens * meter.scale))
    calls = []
    cached = 0 if expired else min(meter.baseline if hit else usage.cache_read, prompt)
    if line and prompt > max(line, usage.prompt):
        calls.append(_billed(prompt, cached, CLIENT_SUMMARY_TOKENS, usage, meter))
        cached = round(surface.head.tokens * meter.scale)
        prompt = min(prompt, cached + CLIENT_SUMMARY_TOKENS + min(CLIENT_KEEPS_TOKENS, line // 5))
        meter.compacted = unfolded - prompt
    meter.baseline = prompt
    return [*calls, _billed(prompt, cached, usage.output, usage, meter)]


def _billed(prompt: int, cached: int, output: int, like: Usage, meter: Meter) -> Usage:
    read = cached if meter.caches else 0
    written = prompt - read if like.cache_write else 0
    return Usage(prompt, read, written, output, tier=like.tier, us_only=like.us_only, model=like.model)
