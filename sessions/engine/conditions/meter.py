"""What a branch's requests so far have shown: real sizes, the cache's age, and the counters of each schedule."""

from msgspec import Struct, field

LOWEST_SCALE = 0.5
HIGHEST_SCALE = 4.0
LONG_LIFE = 12  # times the short one: an hour to five minutes
HOUR = 3600.0


class Reminding(Struct, omit_defaults=True):
    backlog_since: int | None = None  # the step since which the pool has been above the stale line
    last_step: int | None = None
    last_tokens: int = 0
    ignored: int = 0
    progress: int = 0  # releases asked for, as of the last reminder


class Verifying(Struct, omit_defaults=True):
    """Whether the last summary did what was expected of it, judged by the next real usage."""

    effect: str = "no_compaction"  # awaiting_usage, effective, ineffective or route_changed
    before: int = 0
    expected: int = 0
    observed: int = 0
    local: int = 0  # the surface's own count just after the summary
    penalty: int = 0
    still_above: bool = False
    failed_step: int | None = None
    folded_step: int | None = None


class LongCache(Struct, frozen=True, omit_defaults=True):
    """What the usage has shown of whether caching the prompt's start for an hour pays."""

    head: bytes = b""  # the key of the last prompt's
    unread: bool = False  # a request found nothing in a cache that had not expired, and none has read it since
    writes: int = 0  # times that the start was written for an hour since that last bridged a pause
    off_until: int = 0  # the step from which the hour may be asked for again


class Usage(Struct, frozen=True, omit_defaults=True):
    """A provider's report. `prompt` includes both cache counts."""

    prompt: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    long_write: int | None = None  # of the cache writes, those kept for an hour; None if the provider does not say
    tier: str = ""  # fast, priority, flex, batch or the like; "" is the standard price
    us_only: bool = False  # the provider kept it within the United States, which costs more
    model: str = ""  # of a pass that may have run on another model than the request's
    aside: bool = False  # an advisor's pass or a compaction, whose size is not the conversation's
    searches: int = 0  # of the web, by the provider, which charges for each; they are a pass of their own
    # Where the provider ran a model several times for one reply. The counts above are then its last prompt's.
    passes: tuple["Usage", ...] = ()

    @property
    def billed(self) -> tuple["Usage", ...]:
        return self.passes or (self,)

    @property
    def first(self) -> "Usage":
        """The pass that read the request as it was sent. Later ones also read what the provider's tools returned."""
        return next((each for each in self.passes if not each.aside), self)


class DirectPrompt(Struct, frozen=True):
    """A prompt that the client would have sent without foldctl."""

    at: float
    size: int
    head: bytes
    reply: int  # the item of its last
    compaction: int  # the latest that it had been through
    version: int  # of our ledger, then


class CacheMarks(Struct, frozen=True):
    """How a client marks its prompt for the cache. The defaults are Claude Code's."""

    head: bool = True  # it marks its system prompt or tools
    spare: bool = True  # it leaves a mark for us to place
    may_lengthen: bool = True  # it has not chosen the short life


class Meter(Struct, omit_defaults=True):
    model: str = ""
    reported: int = 0  # the provider's count of the last prompt
    local: int = 0  # ours, of the same prompt
    largest: int = 0  # the provider's count of the largest prompt since the model last changed
    scale: float = 1.0
    at: float = 0.0  # when that prompt was sent
    ttl: float = 300.0  # seconds for which the provider caches it
    caches: bool = False  # whether any usage has shown a cache
    writes: bool = False  # whether any usage has shown a cache write
    marks: CacheMarks = CacheMarks()
    long_lives: bool = False  # whether any usage has told writes for an hour from the others
    paused: bool = False  # whether any request has come after the cache had expired
    long_cache: LongCache = LongCache()
    chain: bytes = b""  # of that prompt
    version: int = 0  # of the ledger, then
    steps: int = 0  # replies that did the user's work; calls to the context tools alone do not count
    removable: int = 0  # about what a fold would have taken off the last prompt, on our scale
    wasted: float = 0.0  # removable tokens sent again since the last revision
    # Had foldctl not been there, in our tokens:
    direct_size: int = 0  # the last prompt, if the client's limit was known
    direct_output: int = 0  # of the reply to it, as the provider counts
    direct_prompts: dict[str, DirectPrompt] = {}  # the last to each model
    direct_lookups: dict[int, int] = {}  # by the item of a reply, its calls to the context tools with their results
    direct_compactions: dict[int, int] = {}  # by the item of a reply, what is left of the history up to it
    # The history's size when a person last rejected each. The planner asks again once that has changed enough.
    fold_rejected_at: int = 0
    release_rejected_at: int = 0
    warned_at: float = 0.0  # when a person was told that the limit is near; 0 while it is not
    reason: str = ""  # of the last decision
    reminding: Reminding = field(default_factory=Reminding)
    verifying: Verifying = field(default_factory=Verifying)
    tier: str = ""  # at which the last prompt was billed

    def estimate(self, local: int) -> int:
        """The provider's last count plus our calibrated count of what changed."""
        scaled = local * self.scale
        return round(max(scaled, self.reported + (local - self.local) * self.scale))

    def calibrate(self, local: int, usage: Usage) -> None:
        if usage.prompt > 0 and local > 0:
            self.reported = usage.prompt
            self.local = local
            self.scale = min(max(usage.prompt / local, LOWEST_SCALE), HIGHEST_SCALE)
        self.caches = self.caches or usage.cache_read + usage.cache_write > 0
        self.writes = self.writes or usage.cache_write > 0
        self.long_lives = self.long_lives or usage.long_write is not None

    def is_cold(self, now: float) -> bool:
        return now - self.at > self.ttl
