"""Money: what a request cost, and what a revision costs and saves."""

from msgspec import Struct

from sessions.engine.conditions.meter import Usage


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

    def writes_for_an_hour(self, usage: Usage) -> bool:
        """Whether all of a request's writes were kept that long: by its usage or, failing that, as the client asked."""
        if usage.long_write is not None:
            return usage.long_write == usage.cache_write
        return self.short_write is not None and self.cache_write > self.short_write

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
    at_most: bool = False  # the cache may hold more than is known, so the rebuild may cost less
