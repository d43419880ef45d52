"""The few things on a bill that are worth acting on: priced, with their evidence and what to do."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import nlargest
from itertools import chain, islice, zip_longest

from django.contrib.auth.models import User

from sessions.engine.insights.causes import Account
from sessions.engine.insights.sheets import ClientChange, Occurrence, Sheet
from sessions.engine.insights.statements import Kind, Lead, Statement, Topic, topic_of
from sessions.services.reports.costs import advice, cost_scopes
from sessions.services.reports.costs.cost_scopes import Scope, Spender

MOST = 6
MOST_OF_A_KIND = 2
MOST_EVIDENCE = 3
LEAST_DOLLARS = 0.005
LEAST_OF_BILL = 0.001
LEAST_REQUESTS = 3  # before that, a server has had no chance to be called


@dataclass
class Evidence:
    session: int
    title: str
    at: datetime
    request: int
    message: int | None
    path: str  # of the step's page
    tokens: int
    note: str
    pause: float | None = None  # seconds
    change: ClientChange | None = None


@dataclass
class Finding:
    kind: Kind
    subject: str
    dollars: float
    share: float  # of what its sessions cost
    sessions: int
    count: int  # requests, runs, reads or misses
    tokens: int
    billed_tokens: int  # those, over all the requests that carried them
    title: str
    facts: str
    advice: str  # it may have several lines, or none
    evidence: list[Evidence]


@dataclass
class Case:
    """The sessions' leads on one topic, dearest first."""

    topic: Topic
    leads: list[tuple[Lead, Spender, Statement]]

    @property
    def dollars(self) -> float:
        return sum(lead.dollars for lead, _, _ in self.leads)

    @property
    def count(self) -> int:
        return sum(lead.count for lead, _, _ in self.leads)

    @property
    def size(self) -> int:
        return round(sum(lead.size for lead, _, _ in self.leads))

    @property
    def billed(self) -> int:
        return round(sum(lead.billed for lead, _, _ in self.leads))


def find(user: User, statements: Sequence[tuple[Spender, Statement]], scope: Scope) -> list[Finding]:
    """Dearest first. No two of them share a dollar."""
    least = max(LEAST_DOLLARS, LEAST_OF_BILL * sum(each.totals.dollars for _, each in statements))
    used = _used_servers(user, statements, scope)
    cases = [case for case in _cases(statements, used) if case.dollars >= least]
    cases.sort(key=lambda case: -case.dollars)
    chosen = list(islice(_varied(cases), MOST))
    sheets = cost_scopes.sheets_of({spender.pk for case in chosen for _, spender, _ in case.leads[:MOST_EVIDENCE]})
    return [_finding(case, _evidence(case, sheets, scope), statements, used) for case in chosen]


def _used_servers(user: User, statements: Sequence[tuple[Spender, Statement]], scope: Scope) -> set[tuple[str, str]]:
    """With the projects that called them in the period. A filter must not hide such a call."""
    unfiltered = Scope(scope.period)
    suspected = any(lead.topic[0] == "unused_server" for _, each in statements for lead in each.leads)
    others = cost_scopes.statements(user, unfiltered) if suspected and scope != unfiltered else []
    return {(spender.project, server) for spender, each in chain(statements, others) for server in each.called}


def _cases(statements: Sequence[tuple[Spender, Statement]], used: set[tuple[str, str]]) -> Iterator[Case]:
    """A server that one of a project's sessions called is in use in all of them."""
    leads = defaultdict[Topic, list[tuple[Lead, Spender, Statement]]](list)
    for spender, each in statements:
        for lead in each.leads:
            kind, subject = lead.topic
            if kind != "unused_server" or (spender.project, subject) not in used:
                leads[lead.topic].append((lead, spender, each))
    for topic, found in leads.items():
        case = Case(topic, sorted(found, key=lambda each: -each[0].dollars))
        if topic[0] != "unused_server" or case.count >= LEAST_REQUESTS:
            yield case


def _varied(cases: Sequence[Case]) -> Iterator[Case]:
    seen = Counter[str]()
    for case in cases:
        seen[case.topic[0]] += 1
        if seen[case.topic[0]] <= MOST_OF_A_KIND:
            yield case


def _finding(
    case: Case, evidence: list[Evidence], statements: Sequence[tuple[Spender, Statement]], used: set[tuple[str, str]]
) -> Finding:
    kind, subject = case.topic
    match kind:
        case "unused_server":
            elsewhere = any(server == subject for _, server in used)
            words = advice.unused_server(subject, case.count, case.size, elsewhere)
        case "long_output":
            words = advice.long_output(subject, case.count, case.size, [each.note for each in evidence])
        case "rereads":
            words = advice.rereads(case.count, case.size)
        case "pauses":
            words = advice.pauses(case.count, case.size, _hour_caches(case, statements))
        case "breaks":
            words = advice.breaks(case.count, case.size)
        case "unexplained":
            words = advice.unexplained(case.count, case.size)
        case "client_change":
            words = advice.client_change(subject, case.count, case.size)
    share = case.dollars / sum(each.totals.dollars for _, _, each in case.leads)
    figures = case.dollars, share, len(case.leads), case.count, case.size, case.billed
    return Finding(kind, subject, *figures, *words, evidence)


def _hour_caches(case: Case, statements: Sequence[tuple[Spender, Statement]]) -> list[advice.HourCache]:
    """It is a setting of an agent, so its dearer writes count in that agent's sessions without a pause too."""
    gains = defaultdict[str, float](float)
    for lead, spender, each in case.leads:
        if each.hour_cost > 0:
            gains[spender.agent] += lead.dollars
    for spender, each in statements:
        if spender.agent in gains:
            gains[spender.agent] -= each.hour_cost
    return [advice.HourCache(agent, gain) for agent, gain in gains.items()]


def _evidence(case: Case, sheets: dict[int, list[Sheet]], scope: Scope) -> list[Evidence]:
    """The largest step of each of its dearest sessions, and then their next largest."""
    spenders = [spender for _, spender, _ in case.leads[:MOST_EVIDENCE]]
    each_session = [_steps(case.topic, spender, sheets.get(spender.pk, []), scope) for spender in spenders]
    return list(islice(filter(None, chain.from_iterable(zip_longest(*each_session))), MOST_EVIDENCE))


def _steps(topic: Topic, spender: Spender, sheets: list[Sheet], scope: Scope) -> Iterator[Evidence]:
    lines = (line for sheet in filter(scope.covers, sheets) for line in sheet.lines if line.steps)
    steps = [(line.account, step) for line in lines if topic_of(line.account) == topic for step in line.steps]
    most = 1 if topic[0] == "unused_server" else MOST_EVIDENCE  # its requests are all alike
    for account, step in nlargest(most, steps, key=lambda pair: pair[1].tokens):
        yield _shown(spender, account, step)


def _shown(spender: Spender, account: Account, step: Occurrence) -> Evidence:
    place = f"requests/{step.request}" if step.seq is None else f"archive/{step.seq}"
    return Evidence(
        session=spender.pk,
        title=spender.title,
        at=datetime.fromtimestamp(step.at, UTC),
        request=step.request,
        message=step.seq,
        path=f"/sessions/{spender.pk}/{place}/",
        tokens=step.tokens,
        note=advice.note(account, step, spender.project),
        pause=step.pause if account.cause == "rebuilds" else None,
        change=step.change,
    )
