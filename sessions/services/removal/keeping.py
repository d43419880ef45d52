"""For how long sessions are kept."""

from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone

from sessions.errors import Refused
from sessions.models import Account, Session
from sessions.services.archive import rows
from sessions.services.removal import deleting
from sessions.services.users import audit

LONGEST_RETENTION = 36_500


def retention(user: User) -> int | None:
    return Account.objects.filter(pk=user.pk).values_list("retention_days", flat=True).first()


def checked_retention(days: int) -> int:
    if not 1 <= days <= LONGEST_RETENTION:
        raise Refused("Retention is from 1 to {limit:,} days.", limit=LONGEST_RETENTION)
    return days


def set_retention(user: User, days: int | None) -> None:
    """None keeps sessions for good."""
    days = None if days is None else checked_retention(days)
    with rows.writing():
        if days != retention(user):
            Account.objects.update_or_create(user=user, defaults={"retention_days": days})
            audit.record(user, "retention-changed", days=days)


def expired(user_id: int, days: int) -> QuerySet[Session]:
    return Session.objects.filter(owner_id=user_id, active_at__lt=_days_ago(days))


def remove_expired() -> bool:
    """Returns whether there were any."""
    accounts = Account.objects.values_list("pk", "retention_days")
    idle = [(session, days) for user_id, days in accounts if days for session in expired(user_id, days)]
    for session, days in idle:
        deleting.remove(session, None, _days_ago(days))
    return bool(idle)


def _days_ago(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)
