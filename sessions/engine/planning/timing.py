"""When to prepare a revision, and when an automatic one takes effect. Cheap enough to run on every request."""

import math
from itertools import islice, pairwise

from sessions.engine.conditions.budgets import budgets, cache_prices, ceiling
from sessions.engine.conditions.meter import HOUR
from sessions.engine.conditions.situation import URGENT, Cause, Decision, Situation
from sessions.engine.history.ledger import Section

MID_TURN = 2.0  # a revision in mid-turn must be worth this much more: it takes the thinking and files in use
USUAL_READ = 0.1  # the price of a cached token, in uncached ones
FIRST_NOTES = 0.45  # of their budget: the guess until there are notes to measure
WELL_BELOW = 0.8
LEAD_SHARE = 0.3  # of the cache's life: how long before it expires its fold is prepared
LONGEST_LEAD = 20.0  # seconds
MATERIAL = 0.2  # of the prompt: what must be new before a rejected revision is proposed again


def assess(situation: Situation) -> Decision:
    """Whether a fold should be prepared now."""
    policy = situation.policy
    thresholds = situation.thresholds
    size = situation.size
    if policy.mode == "off":
        return Decision("idle", "mode_off")
    if situation.over_limit:
        return Decision("due", "above_emergency", "emergency")
    if situation.held:
        return Decision("idle", "paused")
    if just_rejected(situation, situation.meter.fold_rejected_at):
        return Decision("idle", "rejected")
    # Under review a person needs time to decide, so the proposal cannot wait for the limit itself.
    if not situation.can_fetch and (policy.may_force or size < thresholds.emergency):
        return Decision("idle", "no_way_back")
    if size > thresholds.trigger and _would_thrash(situation):
        return Decision("idle", "too_little_to_remove")
    if size >= thresholds.emergency > thresholds.trigger:
        return Decision("due", "above_emergency", "emergency")
    if size <= thresholds.trigger and policy.timing == "threshold":
        return Decision("idle", "below_trigger")
    if policy.turn_start_only and not situation.between_turns:
        return Decision("idle", "mid_turn")
    if size > thresholds.trigger:
        return Decision("due", "above_trigger", "trigger")
    reason = _why_wait(situation, cold=False)
    return Decision("idle", reason) if reason else Decision("due", "paid_back", "waste")


def just_rejected(situation: Situation, rejected_at: int) -> bool:
    """Whether history is still much as it was at a rejection. It is not once half of the room then left is used."""
    if not rejected_at:
        return False
    changed = abs(situation.surface.unfolded - rejected_at) * situation.meter.scale
    limit = situation.thresholds.limit
    room = limit - situation.size if limit else math.inf
    return changed < min(situation.size * MATERIAL, room)


def idle_delay(situation: Situation) -> float | None:
    """Seconds of silence after which a fold is worth preparing for the cache's expiry, or None if it is not."""
    policy = situation.policy
    meter = situation.meter
    # Under review, a proposal for every pause would fill the queue with folds that are cheap only if taken at once.
    if policy.timing != "economic" or policy.mode != "auto" or not meter.caches:
        return None
    if not situation.can_fetch or situation.paused or just_rejected(situation, meter.fold_rejected_at):
        return None
    if (policy.turn_start_only and not situation.between_turns) or _why_wait(situation, cold=True):
        return None
    return max(0.0, meter.at + meter.ttl - min(meter.ttl * LEAD_SHARE, LONGEST_LEAD) - situation.now)


def moment_has_come(situation: Situation, cause: Cause) -> bool:
    """Whether a revision that approved itself should take effect with the request in hand."""
    if cause in URGENT or situation.over_limit or situation.size >= situation.thresholds.emergency:
        return True
    if cause == "cold":
        return situation.cold
    return situation.between_turns or not situation.policy.turn_start_only


def long_cache_pays(situation: Situation) -> bool:
    """Whether to have the lasting start of the prompt cached for an hour. That costs more once, and a pause repays it.

    Folded history is small beside the head that its mark also keeps. The head alone waits until the session has paused.
    A head that has just changed, or was not read from the cache, is not taken to last.
    """
    meter = situation.meter
    policy = situation.policy
    if not policy.long_cache or policy.mode == "off" or not meter.long_lives or meter.ttl >= HOUR:
        return False
    seen = meter.long_cache
    if seen.unread or seen.head not in (b"", situation.surface.head.key) or meter.steps < seen.off_until:
        return False
    if situation.prices.long_write == situation.prices.short_write:  # the hour has no price here, so it is not offered
        return False
    return meter.paused or situation.cold or situation.surface.ledger.history_tokens > 0


def accrue(situation: Situation) -> None:
    """Count a request that was sent towards the economic timing."""
    if situation.policy.timing == "economic" and situation.policy.mode != "off":
        meter = situation.meter
        meter.removable = _removable(situation)
        meter.wasted += meter.removable


def _would_thrash(situation: Situation) -> bool:
    """Where a fold cannot get well below the trigger, it waits until it frees as much as is left under the limit."""
    if situation.policy.timing != "economic" or not situation.policy.may_force:
        return False
    thresholds = situation.thresholds
    removable = _removable(situation) * situation.meter.scale
    if situation.size - removable <= thresholds.trigger * WELL_BELOW:
        return False
    left = ceiling(situation) - situation.size if thresholds.limit else situation.size * MATERIAL
    return removable < max(left, budgets(situation).least * situation.meter.scale)


def _why_wait(situation: Situation, cold: bool) -> str:
    """Rent or buy: revise once keeping the removable tokens has cost what the revision will. "" means now."""
    policy = situation.policy
    meter = situation.meter
    surface = situation.surface
    if meter.removable < max(1, budgets(situation).least):
        return "too_little_to_remove"
    if _is_short(situation):
        return "short_session"
    read, write = cache_prices(situation)
    # Part of a revision's cost is the requests that fetch things back, and without a cache each is dear.
    rent = meter.wasted * read
    price = policy.revision_cost_tokens * math.sqrt(max(1, read / USUAL_READ))
    if cold:
        rent += meter.removable * write
    else:
        price += max(0, meter.local - surface.lasting - meter.removable) * (write - read)
    if rent < price:
        return "not_paid_back"
    return "mid_turn" if not cold and rent < price * MID_TURN and not situation.between_turns else ""


def _is_short(situation: Situation) -> bool:
    """Counted in history, since a session may have come to us midway."""
    steps = situation.policy.short_session_steps
    if situation.meter.steps >= steps:
        return False
    history = situation.surface.history
    replies = (a.role != "assistant" and b.role == "assistant" for a, b in pairwise(history))
    return len(list(islice(filter(None, replies), steps))) < steps


def _removable(situation: Situation) -> int:
    """About how much smaller a fold would make the surface. The planner finds the exact figure, at more cost."""
    surface = situation.surface
    sizes = budgets(situation)
    pinned = situation.pinned
    ledger = surface.ledger
    cut = ledger.folds[-1].cut if ledger.folds else None
    removable = step = tail_messages = tail_tokens = spoken = standing = 0
    replied = task_found = survived = False
    for piece in reversed(surface.pieces):
        if (message := piece.message) is None:
            if isinstance(piece.ours, Section):
                removable += step
                break
            continue
        # What the last fold had to leave will be left again, unless it was the task of that time.
        stays = survived or message.deleted
        if (piece.role == "system" and not message.passing) or piece.standing:
            standing += piece.tokens
            stays = stays or standing <= sizes.standing
        if piece.speaks:
            stays = not task_found or message.deleted
            task_found = True
        stays = stays or (bool(pinned) and any(part.item in pinned for part in message.parts))
        tail_messages += 1
        tail_tokens += piece.tokens
        if replied and not stays and (tail_messages >= situation.policy.keep_recent or tail_tokens > sizes.tail):
            step += piece.tokens
            spoken += piece.spoken
        if piece.role == "assistant":  # what precedes the first reply is the opening, and is never added
            removable += step
            step = 0
            replied = True
        survived = survived or message.slot == cut
    notes = min(int(sizes.notes * FIRST_NOTES), removable // 2) if cut is None else 0
    dialogue = min(spoken, max(0, sizes.dialogue - ledger.history_tokens)) if situation.policy.index == "working" else 0
    return max(0, removable - notes - dialogue)
