"""Which requests a cost report is about, and each session's charges among them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone

from sessions.engine.insights.sheets import Sheet, Source
from sessions.engine.insights.statements import Statement, statement
from sessions.errors import InvalidField
from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.policy import catalog
from sessions.services.reports.costs import measurements
from sessions.services.reports.costs.tallies import COSTS

MOST_DAYS = 36_500
# No call lies beyond these, and a time at the calendar's very end cannot change its zone.
EARLIEST = date(1900, 1, 1)
LATEST = date(9000, 1, 1)


@dataclass(frozen=True)
class Period:
    zone: tzinfo = UTC  # in which days begin
    start: float = -math.inf
    end: float = math.inf

    @classmethod
    def of(
        cls, zone: tzinfo, days: int | None = None, since: date | None = None, until: date | None = None
    ) -> "Period":
        """The last so many times 24 hours, as Overview counts them, or whole days. By default, all time."""
        if days is not None and not 0 < days <= MOST_DAYS:
            raise InvalidField("days", "A period has from 1 to {limit:,} days.", limit=MOST_DAYS)
        if days and (since or until):
            raise InvalidField("days", "Give a number of days or dates, not both.")
        if since and until and since > until:
            raise InvalidField("until", "The period ends before it starts.")
        if days:
            end = timezone.now().replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
            return cls(zone, (end - timedelta(days=days)).timestamp(), end.timestamp())
        return cls(
            zone, _midnight(since, zone) if since else -math.inf, _midnight(until, zone, 1) if until else math.inf
        )

    def __contains__(self, at: float) -> bool:
        return self.start <= at < self.end

    def day(self, at: float) -> date:
        return datetime.fromtimestamp(at, self.zone).date()


def _midnight(day: date, zone: tzinfo, days_later: int = 0) -> float:
    held = min(max(day, EARLIEST), LATEST)
    return datetime.combine(held + timedelta(days=days_later), time.min, zone).timestamp()


@dataclass(frozen=True)
class Scope:
    period: Period = Period()
    project: str | None = None
    agent: str | None = None
    model: str | None = None
    source: Source | None = None  # of the calls, since a session may have both kinds
    session: int | None = None

    def covers_model(self, name: str) -> bool:
        return self.model in (None, name, catalog.undated(name))

    def covers(self, sheet: Sheet) -> bool:
        return sheet.start in self.period and self.covers_model(sheet.model) and self.source in (None, sheet.source)

    def covers_all(self, whole: Statement) -> bool:
        within = whole.quarters[0][0] in self.period and whole.quarters[-1][0] in self.period
        one_model = all(map(self.covers_model, whole.models))
        return within and one_model and (self.source is None or whole.sources == {self.source})

    def may_cover(self, whole: Statement) -> bool:
        overlaps = whole.quarters[0][0] < self.period.end and whole.quarters[-1][0] >= self.period.start
        return overlaps and any(map(self.covers_model, whole.models)) and self.source in (None, *whole.sources)


class Spender(NamedTuple):
    """A session, as a report names it."""

    pk: int
    title: str
    project: str
    agent: str
    live: bool
    format: str
    subscription: str


def sessions_in(user: User, scope: Scope) -> QuerySet[Session]:
    """A shared session is on its owner's bill. The demo's invented costs count only while there are no others."""
    if scope.session is not None:
        found = Session.objects.filter(pk=permissions.session_for(user, scope.session).pk)
    else:
        found = permissions.sessions_for(user, "own")
    found = found.filter(live=True) if scope.source == "live" else found
    real = found.exclude(format="demo")
    wanted = {name: value for name in ("project", "agent") if (value := getattr(scope, name)) is not None}
    return (real if real.exists() else found).filter(**wanted)


def spenders(sessions: QuerySet[Session]) -> dict[int, Spender]:
    return {row[0]: Spender(*row) for row in sessions.order_by("pk").values_list(*Spender._fields)}


def statements(user: User, scope: Scope) -> list[tuple[Spender, Statement]]:
    """Only a session that lies partly outside the scope is added up again from its sheets."""
    sessions = sessions_in(user, scope)
    named = spenders(sessions)
    found = {}
    straddling = []
    for pk, whole in measurements.summaries(COSTS, sessions).items():
        if not whole.quarters:
            continue
        if scope.covers_all(whole):
            found[pk] = whole
        elif scope.may_cover(whole):
            straddling.append(pk)
    for pk, every in sheets_of(straddling).items():
        if covered := list(filter(scope.covers, every)):
            found[pk] = statement(covered)
    return [(spender, found[pk]) for pk, spender in named.items() if pk in found]


def sheets_of(session_ids: Iterable[int]) -> dict[int, list[Sheet]]:
    return measurements.details(COSTS, Session.objects.filter(pk__in=list(session_ids)))
