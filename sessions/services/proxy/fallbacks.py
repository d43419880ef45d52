"""When the provider refuses a request: remedying what it names, or falling back by steps towards what the client sent.

Each is a trial. It changes nothing that is stored unless the provider takes it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from django.db.models import Max
from msgspec import Struct, structs

from sessions.engine.conditions.situation import Plan, Situation
from sessions.engine.history.ledger import NO_TOOLS, Applied, Entry
from sessions.engine.history.messages import Message
from sessions.engine.planning import summaries
from sessions.errors import Stale
from sessions.models import Request
from sessions.protocols.refusals import BAD_REQUEST
from sessions.protocols.wire import Refusal
from sessions.services import database
from sessions.services.archive import events, snapshots, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.proxy import recovery, replies, requests
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.recovery import GUESS, Lesson
from sessions.services.proxy.requests import Prepared, Sent
from sessions.services.revisions import lifecycle, plans

Step = Literal[
    "no_options",  # no field or cache mark of ours
    "no_rounds",  # no hidden rounds from earlier replies
    "trial_fold",  # less history, in case it was an overflow
    "no_tools",  # no context tools, and no hidden rounds at all
    "as_sent",
]
TOO_BIG = ("overflow", "too_large")
MOST_REMEDIES = 4
SMALL_RESULTS = 1_000  # tokens of our own answers, too few to be the likely cause of an overflow
FAR_BELOW = 0.5  # of a known limit; a refusal that a fold cures down there teaches no new one


class Trial(Struct, frozen=True):
    step: Step | None = None  # none while only what the provider named is remedied
    entries: tuple[Entry, ...] = ()  # that the ledger gains if the provider takes the request
    plan: Plan | None = None
    lesson: Lesson = Lesson()


class Fallbacks:
    """What is tried for one refused call. `hidden` is the rounds that its reply has had so far."""

    def __init__(
        self, arrival: Arrival, refused: Sent, hidden: Sequence[Message], has_options: Callable[[], bool]
    ) -> None:
        self.arrival = arrival
        self.refused = refused
        self.hidden = list(hidden)
        self._has_options = has_options  # whether we add a field or a cache mark
        self._remedy = Trial()  # for all the causes that the provider has named
        self._step = Trial()
        self._steps: Iterator[Trial] | None = None
        self._stepping_for = ""  # the kind of refusal that began them
        self._remedies = 0

    @property
    def trial(self) -> Trial:
        step = self._step
        lesson = self._remedy.lesson.then(step.lesson)
        return Trial(step.step, step.entries, step.plan or self._remedy.plan, lesson)

    def advance(self, sent: Sent, refusal: Refusal, status: int, now: float) -> Prepared | None:
        """The next call to try, now that `sent` was refused."""
        if not self._remedy_named(sent, refusal, now) and not (
            status in BAD_REQUEST and self._step_back(sent, refusal)
        ):
            return None
        trial = self.trial
        self.arrival.envelope.no_options |= trial.step == "no_options"
        if trial.step == "as_sent":
            return requests.prepare_trial(self.arrival, self.refused, None, [], now)
        fold = [Applied(0, trial.plan.change)] if trial.plan else []
        entries = [*trial.lesson.entries, *fold, *trial.entries]
        return requests.prepare_trial(self.arrival, self.refused, entries, self.rounds, now)

    @property
    def rounds(self) -> list[Message]:
        """The hidden rounds that the trial carries."""
        return [] if self._step.step in ("no_tools", "as_sent") else self.hidden

    def keep(self, sent: Sent) -> Sent:
        """The provider has taken the trial, which is the call `sent`. Returns it with what was learned."""
        trial = self._step if self._step.step == "as_sent" else self.trial
        sent = recovery.keep_for_model(sent, trial.lesson.model)
        with store.editing(sent.session_id) as state:
            branch = replies.branch_of(state, sent)
            if trial.step:
                events.log(state, branch.number, "fell-back", trial.step)
            recovery.keep_on_branch(state, branch, trial.lesson)
            if trial.plan:
                _keep_fold(state, branch, trial.plan, sent)
            for entry in trial.entries:
                state.enter(branch, entry)
            requests.drop_unbound_thinking(state, branch)
            database.update(Request, sent.request_id, entries=len(branch.ledger.entries))
        return sent

    def _remedy_named(self, sent: Sent, refusal: Refusal, now: float) -> bool:
        news = recovery.lesson_of(sent, refusal, self.rounds)
        if not news or self._remedies == MOST_REMEDIES or refusal.kind == self._stepping_for:
            return False
        self._remedies += 1
        lesson = self._remedy.lesson.then(news)
        if news.thinking:
            self._remedy = structs.replace(self._remedy, lesson=lesson)
            return True
        # Nothing may be folded unasked, so the person is warned at the stated limit. A summary costs too much to try.
        if not sent.situation.policy.may_force or summaries.wants_summary(sent.situation, "overflow"):
            self._remedy = Trial(lesson=structs.replace(lesson, bounds={}))
            return recovery.recover(sent, refusal, news, now) is not None
        recovery.take_note(sent, refusal, news, keep=False)
        plan = self._fold(lesson)
        if not plan or (self._remedy.plan and plan.change == self._remedy.plan.change):
            return False
        self._remedy = Trial(plan=plan, lesson=lesson)
        if self._step.plan:
            self._step = Trial()
        return True

    def _step_back(self, sent: Sent, refusal: Refusal) -> bool:
        if self._steps is None:
            self._steps = self._in_order(sent.situation, refusal)
            self._stepping_for = refusal.kind
        if step := next(self._steps, None):
            self._step = step
        return step is not None

    def _in_order(self, situation: Situation, refusal: Refusal) -> Iterator[Trial]:
        """Only those that change the request, and that could answer what the provider said."""
        surface = situation.surface
        too_big = refusal.kind in TOO_BIG

        def teaching(**facts: object) -> Lesson:
            """A refusal that names another cause teaches nothing about what we add."""
            return Lesson(model=facts if refusal.kind == "unknown" else {})

        if not too_big and self._has_options():
            yield Trial("no_options", lesson=teaching(refuses_options=True))
        unlinked = requests.without_rounds(surface)
        if unlinked and not self.hidden:
            yield Trial("no_rounds", unlinked)
        if trial := self._trial_fold(situation, refusal):
            yield trial
        if surface.ledger.tools:
            yield Trial("no_tools", (*unlinked, NO_TOOLS), lesson=teaching(**self._refused_tools()))
        altered = surface.ledger.sections or surface.ledger.notes or any(piece.rewrite for piece in surface.pieces)
        unfolded = surface.unfolded * situation.meter.scale
        may_fit = unfolded < situation.size if too_big else unfolded <= (situation.bounds.window or unfolded)
        if altered and may_fit:
            yield Trial("as_sent", lesson=Lesson(route={"as_sent_until": len(surface.history) + recovery.AS_SENT_FOR}))

    def _trial_fold(self, situation: Situation, refusal: Refusal) -> Trial | None:
        smaller = int(situation.size * GUESS)
        if refusal.kind == "images":
            lesson = Lesson({"max_images": max(1, int(situation.surface.images * GUESS))})
        elif refusal.kind == "unknown" and situation.size > self._longest_accepted():
            near_limit = situation.size >= FAR_BELOW * (situation.thresholds.limit or 0)
            if situation.paused and not near_limit:
                return None
            lesson = Lesson({"learned": smaller}, {"limit": smaller} if near_limit else {})
        else:
            return None
        plan = self._fold(self._remedy.lesson.then(lesson)) if situation.policy.may_force else None
        return Trial("trial_fold", plan=plan, lesson=lesson) if plan else None

    def _fold(self, lesson: Lesson) -> Plan | None:
        refused = self.refused
        snapshot = snapshots.snapshot(refused.session_id, refused.branch, refused.situation.now)
        plan = plans.make_plan(recovery.under(snapshot, lesson), "overflow")
        return plan if isinstance(plan, Plan) else None

    def _longest_accepted(self) -> int:
        accepted = Request.objects.filter(session_id=self.refused.session_id, model=self.refused.model, status=200)
        return accepted.aggregate(longest=Max("prompt"))["longest"] or 0

    def _refused_tools(self) -> dict[str, int]:
        if not self.hidden:
            return {"refuses_tools_from": len(self.arrival.own_tools)}
        answers = sum(message.tokens for message in self.hidden if message.role != "assistant")
        return {"refuses_tools_from": 0} if answers < SMALL_RESULTS else {}


def _keep_fold(state: SessionState, branch: BranchState, plan: Plan, sent: Sent) -> None:
    situation = snapshots.situate(state, branch, sent.caller, sent.situation.now)
    try:
        lifecycle.propose(state, branch, plan, situation, automatic=True)
    except Stale:  # another revision came first, and the next request goes by that
        return
    lifecycle.apply(state, branch, situation)
