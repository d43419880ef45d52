"""When to remind the model of tool results that it could release."""

from collections.abc import Sequence

from msgspec import Struct

from sessions.engine.conditions.meter import Reminding
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import CONTROL_TOOLS, item_id
from sessions.engine.history.ledger import Asked
from sessions.engine.history.messages import Message
from sessions.engine.history.quotes import word
from sessions.engine.planning.releases import is_releasable_tool, releasable, weight


class Candidate(Struct, frozen=True):
    id: str
    tool: str
    tokens: int
    large: bool


class Reminder(Struct, frozen=True):
    reason: str  # a trigger (backlog, pressure, stale), or why it waits
    due: bool
    pool_tokens: int
    candidates: list[Candidate]
    state: Reminding  # to keep if the request goes out

    @property
    def text(self) -> str:
        listed = ", ".join(f"{c.id} {word(c.tool)} ~{c.tokens:,}{' (large)' * c.large}" for c in self.candidates)
        return (
            f"About {self.pool_tokens:,} tokens of older tool results are still in context. Largest: {listed}. "
            "Call context_release on those that you have finished with, or carry on if you still need them."
        )


def is_business(reply: Sequence[Message]) -> bool:
    """Whether a reply did the user's work. One that only calls the context tools did not."""
    tools = {part.tool for message in reply for part in message.parts if part.kind == "call"}
    return not tools or not tools <= set(CONTROL_TOOLS)


def consider(situation: Situation, summarizing: bool = False) -> Reminder:
    policy = situation.policy
    step = situation.meter.steps
    old = situation.meter.reminding
    pool = _pool(situation) if policy.reminders else []
    tokens = sum(candidate.tokens for candidate in pool)
    since = None
    if tokens >= policy.reminder_stale_tokens:
        since = step if old.backlog_since is None else old.backlog_since
    progress = sum(isinstance(e, Asked) and bool(e.items) for e in situation.surface.ledger.entries) if pool else 0
    grew = tokens - old.last_tokens >= policy.reminder_rearm_tokens
    ignored = 0 if grew or progress > old.progress else old.ignored
    pressed = situation.size >= policy.reminder_pressure_ratio * situation.thresholds.trigger

    def waits(reason: str) -> Reminder:
        return Reminder(
            reason, False, tokens, [], Reminding(since, old.last_step, old.last_tokens, ignored, old.progress)
        )

    if not policy.reminders:
        return waits("disabled")
    if summarizing:
        return waits("active_compaction")
    if not pool:
        return waits("empty")
    triggers = {
        "backlog": tokens >= policy.reminder_backlog_tokens,
        "pressure": pressed and since is not None,
        "stale": since is not None and step - since >= policy.reminder_stale_steps,
    }
    if not (trigger := next((name for name, fires in triggers.items() if fires), None)):
        return waits("below_threshold")
    if old.last_step is not None:
        least = policy.reminder_pressure_interval_steps if pressed and not grew else policy.reminder_interval_steps
        if step - old.last_step < least:
            return waits("min_interval")
        backoff = policy.reminder_backoff_steps
        if ignored > 1 and step - old.last_step < backoff[min(ignored - 2, len(backoff) - 1)]:
            return waits("ignored_backoff")
    listed = pool[: policy.reminder_max_candidates]
    return Reminder(trigger, True, tokens, listed, Reminding(since, step, tokens, ignored + 1, progress))


def _pool(situation: Situation) -> list[Candidate]:
    """Results that are old enough, largest and then newest first."""
    surface = situation.surface
    policy = situation.policy
    young = set[int]()
    age = 0
    reply = list[Message]()
    for message in reversed(surface.line):
        if message.role == "assistant":
            reply.append(message)
            continue
        age = age + (bool(reply) and is_business(reply))
        reply = []
        if age >= policy.reminder_min_age_steps:
            break
        young.add(message.slot)
    found = [
        (round(weight(surface, piece, part) * situation.meter.scale), part.item, part)
        for piece, part in releasable(surface, situation.pinned)
        if part.kind == "result"
        and part.item not in situation.queued
        and is_releasable_tool(part.tool)
        and piece.message
        and piece.message.slot not in young
    ]
    found.sort(key=lambda entry: entry[:2], reverse=True)
    return [
        Candidate(item_id("tool", part), part.tool, tokens, tokens >= policy.reminder_large_tokens)
        for tokens, _, part in found
    ]
