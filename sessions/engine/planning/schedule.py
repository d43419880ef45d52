"""What to do about the next revision, after a reply and before a request. The gateway and the simulator share it."""

from typing import Literal

from msgspec import Struct

from sessions.engine.conditions.situation import Cause, Decision, Situation
from sessions.engine.planning import summaries, timing
from sessions.engine.planning.releases import releases_due

READING_SECONDS = 900


class Waiting(Struct, frozen=True):
    """A revision that has been prepared and has not applied."""

    cause: Cause
    approved: bool
    automatic: bool  # it approved itself
    since: float


class Next(Struct, frozen=True):
    decision: Decision  # with a cause, a revision is to be prepared now
    idle_delay: float | None  # or else after this many seconds of silence, for the cache's expiry


def after_reply(situation: Situation, waiting: Waiting | None) -> Next:
    if not may_replace(situation, waiting):
        return Next(Decision("idle", "prepared" if waiting and waiting.approved else "awaiting_approval"), None)
    decision = summaries.decide(situation)
    if not decision.cause and situation.policy.mode == "review" and releases_due(situation):
        decision = Decision("due", "releases_queued", "release")
    return Next(decision, None if decision.cause else timing.idle_delay(situation))


def before_request(situation: Situation, waiting: Waiting) -> Literal["apply", "wait", "drop"]:
    """A revision that a person approved applies at once. One that approved itself waits for its moment."""
    policy = situation.policy
    if not waiting.approved:
        return "wait"
    if not waiting.automatic:
        return "apply"
    if policy.mode != "auto" and not (waiting.cause == "overflow" and policy.may_force):
        return "drop"
    due = waiting.cause in ("tidy", "compact") or timing.moment_has_come(situation, waiting.cause)
    return "apply" if due else "wait"


def may_replace(situation: Situation, waiting: Waiting | None) -> bool:
    """A proposal stays as it is while someone reads it. In `auto`, a forgotten one must not hold the planner up."""
    if not waiting:
        return True
    if not waiting.approved and situation.policy.mode == "auto":
        return situation.now - waiting.since > READING_SECONDS
    return waiting.automatic and waiting.cause == "cold"


def must_force(situation: Situation) -> bool:
    """Whether the request in hand is to be folded on the spot."""
    return situation.over_limit and situation.policy.may_force
