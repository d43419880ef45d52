"""What folding would have saved on imported sessions, under the default policy."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import QuerySet
from msgspec import Struct

from sessions.engine.conditions.policy import resolve
from sessions.engine.insights.sheets import QUARTER
from sessions.engine.insights.simulation import simulate
from sessions.errors import NotFound
from sessions.models import Session
from sessions.services.reports.costs import measurements, simulations
from sessions.services.reports.costs.cost_scopes import Scope
from sessions.services.reports.costs.measurements import Measure

CALLS_AT_ONCE = 300  # that a page replays itself, in about a quarter of a second; the rest wait for the worker


class QuarterSaving(Struct, array_like=True, gc=False):
    """One model's calls in a quarter of an hour, so that a report can take any period."""

    start: int
    model: str
    recorded_dollars: float = 0
    dollars: float = 0
    hour_cache_dollars: float = 0
    recorded_tokens: int = 0
    tokens: int = 0
    folds: int = 0
    folded_tokens: int = 0


class SessionSaving(Struct):
    quarters: list[QuarterSaving]
    dialogue: int  # tokens of what the user and the agent said
    dialogue_kept: int


@dataclass
class Saving:
    """The recorded bill of some imported sessions, beside an estimate of it with foldctl."""

    sessions: int
    unmeasured: int  # sessions that wait for the worker, and are in none of these figures
    recorded_dollars: float
    dollars: float
    hour_cache_dollars: float  # of the saving, what the one-hour cache brings
    recorded_tokens: int  # sent in prompts
    tokens: int
    folds: int
    folded_tokens: int  # that the folds took out of the prompt
    dialogue_kept: float | None  # the share of what the user and the agent said that stayed whole

    @property
    def saved(self) -> float:
        return self.recorded_dollars - self.dollars

    @property
    def saved_tokens(self) -> int:
        return self.recorded_tokens - self.tokens


def within(sessions: QuerySet[Session], scope: Scope) -> Saving | None:
    """Returns the saving on those of the sessions that were only imported, or None if none has a call in scope."""
    if scope.source == "live":
        return None
    imported = sessions.filter(live=False)
    waiting = list(_too_long_to_wait_for(imported))
    found = []
    quarters = []
    for each in measurements.summaries(SAVINGS, imported.exclude(pk__in=waiting)).values():
        covered = [one for one in each.quarters if one.start in scope.period and scope.covers_model(one.model)]
        if covered:
            found.append(each)
            quarters += covered
    if not found and not waiting:
        return None
    sums = {name: sum(getattr(one, name) for one in quarters) for name in QuarterSaving.__struct_fields__[2:]}
    dialogue = sum(each.dialogue for each in found)
    kept = sum(each.dialogue_kept for each in found) / dialogue if dialogue else None
    return Saving(len(found), len(waiting), dialogue_kept=kept, **sums)


def prompts(session: Session) -> dict[int, int]:
    """Returns the prompt that each request would have had, by its id. Empty until a long session has been replayed."""
    imported = Session.objects.filter(pk=session.pk, live=False)
    waiting = list(_too_long_to_wait_for(imported))
    return measurements.details(SAVINGS, imported.exclude(pk__in=waiting)).get(session.pk, {})


def _too_long_to_wait_for(sessions: QuerySet[Session]) -> Iterator[int]:
    left = CALLS_AT_ONCE
    for pk, calls in SAVINGS.outdated(sessions).order_by("calls").values_list("pk", "calls"):
        left -= calls
        if left < 0:
            yield pk


def measure_now(sessions: QuerySet[Session]) -> Iterator[int]:
    """Store the savings that the worker has yet to. Before each session, yields the number that are left."""
    outdated = list(SAVINGS.outdated(sessions).values_list("pk", flat=True))
    for done, pk in enumerate(outdated):
        yield len(outdated) - done
        measurements.store(SAVINGS, sessions.filter(pk=pk))


def take(session_id: int) -> tuple[SessionSaving, dict[int, int]]:
    if not (session := Session.objects.filter(pk=session_id).first()):
        raise NotFound("There is no session {session}.", session=session_id)
    lines, bills = simulations.recordings(session)
    outcome = simulate(lines, resolve(), bills, lacks=False)
    by_request = {bill.pk: bill for bill in bills}
    folded = {outcome.steps[each.step].request: each.before - each.after for each in outcome.revisions}
    quarters: dict[tuple[int, str], QuarterSaving] = {}
    for step in (*outcome.steps, *outcome.unplayed):
        bill = by_request[step.request]
        key = int(bill.at // QUARTER) * QUARTER, bill.model
        quarter = quarters.setdefault(key, QuarterSaving(*key))
        if bill.cost is not None:
            quarter.recorded_dollars += step.baseline_cost
            quarter.dollars += step.cost
            quarter.hour_cache_dollars += step.hour_saving
        quarter.recorded_tokens += step.baseline
        quarter.tokens += step.prompt
        quarter.folds += step.request in folded
        quarter.folded_tokens += folded.get(step.request, 0)
    saving = SessionSaving(list(quarters.values()), outcome.dialogue, outcome.dialogue_kept)
    return saving, {step.request: step.prompt for step in outcome.steps}


SAVINGS = Measure("savings", 1, take, SessionSaving, dict[int, int], live=False)
