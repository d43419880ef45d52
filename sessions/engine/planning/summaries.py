"""When a summary is worth making, which span it covers, and whether it worked."""

import math

from msgspec import Struct

from sessions.engine.conditions.cuts import Cuts, Selection
from sessions.engine.conditions.meter import Meter, Usage, Verifying
from sessions.engine.conditions.policy import Policy
from sessions.engine.conditions.situation import Cause, Decision, Situation
from sessions.engine.history.items import CONTROL_TOOLS
from sessions.engine.planning import timing

FRAMING_TOKENS = 256
MOST_PENALTY = 4
NEXT_ACTIONS = {
    "active_compaction": "Wait for the revision that is being prepared or reviewed.",
    "mode_off": "Set the mode to auto or review.",
    "paused": "A person paused this session; only the limit or a person starts a revision.",
    "rejected": "Carry on: a person rejected the last revision, so more history must build up.",
    "no_selection": "Carry on: everything lies within the retained tail.",
    "no_business_evidence": "Carry on: the span holds only earlier summaries and notices.",
    "failed_cooldown": "Wait a few steps after the failed summary, or ask again.",
    "disabled": "Call context_compact; marks alone do not start a summary.",
    "no_marks": "Release finished results or call context_compact.",
    "min_interval": "Wait a few more steps after the last revision.",
    "min_savings": "Carry on until more history has built up.",
    "min_ratio": "Carry on: the span is too small a share of the prompt.",
    "not_paid_back": "Waiting alone will not help: more history must build up, or payback_turns must rise.",
    "safety_pressure": "None: it runs after this step.",
    "legacy_request": "None: it runs after this step.",
    "eligible": "None: it runs after this step.",
}


class Payback(Struct, frozen=True):
    """In tokens' worth of uncached input."""

    summary: int
    cost: int
    rebuild: int
    saving: int  # on each later request
    requests: int | None


class Schedule(Struct, frozen=True):
    runs: bool
    reason: str
    floor: int  # what no summary removes: the head, the opening and the last step
    selection: int = 0
    summary_input: int = 0
    tail: int = 0
    payback: Payback | None = None

    @property
    def next_action(self) -> str:
        return NEXT_ACTIONS[self.reason]


def payback(selection: int, summary_input: int, tail: int, policy: Policy, cached: bool = True) -> Payback:
    """The system head is in none of these terms, since it stays cached."""
    read = policy.cache_read_ratio if cached else 1.0
    summary = math.ceil(round(policy.expected_summary_ratio * summary_input, 6))
    cost = summary_input * policy.summary_input_ratio + summary * policy.summary_output_ratio
    rebuild = (summary + tail) * (1 - read)
    saving = max(0, selection - summary) * read
    requests = math.ceil(round((cost + rebuild) / saving, 6)) if saving else None
    return Payback(summary, round(cost), round(rebuild), round(saving), requests)


def decide(situation: Situation) -> Decision:
    """Whether to prepare a revision after this reply: for the policy's timing, or as early tidying."""
    policy = situation.policy
    decision = timing.assess(situation)
    if decision.cause == "trigger" and policy.summaries and not policy.summary_auto:
        decision = Decision("idle", "disabled")
    if decision.cause or not (situation.summary_asked or (policy.summaries and _has_releases(situation))):
        return decision
    planned = schedule(situation)
    return Decision("due", planned.reason, "tidy") if planned.runs else Decision("idle", planned.reason)


def wants_summary(situation: Situation, cause: Cause) -> bool:
    """Whether a revision with this cause should try the summary model before folding."""
    by_policy = situation.policy.summaries and cause in ("trigger", "emergency", "overflow")
    return situation.can_summarize and (by_policy or cause in ("tidy", "compact"))


def retain_budget(situation: Situation, cause: Cause) -> int:
    policy = situation.policy
    thresholds = situation.thresholds
    verifying = situation.meter.verifying
    if cause in ("overflow", "compact") or verifying.still_above:
        return 0
    by_ratio = math.floor((thresholds.limit or thresholds.trigger) * policy.retain_ratio)
    budget = by_ratio if policy.retain_tokens is None else policy.retain_tokens
    return min(budget, thresholds.trigger - 1) >> verifying.penalty


def select(situation: Situation, budget: int) -> Selection | None:
    """All that lies before a tail of at least `budget` tokens. The last step always stays."""
    cuts = Cuts(situation)
    tail = 0.0
    for cut in range(len(cuts.steps) - 1, cuts.first - 1, -1):
        tail += situation.meter.scale * sum(cuts.tokens.get(message.slot, 0) for message in cuts.steps[cut])
        if tail >= budget:
            selection = cuts.select(cut)
            return selection if selection.span else None
    return None


def has_business(selection: Selection) -> bool:
    parts = (part for message in selection.span for part in message.parts)
    return any(part.item and not part.injected and part.tool not in CONTROL_TOOLS for part in parts)


def why_not_compact(situation: Situation) -> str:
    """Why a person's "Compact now" could remove nothing, or "" if it is worth a try."""
    selection = select(situation, 0)
    if selection is None:
        return "all_recent"
    if not has_business(selection):
        return "no_business_evidence"
    return "below_minimum" if selection.tokens + situation.surface.ledger.fold_tokens <= FRAMING_TOKENS else ""


def schedule(situation: Situation) -> Schedule:
    surface = situation.surface
    meter = situation.meter
    deepest = select(situation, 0)
    folded = surface.ledger.fold_tokens
    floor = meter.estimate(surface.tokens - (deepest.tokens + folded if deepest else 0))
    selection = select(situation, retain_budget(situation, "tidy"))
    if selection is None:
        return Schedule(False, "no_selection", floor)
    left_out = sum(
        part.tokens
        for message in selection.span
        for part in message.parts
        if (
            part.kind == "thinking"
            and situation.policy.summary_reasoning != "preserve"
            and message.slot not in surface.ledger.dropped
        )
        or (part.kind == "result" and part.item in situation.queued)
    )
    selected = round((selection.tokens + folded) * meter.scale)
    summary_input = max(0, selected - round(left_out * meter.scale)) + FRAMING_TOKENS
    tail = max(0, round((surface.tokens - surface.fixed) * meter.scale) - selected)
    # One miss says little, so only a provider that has never shown a cache counts as having none.
    figures = payback(selected, summary_input, tail, situation.policy, cached=meter.caches or not meter.at)
    reason = _reason(situation, selection, selected, figures)
    runs = reason in ("safety_pressure", "legacy_request", "eligible")
    return Schedule(runs, reason, floor, selected, summary_input, tail, figures)


def _reason(situation: Situation, selection: Selection, selected: int, figures: Payback) -> str:
    policy = situation.policy
    meter = situation.meter
    asked = situation.summary_asked
    saved = selected - figures.summary
    failed = meter.verifying.failed_step
    folded = meter.verifying.folded_step
    checks = {
        "mode_off": policy.mode == "off",
        "paused": situation.paused,
        "rejected": timing.just_rejected(situation, meter.fold_rejected_at),
        "no_business_evidence": not asked and not has_business(selection),
        "safety_pressure": policy.summaries and policy.summary_auto and situation.size > situation.thresholds.trigger,
        "failed_cooldown": failed is not None
        and meter.steps - failed < min(max(policy.summary_min_interval_steps, 1), 8),
        "legacy_request": asked and not policy.summary_scheduling,
        "disabled": not asked
        and not (policy.summaries and policy.summary_auto and policy.summary_scheduling and policy.summary_proactive),
        "no_marks": not asked and not _has_releases(situation),
        "min_interval": folded is not None and meter.steps - folded < policy.summary_min_interval_steps,
        "min_savings": saved < policy.summary_min_savings_tokens,
        "min_ratio": saved < policy.summary_min_savings_ratio * situation.size,
        "not_paid_back": figures.requests is None or figures.requests > policy.payback_turns,
    }
    return next((reason for reason, holds in checks.items() if holds), "eligible")


def _has_releases(situation: Situation) -> bool:
    """Whether anything was released, or is to be, since the last fold."""
    revisions = situation.surface.ledger.revisions
    return bool(situation.queued) or (bool(revisions) and revisions[-1].change.fold is None)


def expect(meter: Meter, before: int, local_after: int, summary: bool) -> None:
    """A fold or summary has applied. The next real usage will show what a summary saved."""
    old = meter.verifying
    meter.verifying = Verifying(penalty=old.penalty, failed_step=old.failed_step, folded_step=meter.steps)
    if summary:
        new = meter.verifying
        new.effect = "awaiting_usage"
        new.before = before
        new.local = local_after
        new.expected = before - meter.estimate(local_after)


def verify(situation: Situation, model: str, usage: Usage) -> bool:
    """Call before the meter takes this usage in. Returns whether a verdict was reached."""
    meter = situation.meter
    verifying = situation.meter.verifying
    above = usage.prompt >= situation.thresholds.trigger
    if verifying.effect != "awaiting_usage" or not usage.prompt:
        verifying.still_above &= above or not usage.prompt
        return False
    if model != meter.model:
        verifying.effect = "route_changed"
        verifying.penalty = 0
        return True
    added = round((situation.surface.tokens - verifying.local) * meter.scale)
    verifying.observed = verifying.before - (usage.prompt - added)
    verifying.still_above = above
    verifying.effect = "effective" if verifying.observed > 0 else "ineffective"
    verifying.penalty = 0 if verifying.observed > 0 else min(verifying.penalty + 1, MOST_PENALTY)
    return True
