"""Remedies for a refusal that names its cause, and the rules for what may be remembered of any refusal.

Refusals come and go. So a request is first sent again unchanged, unless the refusal `is_conclusive`, and a change
that helps for no stated reason is remembered only once `confirm` has seen it help twice running.
"""

import copy
from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Max, Q
from django.utils import timezone
from msgspec import Struct, structs

from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.thresholds import thresholds_for
from sessions.engine.history import ranges
from sessions.engine.history.ledger import DroppedThinking
from sessions.engine.history.messages import Message
from sessions.models import Event, ModelLimit, Request
from sessions.protocols import WIRES
from sessions.protocols.wire import Refusal
from sessions.services.accounts import audit
from sessions.services.archive import events, store
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.snapshots import Snapshot
from sessions.services.archive.state import SessionState
from sessions.services.proxy import replies
from sessions.services.proxy.requests import Sent
from sessions.services.revisions import plans

# The share of a refused size that is taken for the limit, if the provider states none. A step adds less than the rest.
BELOW_REFUSED = 0.9
AS_SENT_MESSAGES = 40  # about twenty steps, since each new try of the surface costs refusals and perhaps the cache
NO_GUESSES = {"limit": None, "max_bytes": None, "max_images": None, "compacted_at": None, "as_sent_until": 0}


class Remedy(Struct, frozen=True):
    """What to change after a refusal, and what to remember."""

    bounds: dict[str, int] = {}  # fields of `Bounds` that the request must now fit
    route: dict[str, Any] = {}  # fields of `Route`, to remember for this branch
    model: dict[str, object] = {}  # fields of `ModelLimit`, to remember for every session on this model
    counts: tuple[int, int] | None = None  # the refused prompt's tokens, by our count and by the provider's
    thinking: tuple[Message, ...] = ()  # replies whose thinking the provider will not take back

    def plus(self, later: "Remedy") -> "Remedy":
        return Remedy(
            self.bounds | later.bounds,
            self.route | later.route,
            self.model | later.model,
            later.counts or self.counts,
            self.thinking + later.thinking,
        )

    @property
    def entries(self) -> list[DroppedThinking]:
        if not self.thinking:
            return []
        return [DroppedThinking(ranges.pack(sorted({message.slot for message in self.thinking})))]


def is_conclusive(sent: Sent, refusal: Refusal) -> bool:
    """Whether the refusal points at something in the request, so that sending it again unchanged would be futile."""
    if refusal.kind == "overflow" and refusal.limit:
        return longest_accepted(sent) <= refusal.limit < sent.situation.size
    return refusal.kind == "thinking"


def longest_accepted(sent: Sent) -> int:
    """The longest prompt that the model has taken in this session."""
    accepted = Request.objects.filter(session_id=sent.session_id, model=sent.model, status=200)
    return int(accepted.aggregate(longest=Max("prompt", default=0))["longest"])


def confirm(state: SessionState, accepted: Sent, step: str, purpose: str, size: int = 0) -> bool:
    """Log that a request was accepted after a fallback step. Returns whether the last one like it needed that too.

    Requests are alike if they have the same `purpose` and at least `size` tokens. The last one is looked for in this
    session, where other clients cannot hide the pattern, and in all of the user's, for sessions of one request.
    """
    target = {"model": accepted.model, "upstream": accepted.upstream}
    same_step = Event.objects.filter(kind="fell-back", reason=step, at__gt=timezone.now() - ModelLimit.LIFETIME)
    same_step = same_step.filter(data__model=accepted.model, data__upstream=accepted.upstream)
    alike = Request.objects.filter(model=accepted.model, purpose=purpose, status=200, imported=False)
    confirmed = False
    for sessions in (Q(session=accepted.session_id), Q(session__owner=accepted.caller.user_id)):
        if last := same_step.filter(sessions).order_by("pk").last():
            smallest = min(size, last.data["refused_size"])
            confirmed |= not alike.filter(sessions, at__gt=last.at, prompt__gte=smallest).exists()
    details: dict[str, Any] = target | {"refused_size": size, "confirmed": confirmed}
    events.log(state, accepted.branch, "fell-back", step, accepted.situation, **details)
    return confirmed


def remedy_for(sent: Sent, refusal: Refusal, hidden: Sequence[Message]) -> Remedy | None:
    """The remedy for the cause that a refusal names, or None if it names nothing that could be changed."""
    match refusal.kind:
        case "thinking":
            return _without_thinking(sent, refusal, hidden)
        case "overflow":
            return _fewer_tokens(sent, refusal)
        case "too_large":
            most = {"max_bytes": int(sent.situation.surface.size * BELOW_REFUSED)}
            return Remedy(bounds=most, route=most)
        case "images" if refusal.limit:
            most = {"max_images": refusal.limit}
            return Remedy(bounds=most, route=most)
    return None


def _without_thinking(sent: Sent, refusal: Refusal, hidden: Sequence[Message]) -> Remedy | None:
    surface = sent.situation.surface
    made = [m for m in (*surface.line, *hidden) if m.role == "assistant" and m.slot not in surface.ledger.dropped]
    if not any(message.thinking for message in made):
        return None
    if refusal.bound and not WIRES[sent.protocol].binds(sent.model):
        return Remedy(model={"binds": True}, thinking=tuple(made))
    return Remedy(thinking=tuple(made))


def _fewer_tokens(sent: Sent, refusal: Refusal) -> Remedy:
    our_count = sent.situation.surface.tokens
    meter = copy.copy(sent.situation.meter)
    stated = Remedy()
    if refusal.size:
        meter.calibrate(our_count, Usage(refusal.size))
        stated = Remedy(counts=(our_count, refusal.size))
    if refusal.window:
        stated = stated.plus(Remedy(model={"window": refusal.window}))
    elif refusal.limit:
        stated = stated.plus(Remedy(model={"limit": refusal.limit}))
    refused = meter.estimate(our_count)
    if refusal.limit and refused > refusal.limit:
        return stated.plus(Remedy(bounds={"learned": refusal.limit}))
    guess = int(refused * BELOW_REFUSED)
    return stated.plus(Remedy(bounds={"learned": guess}, route={"limit": guess}))


def with_remedy(snapshot: Snapshot, remedy: Remedy) -> Snapshot:
    """The snapshot as it would be if the remedy were kept."""
    situation = snapshot.situation
    surface = situation.surface
    bounds = structs.replace(situation.bounds, **remedy.bounds)
    meter = copy.copy(situation.meter)
    if remedy.counts:
        meter.calibrate(remedy.counts[0], Usage(remedy.counts[1]))
    if remedy.entries:
        surface = surface.under(surface.ledger.plus(*remedy.entries))
    thresholds = thresholds_for(snapshot.resolved, bounds)
    situation = structs.replace(situation, surface=surface, bounds=bounds, thresholds=thresholds, meter=meter)
    return structs.replace(snapshot, situation=situation)


def keep_on_branch(state: SessionState, branch: BranchState, remedy: Remedy, now: float) -> None:
    if remedy.route:
        branch.route = structs.replace(branch.route, **remedy.route, learned_at=now)
    if remedy.counts:
        branch.meter.calibrate(remedy.counts[0], Usage(remedy.counts[1]))
    for entry in remedy.entries:
        thought = sum(1 for message in remedy.thinking if message.thinking)
        events.log(state, branch.number, "thinking-dropped", "provider_refused", messages=thought)
        state.enter(branch, entry)


def log_overflow(sent: Sent, refusal: Refusal) -> None:
    with store.editing(sent.session_id) as state:
        events.log(state, sent.branch, "overflow", refusal.kind, sent.situation, stated_limit=refusal.limit)


def apply_untried(sent: Sent, refusal: Refusal, remedy: Remedy, now: float) -> bool:
    """Keep a remedy for this branch alone, where it cannot be tried first. Returns whether the surface has changed."""
    if remedy.bounds:
        log_overflow(sent, refusal)
    if "learned" in remedy.bounds:
        remedy = remedy.plus(Remedy(route={"limit": remedy.bounds["learned"]}))
    with store.editing(sent.session_id) as state:
        branch = replies.branch_of(state, sent)
        keep_on_branch(state, branch, remedy, now)
    return bool(remedy.thinking or plans.force(sent.session_id, branch.number, sent.caller, "overflow", now))


def go_as_sent(sent: Sent, messages: int) -> bool:
    """Leave the branch's requests as the client sends them for so many messages. Returns whether that is a change."""
    until = len(sent.situation.surface.history) + messages if messages else 0
    with store.editing(sent.session_id) as state:
        branch = state.branch(sent.branch)
        if branch.route.as_sent_until == until:
            return False
        state.touch(branch).route = structs.replace(branch.route, as_sent_until=until, learned_at=sent.situation.now)
    return True


def guesses(session_id: int) -> dict[str, int]:
    """What the session's main conversation has learned for itself, by the fields of `Route`."""
    with store.reading(session_id) as state:
        route = state.branch().route if state.branches else Route()
    return {name: value for name in NO_GUESSES if (value := getattr(route, name))}


def forget_guesses(session_id: int, user: User) -> None:
    with store.editing(session_id) as state:
        audit.record(user, "learned-forgotten", session_id)
        for branch in state.branches.values():
            if (route := structs.replace(branch.route, **NO_GUESSES)) != branch.route:
                state.touch(branch).route = route
