"""Everything that the planner looks at, and the decisions that it returns."""

from typing import Literal

from msgspec import Struct, structs

from sessions.engine.conditions.economics import Figures, Prices
from sessions.engine.conditions.meter import Meter
from sessions.engine.conditions.policy import Policy
from sessions.engine.conditions.thresholds import Bounds, Thresholds
from sessions.engine.history.ledger import Change
from sessions.engine.history.surface import Surface

Cause = Literal[
    "trigger",  # the prompt passed the trigger
    "emergency",  # and then the second gate
    "limit",  # the request in hand would not fit
    "overflow",  # the provider refused it as too long
    "waste",  # removable tokens have cost as much as a rebuild would
    "cold",  # the cache has expired, or is about to
    "release",  # queued releases alone
    "tidy",  # an early summary that pays for itself
    "refold",  # in place of a fold that the client's history no longer bears out
    "person",  # a dry run asked for on the page or by the API
    "compact",  # a person's "Compact now"
]
URGENT = ("emergency", "limit", "overflow")
MARGIN = 0.98  # our size is an estimate, so the limit is met a little early


class Situation(Struct, frozen=True, kw_only=True):
    surface: Surface
    policy: Policy
    bounds: Bounds
    thresholds: Thresholds
    meter: Meter
    prices: Prices
    now: float
    pinned: frozenset[int] = frozenset()
    paused: bool = False  # by a person: no automatic revisions short of the limit
    queued: frozenset[int] = frozenset()  # items whose release has been asked for
    summary_asked: bool = False  # the model called context_compact
    can_summarize: bool = False  # the operator has set a summary model
    own_context_tools: bool = False  # the client declares them itself
    safeguards: bool = False  # the provider judges calls by the request's user text
    system_needs_reply: bool = False  # the protocol takes a system message only just before a reply
    templated: bool = False  # a local server puts the messages through the model's chat template

    @property
    def has_tools(self) -> bool:
        return self.own_context_tools or self.surface.ledger.tools is not None

    @property
    def can_fetch(self) -> bool:
        """Whether the model could get folded text back: by the context tools, or from files with tools of its own."""
        return self.has_tools or (self.policy.archive_files and any(m.paired for m in reversed(self.surface.line)))

    @property
    def folds(self) -> bool:
        """Whether the surface is, or may come to be, smaller than the client's history."""
        return self.policy.mode != "off" or bool(self.surface.ledger.revisions)

    @property
    def size(self) -> int:
        return self.meter.estimate(self.surface.tokens)

    @property
    def cold(self) -> bool:
        return self.meter.is_cold(self.now)

    @property
    def between_turns(self) -> bool:
        """Whether the agent has finished its turn, or is about to begin one."""
        last = next((message for message in reversed(self.surface.line) if message.role != "system"), None)
        return last is None or last.speaks or (last.role == "assistant" and not last.paired)

    @property
    def fullness(self) -> float:
        """The surface over the tightest of its limits: tokens, bytes and images."""
        surface = self.surface
        bounds = self.bounds
        uses = (self.size, self.thresholds.limit), (surface.size, bounds.max_bytes), (surface.images, bounds.max_images)
        return max((used / limit for used, limit in uses if limit), default=0.0)

    @property
    def over_limit(self) -> bool:
        return self.fullness > MARGIN

    @property
    def near_limit(self) -> bool:
        """Whether a person must act soon, since nothing will be folded unasked."""
        return not self.policy.may_force and self.size >= self.thresholds.emergency

    @property
    def held(self) -> bool:
        """Whether a pause keeps the planner from folding. Under review, a person needs a proposal before the limit."""
        return self.paused and not self.over_limit and not self.near_limit

    @property
    def tight_on_tokens(self) -> bool:
        """Whether tokens, and not bytes or images, are what is nearest to a limit."""
        return self.thresholds.limit is not None and self.size / self.thresholds.limit >= self.fullness

    def on(self, surface: Surface) -> "Situation":
        return structs.replace(self, surface=surface)


class Decision(Struct, frozen=True):
    kind: str  # idle, no-safe-cut, or due
    reason: str
    cause: Cause | None = None  # set when a revision should be prepared


class Plan(Struct, frozen=True):
    cause: Cause
    change: Change
    figures: Figures
    version: int  # of the ledger that it was made on
