"""What a person has spent and saved, hour by hour."""

from datetime import datetime
from functools import lru_cache
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Count, Func, IntegerField, Sum
from django.utils import timezone
from msgspec import Struct

from sessions.models import Request
from sessions.services.browsing import overviews
from sessions.services.users import access

HOUR = 3600


class Totals(Struct):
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


def running_totals(user: User, hours: int) -> list[tuple[float, Totals]]:
    """For the start of the period and the end of each of its hours: the time, and the totals until then."""
    return _running_totals(user, overviews.stamp(user), int(timezone.now().timestamp() // HOUR) + 1 - hours, hours)


def only_demo(user: User) -> bool:
    """The demo's invented savings are shown only until there are real ones."""
    return not access.real_sessions(user).exists()


@lru_cache(maxsize=32)
def _running_totals(user: User, changes_with: str, first: int, hours: int) -> list[tuple[float, Totals]]:
    start = datetime.fromtimestamp(first * HOUR, timezone.get_current_timezone())
    own = access.sessions_for(user, "own").filter(live=True, active_at__gte=start)
    own = own if only_demo(user) else own.exclude(format="demo")
    calls = Request.objects.filter(session__in=own, at__gte=start, imported=False, status=200)
    sums = Count("pk"), Sum("prompt"), Sum("baseline"), Sum("cost"), Sum("baseline_cost")
    by_hour = {hour: rest for hour, *rest in calls.values_list(HourNumber("at")).annotate(*sums)}
    so_far, totals = [0] * len(sums), [(float(first * HOUR), Totals())]
    for hour in range(first, first + hours):
        so_far = [sum_ + (more or 0) for sum_, more in zip(so_far, by_hour.get(hour, [0] * len(sums)), strict=True)]
        totals.append((min((hour + 1) * HOUR, timezone.now().timestamp()), Totals(*so_far)))
    return totals
