"""What is tried when the provider refuses a request: a remedy for what it names, or steps back to what the client sent.

A trial changes nothing that is stored unless the provider takes it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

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
from sessions.services.accounts import callers
from sessions.services.archive import events, snapshots, store
from sessions.services.policy import policies
from sessions.services.proxy import recovery, replies, requests
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.recovery import BELOW_REFUSED, Remedy
from sessions.services.proxy.requests import Prepared, Sent
from sessions.services.revisions import lifecycle, plans

FallbackStep = Literal[
    "no_options",  # no field or cache mark of ours
    "no_rounds",  # no hidden rounds from earlier replies
    "trial_fold",  # less history, in case it was an overflow
    "no_tools",  # no context tools, and no hidden rounds at all
    "as_sent",
]
TOO_BIG = ("overflow", "too_large")
MOST_REMEDIES = 4  # one for each cause that a refusal can name
SMALL_RESULTS = 1_000  # tokens of our own answers, too few to be the likely cause of an overflow
FAR_BELOW = 0.5  # of a known limit: a prompt that small was not refused for its length


class Trial(Struct, frozen=True):
    step: FallbackStep | None = None
    entries: tuple[Entry, ...] = ()  # that the ledger gains if the provider takes the request
    plan: Plan | None = None
    remedy: Remedy = Remedy()


class Fallbacks:
    """The trials for one refused call. `hidden` is the rounds that its reply has had so far."""

    def __init__(
        self, arrival: Arrival, refused: Sent, hidden: Sequence[Message], has_options: Callable[[], bool]
    ) -> None:
        self.arrival = arrival
        self.refused = refused
        self.hidden = list(hidden)
        self._has_options = has_options  # whether we add a field or a cache mark
        self._kinds_seen: set[str] = set()
        self._named = Trial()  # for all the causes that the provider has named
        self._remedies = 0
        self._step = Trial()  # the latest step back, which is tried together with those remedies
        self._steps: Iterator[Trial] = iter(())
        self._stepping_for = ""  # the kind of refusal that began the steps

    @property
    def rounds(self) -> list[Message]:
        """The hidden rounds that the trial carries."""
        if self._step.step in ("no_tools", "as_sent"):
            return []
        return self.hidden

    def next_call(self, sent: Sent, refusal: Refusal, status: int, now: float) -> Prepared | None:
        """The call to try now that `sent` was refused, or None if the client must have the error."""
        found = (
            self._repeat(sent, refusal)
            or self._remedy_named_cause(sent, refusal, now)
            or (status in BAD_REQUEST and self._step_back(sent, refusal))
        )
        if not found:
            return None
        if self._step.step == "as_sent":
            return requests.prepare_trial(self.arrival, self.refused, None, [], now)
        self.arrival.envelope.no_options |= self._step.step == "no_options"
        entries: list[Entry] = [*self._named.remedy.entries]
        if plan := self._step.plan or self._named.plan:
            entries.append(Applied(0, plan.change))
        return requests.prepare_trial(self.arrival, self.refused, [*entries, *self._step.entries], self.rounds, now)

    def keep(self, sent: Sent) -> Sent:
        """Store the trial that the provider took as the call `sent`. Returns that call, with what was learned."""
        trial = self._step
        named = Trial() if trial.step == "as_sent" else self._named
        remedy = named.remedy
        with store.editing(sent.session_id) as state:
            branch = replies.branch_of(state, sent)
            if trial.step:
                size = self.refused.situation.size if trial.plan else 0
                if recovery.confirm(state, sent, trial.step, self.refused.purpose, size):
                    remedy = remedy.plus(trial.remedy)
            elif not self._remedies:
                events.log(state, branch.number, "fell-back", "repeated")
            if remedy.model:
                policies.learn(sent.caller.user_id, sent.upstream, sent.model, **remedy.model)
                sent = structs.replace(sent, caller=callers.caller(sent.caller.user_id))
            recovery.keep_on_branch(state, branch, remedy, sent.situation.now)
            if plan := trial.plan or named.plan:
                situation = snapshots.situate(state, branch, sent.caller, sent.situation.now)
                with suppress(Stale):  # another revision came first, and the next request goes by that
                    lifecycle.propose(state, branch, plan, situation, automatic=True)
                    lifecycle.apply(state, branch, situation)
            for entry in trial.entries:
                state.enter(branch, entry)
            requests.drop_unbound_thinking(state, branch)
            database.update(Request, sent.request_id, entries=len(branch.ledger.entries))
        return sent

    def _repeat(self, sent: Sent, refusal: Refusal) -> bool:
        """Returns whether to send the call again unchanged, since this kind of refusal is new and may be passing."""
        if refusal.kind in self._kinds_seen:
            return False
        self._kinds_seen.add(refusal.kind)
        if refusal.kind == "unknown":  # if there is nothing to take back, retrying is the client's business
            return any(self._steps_for(sent.situation, refusal))
        return not recovery.is_conclusive(sent, refusal)

    def _remedy_named_cause(self, sent: Sent, refusal: Refusal, now: float) -> bool:
        """Returns whether there is a new remedy to try."""
        new = recovery.remedy_for(sent, refusal, self.rounds)
        if not new or self._remedies == MOST_REMEDIES or refusal.kind == self._stepping_for:
            return False
        self._remedies += 1
        remedy = self._named.remedy.plus(new)
        if new.thinking:
            self._named = structs.replace(self._named, remedy=remedy)
            return True
        # Nothing may be folded unasked, so the person is warned at the stated limit. A summary costs too much to try.
        if not sent.situation.policy.may_force or summaries.wants_summary(sent.situation, "overflow"):
            self._named = Trial(remedy=structs.replace(remedy, bounds={}))
            return recovery.apply_untried(sent, refusal, new, now)
        recovery.log_overflow(sent, refusal)
        plan = self._plan_fold(remedy)
        if not plan or (self._named.plan and plan.change == self._named.plan.change):
            return False
        self._named = Trial(plan=plan, remedy=remedy)
        if self._step.plan:
            self._step = Trial()
        return True

    def _step_back(self, sent: Sent, refusal: Refusal) -> bool:
        """Returns whether there is another step to try."""
        if not self._stepping_for:
            self._steps = self._steps_for(sent.situation, refusal)
            self._stepping_for = refusal.kind
        if step := next(self._steps, None):
            self._step = step
        return step is not None

    def _steps_for(self, situation: Situation, refusal: Refusal) -> Iterator[Trial]:
        """In order, the steps that change the request and could answer what the provider said."""
        surface = situation.surface
        too_big = refusal.kind in TOO_BIG

        def blaming(**facts: object) -> Remedy:
            if refusal.kind != "unknown":  # it names a cause, which is not what we add
                return Remedy()
            return Remedy(model=facts)

        if not too_big and self._has_options():
            yield Trial("no_options", remedy=blaming(refuses_options=True))
        unlinked = requests.without_rounds(surface)
        if unlinked and not self.hidden:
            yield Trial("no_rounds", unlinked)
        smaller = self._smaller_prompt(situation, refusal)
        if smaller and (plan := self._plan_fold(self._named.remedy.plus(smaller))):
            yield Trial("trial_fold", plan=plan, remedy=smaller)
        if surface.ledger.tools:
            yield Trial("no_tools", (*unlinked, NO_TOOLS), remedy=blaming(**self._refused_tools()))
        altered = surface.ledger.sections or surface.ledger.notes or any(piece.rewrite for piece in surface.pieces)
        unfolded = surface.unfolded * situation.meter.scale
        may_fit = unfolded < situation.size if too_big else unfolded <= (situation.bounds.window or unfolded)
        if altered and may_fit:
            until = len(surface.history) + recovery.AS_SENT_MESSAGES
            yield Trial("as_sent", remedy=Remedy(route={"as_sent_until": until}))

    def _smaller_prompt(self, situation: Situation, refusal: Refusal) -> Remedy | None:
        """The bounds to fold to, if the refusal may be about the prompt's size and the mode allows a fold."""
        if not situation.policy.may_force:
            return None
        if refusal.kind == "images":
            return Remedy(bounds={"max_images": max(1, int(situation.surface.images * BELOW_REFUSED))})
        if refusal.kind != "unknown" or situation.size <= recovery.longest_accepted(self.refused):
            return None
        guess = int(situation.size * BELOW_REFUSED)
        if situation.size >= FAR_BELOW * (situation.thresholds.limit or 0):
            return Remedy(bounds={"learned": guess}, route={"limit": guess})
        if situation.paused:
            return None
        return Remedy(bounds={"learned": guess})

    def _plan_fold(self, remedy: Remedy) -> Plan | None:
        snapshot = snapshots.snapshot(self.refused.session_id, self.refused.branch, self.refused.situation.now)
        plan = plans.make_plan(recovery.with_remedy(snapshot, remedy), "overflow")
        return plan if isinstance(plan, Plan) else None

    def _refused_tools(self) -> dict[str, int]:
        """What it says about the model if the request is taken without the context tools."""
        if not self.hidden:
            return {"refuses_tools_from": len(self.arrival.own_tools)}
        if sum(message.tokens for message in self.hidden if message.role != "assistant") < SMALL_RESULTS:
            return {"refuses_tools_from": 0}
        return {}
