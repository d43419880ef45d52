"""When to prepare a revision, and when an automatic one takes effect. Cheap enough to run on every request."""

from sessions.engine.situation import URGENT, Cause, Decision, Situation


def assess(situation: Situation) -> Decision:
    """Whether a fold should be prepared now."""
    policy, lines, size = situation.policy, situation.lines, situation.size
    if policy.mode == "off":
        return Decision("idle", "mode_off")
    if situation.over_limit or size >= lines.emergency > lines.trigger:
        return Decision("due", "above_emergency", "emergency")
    if situation.meter.held:
        return Decision("idle", "held")
    if size <= lines.trigger:
        return Decision("idle", "below_trigger")
    if policy.turn_start_only and not situation.between_turns:
        return Decision("idle", "mid_turn")
    return Decision("due", "above_trigger", "trigger")


def idle_delay(situation: Situation) -> float | None:
    """Seconds of silence after which a fold is worth preparing for the cache's expiry, or None if it is not."""
    return None


def moment_has_come(situation: Situation, cause: Cause) -> bool:
    """Whether a revision that approved itself should take effect with the request in hand."""
    if cause in URGENT or situation.over_limit or situation.size >= situation.lines.emergency:
        return True
    if cause == "cold":
        return situation.cold
    return situation.between_turns or not situation.policy.turn_start_only


def accrue(situation: Situation) -> None:
    """Count a request that was sent towards the economic timing."""
