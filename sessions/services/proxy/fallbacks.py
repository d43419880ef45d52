"""When the provider refuses a request that we altered: falling back by steps towards what the client sent.

Each step is a trial. It changes nothing that is stored unless the provider takes it.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from django.db.models import Max
from msgspec import Struct, structs

from sessions.engine.conditions.situation import Plan
from sessions.engine.history.ledger import NO_TOOLS, Applied, Entry
from sessions.engine.history.messages import Message
from sessions.errors import Stale
from sessions.models import Request
from sessions.protocols.wire import Refusal
from sessions.services import database
from sessions.services.archive import events, snapshots, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.policy import policies
from sessions.services.proxy import replies
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.recovery import GUESS
from sessions.services.proxy.requests import Sent, drop_unbound_thinking, without_rounds
from sessions.services.revisions import lifecycle, plans

Step = Literal[
    "no_options",  # no field or cache mark of ours
    "no_rounds",  # no hidden rounds from earlier replies
    "trial_fold",  # less history, in case it was an overflow
    "no_tools",  # no context tools, and no hidden rounds at all
    "as_sent",
]
SMALL_RESULTS = 1_000  # tokens of our own answers, too few to be the likely cause of an overflow
FAR_BELOW = 0.5  # of a known limit; a refusal that a fold cures down there teaches no new one


class Trial(Struct, frozen=True):
    step: Step
    entries: tuple[Entry, ...] = ()  # that the ledger gains if the provider takes the request
    plan: Plan | None = None


class Fallbacks:
    """The steps open to one refused call. `hidden` is the rounds that its reply has had so far."""

    def __init__(
        self, arrival: Arrival, refused: Sent, refusal: Refusal, hidden: Sequence[Message], has_options: bool
    ) -> None:
        self.arrival = arrival
        self.refused = refused
        self.refusal = refusal
        self.hidden = list(hidden)
        self.has_options = has_options  # we added a field or a cache mark
        self.trial: Trial | None = None
        self._trials = self._in_order()

    def advance(self) -> Trial | None:
        self.trial = next(self._trials, None)
        return self.trial

    def keep(self, sent: Sent) -> None:
        """The provider has taken the trial, which is the call `sent`."""
        trial = self.trial
        assert trial is not None
        with store.editing(sent.session_id) as state:
            branch = replies.branch_of(state, sent)
            events.log(state, branch.number, "fell-back", trial.step)
            if trial.plan:
                self._keep_fold(state, branch, trial.plan, sent)
            else:
                for entry in trial.entries:
                    state.enter(branch, entry)
            drop_unbound_thinking(state, branch)
            database.update(Request, sent.request_id, entries=len(branch.ledger.entries))
        if facts := self._learned(trial.step):
            policies.learn(sent.caller.user_id, sent.upstream, sent.model, **facts)

    def _in_order(self) -> Iterator[Trial]:
        """Only those that change the request, and that could answer what the provider said."""
        situation = self.refused.situation
        surface = situation.surface
        too_big = self.refusal.kind in ("overflow", "too_large")
        if not too_big and self.has_options:
            yield Trial("no_options")
        unlinked = without_rounds(surface)
        if unlinked and not self.hidden:
            yield Trial("no_rounds", unlinked)
        if self.refusal.kind in ("unknown", "images") and (plan := self._fold()):
            yield Trial("trial_fold", (Applied(0, plan.change),), plan)
        if surface.ledger.tools:
            yield Trial("no_tools", (*unlinked, NO_TOOLS))
        altered = surface.ledger.sections or surface.ledger.notes or any(piece.rewrite for piece in surface.pieces)
        unfolded = surface.unfolded * situation.meter.scale
        may_fit = unfolded < situation.size if too_big else unfolded <= (situation.bounds.window or unfolded)
        if altered and may_fit:
            yield Trial("as_sent")

    def _fold(self) -> Plan | None:
        situation = self.refused.situation
        if not situation.policy.may_force:
            return None
        if self.refusal.kind != "images" and situation.size <= self._longest_accepted():
            return None
        snapshot = snapshots.snapshot(self.refused.session_id, self.refused.branch, situation.now)
        if self.refusal.kind == "images":
            bounds = structs.replace(situation.bounds, max_images=max(1, int(situation.surface.images * GUESS)))
            tighter = structs.replace(snapshot.situation, bounds=bounds)
        else:
            thresholds = structs.replace(situation.thresholds, limit=int(situation.size * GUESS))
            tighter = structs.replace(snapshot.situation, thresholds=thresholds)
        plan = plans.make_plan(structs.replace(snapshot, situation=tighter), "overflow")
        return plan if isinstance(plan, Plan) else None

    def _longest_accepted(self) -> int:
        accepted = Request.objects.filter(session_id=self.refused.session_id, model=self.refused.model, status=200)
        return accepted.aggregate(longest=Max("prompt"))["longest"] or 0

    def _keep_fold(self, state: SessionState, branch: BranchState, plan: Plan, sent: Sent) -> None:
        situation = snapshots.situate(state, branch, sent.caller, sent.situation.now)
        try:
            lifecycle.propose(state, branch, plan, situation, automatic=True)
        except Stale:  # another revision came first, and the next request goes by that
            return
        lifecycle.apply(state, branch, situation)
        refused = self.refused.situation
        if self.refusal.kind == "unknown" and refused.size >= FAR_BELOW * (refused.thresholds.limit or 0):
            branch.route = structs.replace(branch.route, limit=int(refused.size * GUESS))

    def _learned(self, step: Step) -> dict[str, object]:
        """What holds for every session on this model. A refusal that size explains teaches nothing of the kind."""
        if self.refusal.kind != "unknown":
            return {}
        if step == "no_options":
            return {"refuses_options": True}
        if step == "no_tools" and not self.hidden:
            return {"refuses_tools_from": len(self.arrival.own_tools)}
        answers = sum(message.tokens for message in self.hidden if message.role != "assistant")
        return {"refuses_tools_from": 0} if step == "no_tools" and answers < SMALL_RESULTS else {}
