"""Is folding hurting? The answer as `foldctl report` and the API give it."""

from dataclasses import dataclass

from sessions.engine.insights.effects import COMPARED, Kind
from sessions.engine.insights.rates import Count, Verdict
from sessions.services.reports.costs import effects
from sessions.services.reports.costs.cost_scopes import Period


@dataclass
class Estimate:
    calls: int
    billed_tokens: int  # over their steps, and the requests that carried their results
    dollars: float


@dataclass
class CallCount(Estimate):
    """One kind of call that went back for text that had left the prompt, beside the number expected."""

    kind: Kind
    expected: float | None  # None for lookups, which have no counterpart
    still_in_prompt: int | None  # the same calls, for text that had not left


@dataclass
class WorstSession:
    """What one session went back for at the highest cost."""

    session: int
    title: str
    verdict: Verdict
    subject: str
    path: str  # of the page of the latest such step


@dataclass
class Harm:
    verdict: Verdict
    sessions: int
    unmeasured: int  # sessions that wait for the worker
    revisions: int
    counts: list[CallCount]
    excess: Estimate  # what is put down to the revisions
    worst: list[WorstSession]


def within(session_ids: list[int], period: Period) -> Harm | None:
    """Returns the harm in these sessions, or None if none of their revisions was in force in the period."""
    if not (found := effects.among(session_ids, period.start, period.end)):
        return None
    return Harm(
        verdict=found.verdict,
        sessions=found.sessions,
        unmeasured=found.unmeasured,
        revisions=found.effects.revisions,
        counts=[_call_count(kind, count) for kind, count in found.effects.counts.items()],
        excess=Estimate(found.excess.times, found.excess.billed, found.excess.cost),
        worst=list(map(_worst_session, found.worst)),
    )


def _call_count(kind: Kind, count: Count) -> CallCount:
    if kind in COMPARED:
        return CallCount(count.times, count.billed, count.cost, kind, count.expected, count.kept)
    return CallCount(count.times, count.billed, count.cost, kind, None, None)


def _worst_session(listed: effects.SessionEffects) -> WorstSession:
    session = listed.session
    path = f"/sessions/{session.pk}/archive/{listed.subject.incidents[-1].seq}/"
    return WorstSession(session.pk, session.title, listed.effects.verdict, listed.subject.name, path)
