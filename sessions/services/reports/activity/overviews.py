"""Across a person's sessions: what is running, and what was spent and saved."""

from datetime import datetime
from functools import lru_cache
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Count, Func, IntegerField, Max, QuerySet, Sum
from django.utils import timezone
from msgspec import Struct

from sessions.models import Job, Measurement, Request, Session, TurnedAway
from sessions.services.accounts import permissions

HOUR = 3600


def stamp(user: User, session_id: int | None = None) -> str:
    """Differs once these sessions, or the person's jobs, have changed."""
    sessions = permissions.sessions_for(user)
    sessions = sessions if session_id is None else sessions.filter(pk=session_id)
    seen = sessions.aggregate(Count("pk"), Max("pk"), Sum("version"))
    work = permissions.jobs_for(user)
    work = work if session_id is None else work.filter(session=session_id)
    busy = work.filter(state__in=Job.UNFINISHED).aggregate(Count("pk"), Sum("done"), Sum("attempts"))
    measured = Measurement.objects.filter(session__in=sessions, kind="savings").count()
    turned_away = TurnedAway.objects.filter(owner=user).aggregate(n=Max("pk"))["n"]
    parts = *seen.values(), *busy.values(), work.aggregate(n=Max("pk"))["n"], measured, turned_away
    return ".".join(str(value or 0) for value in parts)


def latest(user: User, live: bool) -> QuerySet[Session]:
    return permissions.sessions_for(user).filter(live=live).order_by("-active_at")


def running_jobs(user: User) -> QuerySet[Job]:
    """Imports and the like. A session's own jobs show on its page."""
    return permissions.jobs_for(user).filter(state__in=Job.UNFINISHED, session=None).order_by("-pk")


class Savings(Struct):
    """Of calls that passed through us. Money leaves out the models without prices."""

    calls: int = 0
    sent: int = 0
    baseline: int = 0
    cost: float = 0
    baseline_cost: float = 0

    @property
    def saved_tokens(self) -> int:
        return self.baseline - self.sent

    @property
    def saved(self) -> float:
        return self.baseline_cost - self.cost


class HourNumber(Func):
    """Hours since 1970. Django's Trunc calls back into Python for each of SQLite's rows."""

    template = "CAST(FLOOR(EXTRACT(EPOCH FROM %(expressions)s) / 3600) AS INTEGER)"
    output_field = IntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        template = "CAST((julianday(%(expressions)s) - 2440587.5) * 24 AS INTEGER)"
        return self.as_sql(compiler, connection, template=template, **context)


def running_totals(user: User, hours: int) -> list[tuple[float, Savings]]:
    """For the start of the period and the end of each of its hours: the time, and the totals until then."""
    return _running_totals(user, stamp(user), int(timezone.now().timestamp() // HOUR) + 1 - hours, hours)


def only_demo(user: User) -> bool:
    """Whether the user has no real session yet. Until then, the demo's invented savings are shown."""
    return not permissions.real_sessions(user).exists()


def counted(user: User, since: datetime) -> QuerySet[Session]:
    """The sessions whose savings are added up."""
    own = permissions.sessions_for(user, "own").filter(live=True, active_at__gte=since)
    return own if only_demo(user) else own.exclude(format="demo")


@lru_cache(maxsize=32)
def _running_totals(user: User, changes_with: str, first: int, hours: int) -> list[tuple[float, Savings]]:
    start = datetime.fromtimestamp(first * HOUR, timezone.get_current_timezone())
    calls = Request.objects.filter(session__in=counted(user, start), at__gte=start, imported=False, status=200)
    sums = Count("pk"), Sum("prompt"), Sum("baseline"), Sum("cost"), Sum("baseline_cost")
    by_hour = {hour: rest for hour, *rest in calls.values_list(HourNumber("at")).annotate(*sums)}
    so_far = [0] * len(sums)
    totals = [(float(first * HOUR), Savings())]
    for hour in range(first, first + hours):
        so_far = [sum_ + (more or 0) for sum_, more in zip(so_far, by_hour.get(hour, [0] * len(sums)), strict=True)]
        totals.append((min((hour + 1) * HOUR, timezone.now().timestamp()), Savings(*so_far)))
    return totals
