"""The messages that a fold leaves as they were sent, although they lie before its cut."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, takewhile

from sessions.engine.conditions.budgets import budgets
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.messages import (
    EDIT_PREFIX,
    PROVIDERS_SUMMARY,
    READ_PREFIXES,
    SKILL_READ_PREFIX,
    TOOL_CHANGE,
    Message,
    Part,
)
from sessions.engine.history.steps import Step

Group = list[Message]  # messages that stay or go together

BYSTANDER_TOKENS = 500  # a smaller result is not worth a placeholder
MOST_ANCHORS = 8  # replies that stay only for a system message's sake; older system messages are quoted instead
CONVERSES = re.compile(r"question|user_input|plan_?mode", re.IGNORECASE)  # tools through which the user speaks


def must_stay(opening: Step, steps: Sequence[Step], situation: Situation) -> set[int]:
    """Their slots. What never gives way comes first, then instructions and deleted messages, each within a budget."""
    covered = situation.surface.ledger.covered
    sizes = budgets(situation)
    anchors = _anchors(opening, steps, situation)
    if not situation.pinned:  # only a pin brings a folded step back
        steps = [step for step in steps if not covered.issuperset(message.slot for message in step)]
    kept = {message.slot for group in _required(steps, situation, anchors) for message in group}
    for_opening = [anchors[message.slot] for message in opening if message.slot in anchors]
    kept |= _within([*for_opening, *_standing(steps, situation, anchors)], sizes.standing, kept, situation)
    deleted = [group for step in reversed(steps) for group in _groups(step) if any(m.deleted for m in group)]
    if not deleted_may_go(situation):
        return kept | {message.slot for group in deleted for message in group} - covered
    spoken = sorted(filter(_has_dialogue, deleted), key=lambda group: not any(message.speaks for message in group))
    return kept | _within(spoken, sizes.dialogue, kept, situation)


def deleted_may_go(situation: Situation) -> bool:
    """Deleted messages can be neither quoted nor fetched back, so they go to make room, and never to save money."""
    return situation.size > situation.thresholds.trigger or situation.over_limit


def is_bystander(part: Part) -> bool:
    """Whether this is a result that is released when its step has to stay for some other reason."""
    return part.kind == "result" and part.tokens >= BYSTANDER_TOKENS and not CONVERSES.search(part.tool)


def _groups(step: Step) -> list[Group]:
    """The reply with its results, and each other message by itself; the newest first."""
    exchange = [message for message in step if message.role == "assistant" or message.paired]
    others = [[message] for message in reversed(step) if message.role != "assistant" and not message.paired]
    return [*others, exchange]


def _anchors(opening: Step, steps: Sequence[Step], situation: Situation) -> dict[int, Group]:
    """For each system text that is legal only just before a reply, by slot, that reply with its results.

    Without that reply it would move down to the next one that stays, and read as the newest event.
    """
    covered = situation.surface.ledger.covered
    anchors: dict[int, Group] = {}
    for before, step in pairwise([opening, *steps]) if situation.system_needs_reply else ():
        for message in takewhile(lambda message: message.role == "system", reversed(before)):
            if step[0].slot not in covered and any(part.kind == "text" for part in message.parts):
                anchors[message.slot] = _groups(step)[-1]
    return anchors


def _required(steps: Sequence[Step], situation: Situation, anchors: Mapping[int, Group]) -> Iterator[Group]:
    """The current task, pinned items, the provider's own summary, and blocks that add or remove a tool."""
    task_found = False
    for group in (group for step in reversed(steps) for group in _groups(step)):
        parts = [part for message in group for part in message.parts]
        if not task_found and any(message.speaks for message in group):
            task_found = True
            yield group
        if any(part.item in situation.pinned or part.standing in (PROVIDERS_SUMMARY, TOOL_CHANGE) for part in parts):
            yield group + anchors.get(group[0].slot, [])


def _standing(steps: Sequence[Step], situation: Situation, anchors: Mapping[int, Group]) -> Iterator[Group]:
    """Newest first: instructions that nothing has replaced, system messages, and calls that await a result."""
    seen: set[str | bytes] = set()
    edited = set[str]()
    answered = set(situation.surface.ledger.unpaired)  # by the provider, in a later reply
    read_budget = situation.policy.standing_read_tokens
    anchors_left = MOST_ANCHORS
    is_last_turn = True
    for group in (group for step in reversed(steps) for group in _groups(step)):
        parts = [part for message in reversed(group) for part in message.parts]
        results = {part.call: part for part in parts if part.kind == "result"}
        wanted = any(part.kind == "call" and part.call not in results and part.call not in answered for part in parts)
        answered.update(p.call for m in group if m.role == "assistant" for p in m.parts if p.kind == "result")
        is_last_turn = is_last_turn and not any(message.speaks for message in group)
        for part in parts:
            result = results.get(part.call)
            if not part.standing or part.standing in seen or (result and result.error):
                continue
            seen.add(part.standing)
            file = part.standing.partition(":")[2].partition(":")[0]
            if part.standing.startswith(EDIT_PREFIX):
                edited.add(file)
            elif not part.standing.startswith(READ_PREFIXES):
                wanted |= part.instructs
            elif file not in edited and (is_last_turn or not part.standing.startswith(SKILL_READ_PREFIX)):
                read_budget -= result.tokens if result else 0
                wanted |= read_budget >= 0
        anchor = anchors.get(group[0].slot, []) if group else []
        if group and group[0].role == "system" and not group[0].passing and group[0].key not in seen:
            seen.add(group[0].key)
            anchors_left -= bool(anchor)
            wanted |= not anchor or anchors_left >= 0
        if wanted:
            yield group + anchor


def _has_dialogue(group: Group) -> bool:
    return any(message.spoken or any(CONVERSES.search(part.tool) for part in message.parts) for message in group)


def _within(groups: Iterable[Group], tokens: int, kept: set[int], situation: Situation) -> set[int]:
    """The slots of the groups that fit, taken in order. What is `kept` costs nothing, and nothing folded returns."""
    ledger = situation.surface.ledger
    slots = set[int]()
    for group in groups:
        if not ledger.covered.isdisjoint(message.slot for message in group):
            continue
        parts = [part for m in group if m.slot not in kept and m.slot not in slots for part in m.parts]
        needed = {part.call for part in parts if part.instructs}
        shown = (part for part in parts if part.call in needed or not is_bystander(part))
        size = sum(part.tokens for part in shown if part.kind != "thinking" and part.item not in ledger.released)
        if size <= tokens:
            tokens -= size
            slots.update(message.slot for message in group)
    return slots
