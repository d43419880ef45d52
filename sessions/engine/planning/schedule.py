"""What to do about the next revision, after a reply and before a request. The gateway and the simulator share it."""

from typing import Literal

from msgspec import Struct

from sessions.engine.conditions.situation import Cause, Decision, Situation
from sessions.engine.planning import summaries, timing
from sessions.engine.planning.releases import queue_payback


class Waiting(Struct, frozen=True):
    """A revision that has been prepared and has not applied. A dry run is none until it is approved."""

    cause: Cause
    approved: bool
    automatic: bool  # it approved itself


class Next(Struct, frozen=True):
    decision: Decision  # with a cause, a revision is to be prepared now
    idle_delay: float | None  # or else after this many seconds of silence, for the cache's expiry


def after_reply(situation: Situation, waiting: Waiting | None) -> Next:
    if not may_replace(situation, waiting):
        return Next(Decision("idle", "prepared" if waiting and waiting.approved else "awaiting_approval"), None)
    decision = summaries.decide(situation)
    if not decision.cause and situation.policy.mode == "review":
        if waiting:
            decision = Decision("idle", "awaiting_approval")
        elif _releases_need_approval(situation):
            decision = Decision("due", "releases_queued", "release")
    return Next(decision, None if decision.cause else timing.idle_delay(situation))


def before_request(situation: Situation, waiting: Waiting) -> Literal["apply", "wait", "drop"]:
    """A revision that a person approved applies at once. One that approved itself waits for its moment."""
    policy = situation.policy
    if not waiting.approved:
        return "drop" if policy.mode == "auto" else "wait"
    if not waiting.automatic:
        return "apply"
    if policy.mode != "auto" and not (waiting.cause == "overflow" and policy.may_force):
        return "drop"
    due = waiting.cause in ("tidy", "compact") or timing.moment_has_come(situation, waiting.cause)
    return "apply" if due else "wait"


def may_replace(situation: Situation, waiting: Waiting | None) -> bool:
    """A proposal stays as it is while someone reads it. Only one of releases gives way, to a fold that has them."""
    if not waiting:
        return True
    if not waiting.approved:
        return situation.policy.mode == "auto" or waiting.cause == "release"
    return waiting.automatic and waiting.cause == "cold"


def must_force(situation: Situation) -> bool:
    """Whether the request in hand is to be folded on the spot."""
    return situation.over_limit and situation.policy.may_force


def _releases_need_approval(situation: Situation) -> bool:
    """However little they save: whether that is worth a cache break is for the person to say."""
    if queue_payback(situation) is None:
        return False
    return not timing.just_rejected(situation, situation.meter.release_rejected_at)
