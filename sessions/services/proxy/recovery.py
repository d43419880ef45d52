"""What a refusal that names its cause teaches, and how that is kept so that the same one does not come again."""

import copy
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.thresholds import thresholds_for
from sessions.engine.history import ranges
from sessions.engine.history.ledger import DroppedThinking
from sessions.engine.history.messages import Message
from sessions.protocols import WIRES
from sessions.protocols.wire import Refusal
from sessions.services.accounts import callers
from sessions.services.archive import events, store
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.snapshots import Snapshot
from sessions.services.archive.state import SessionState
from sessions.services.policy import policies
from sessions.services.proxy import replies
from sessions.services.proxy.requests import Sent
from sessions.services.revisions import plans

GUESS = 0.9  # of a refused size, where the provider does not name its limit
AS_SENT_FOR = 40  # messages, after which the surface is tried again
UNGUESSED = {"limit": None, "max_bytes": None, "max_images": None, "compacted_at": None, "as_sent_until": 0}


class Lesson(Struct, frozen=True):
    bounds: dict[str, int] = {}  # fields of `Bounds` that a request must now fit
    route: dict[str, Any] = {}  # fields of `Route`, for this branch
    model: dict[str, object] = {}  # fields of `ModelLimit`, for every session on this model
    size: tuple[int, int] | None = None  # the refused prompt, by our count and by the provider's
    thinking: tuple[Message, ...] = ()  # replies whose thinking the provider will not take back

    def then(self, later: "Lesson") -> "Lesson":
        return Lesson(
            self.bounds | later.bounds,
            self.route | later.route,
            self.model | later.model,
            later.size or self.size,
            (*self.thinking, *later.thinking),
        )

    @property
    def entries(self) -> tuple[DroppedThinking, ...]:
        slots = sorted({message.slot for message in self.thinking})
        return (DroppedThinking(ranges.pack(slots)),) if slots else ()


def lesson_of(sent: Sent, refusal: Refusal, hidden: Sequence[Message]) -> Lesson | None:
    """None if the refusal names nothing that could be changed."""
    surface = sent.situation.surface
    match refusal.kind:
        case "thinking":
            return _about_thinking(sent, refusal, hidden)
        case "overflow":
            return _about_tokens(sent, refusal)
        case "too_large":
            most = {"max_bytes": int(surface.size * GUESS)}
            return Lesson(most, most)
        case "images" if refusal.limit:
            most = {"max_images": refusal.limit}
            return Lesson(most, most)
    return None


def _about_thinking(sent: Sent, refusal: Refusal, hidden: Sequence[Message]) -> Lesson | None:
    surface = sent.situation.surface
    made = [m for m in (*surface.line, *hidden) if m.role == "assistant" and m.slot not in surface.ledger.dropped]
    if not any(message.thinking for message in made):
        return None
    news = refusal.bound and not WIRES[sent.protocol].binds(sent.model)
    return Lesson(model={"binds": True} if news else {}, thinking=tuple(made))


def _about_tokens(sent: Sent, refusal: Refusal) -> Lesson:
    local = sent.situation.surface.tokens
    meter = copy.copy(sent.situation.meter)
    meter.calibrate(local, Usage(refusal.size or 0))
    refused = meter.estimate(local)
    size = (local, refusal.size) if refusal.size else None
    stated: dict[str, object] = {"window": refusal.window} if refusal.window else {"limit": refusal.limit}
    if refusal.limit and refused > refusal.limit:
        return Lesson({"learned": refusal.limit}, model=stated, size=size)
    guess = int(refused * GUESS)
    return Lesson({"learned": guess}, {"limit": guess}, stated if refusal.limit else {}, size)


def under(snapshot: Snapshot, lesson: Lesson) -> Snapshot:
    """The snapshot as if the lesson were kept."""
    situation = snapshot.situation
    surface = situation.surface
    bounds = structs.replace(situation.bounds, **lesson.bounds)
    meter = copy.copy(situation.meter)
    if lesson.size:
        meter.calibrate(lesson.size[0], Usage(lesson.size[1]))
    if lesson.entries:
        surface = surface.under(surface.ledger.plus(*lesson.entries))
    thresholds = thresholds_for(snapshot.resolved, bounds)
    situation = structs.replace(situation, surface=surface, bounds=bounds, thresholds=thresholds, meter=meter)
    return structs.replace(snapshot, situation=situation)


def keep_on_branch(state: SessionState, branch: BranchState, lesson: Lesson) -> None:
    branch.route = structs.replace(branch.route, **lesson.route)
    if lesson.size:
        branch.meter.calibrate(lesson.size[0], Usage(lesson.size[1]))
    for entry in lesson.entries:
        thought = sum(1 for message in lesson.thinking if message.thinking)
        events.log(state, branch.number, "thinking-dropped", "provider_refused", messages=thought)
        state.enter(branch, entry)


def keep_for_model(sent: Sent, facts: dict[str, object]) -> Sent:
    """Returns the call with the caller's settings that include them."""
    if not facts:
        return sent
    policies.learn(sent.caller.user_id, sent.upstream, sent.model, **facts)
    return structs.replace(sent, caller=callers.caller(sent.caller.user_id))


def take_note(sent: Sent, refusal: Refusal, lesson: Lesson, keep: bool) -> Sent:
    """Log a refusal of the prompt's size. With `keep`, this branch takes the lesson on the provider's word."""
    with store.editing(sent.session_id) as state:
        branch = replies.branch_of(state, sent)
        if lesson.bounds:
            events.log(state, branch.number, "overflow", refusal.kind, sent.situation, stated_limit=refusal.limit)
        if keep:
            limit = {"limit": lesson.bounds["learned"]} if "learned" in lesson.bounds else {}
            keep_on_branch(state, branch, structs.replace(lesson, route=lesson.route | limit))
    return structs.replace(sent, branch=branch.number)


def recover(sent: Sent, refusal: Refusal, lesson: Lesson, now: float) -> Sent | None:
    """Remedy a refusal for good, on this branch alone, where no trial is possible.

    If that changed the surface, returns the call to prepare again.
    """
    sent = take_note(sent, refusal, lesson, keep=True)
    changed = lesson.thinking or plans.force(sent.session_id, sent.branch, sent.caller, "overflow", now)
    return sent if changed else None


def go_as_sent(sent: Sent, wanted: bool) -> bool:
    """Have the branch's next requests go as the client sends them, or stop that. Returns whether this is news."""
    with store.editing(sent.session_id) as state:
        branch = state.branch(sent.branch)
        if bool(branch.route.as_sent_until) == wanted:
            return False
        until = branch.length + AS_SENT_FOR if wanted else 0
        state.touch(branch).route = structs.replace(branch.route, as_sent_until=until)
    return True


def guesses(session_id: int) -> dict[str, int]:
    """What the session's main conversation has learned for itself, by the fields of `Route`."""
    with store.reading(session_id) as state:
        route = state.branch().route if state.branches else Route()
    return {name: value for name in UNGUESSED if (value := getattr(route, name))}


def forget_guesses(session_id: int) -> None:
    with store.editing(session_id) as state:
        for branch in state.branches.values():
            if (route := structs.replace(branch.route, **UNGUESSED)) != branch.route:
                state.touch(branch).route = route
