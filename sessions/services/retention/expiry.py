"""Retention: for how long sessions are kept, and the hourly clean-up that removes them."""

import re
import shutil
import time
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.contrib.sessions.backends.db import SessionStore
from django.db.models import QuerySet
from django.utils import timezone

from sessions.errors import Refused
from sessions.models import Account, Job, Session
from sessions.services import database, jobs
from sessions.services.accounts import audit
from sessions.services.archive import disk, fold_files
from sessions.services.policy import policies
from sessions.services.retention import deletion
from sessions.services.transfer import import_jobs, staging

LONGEST_RETENTION = 36_500
UPLOAD_GRACE = 3600  # seconds for an upload to arrive and become a job


def retention(user: User) -> int | None:
    return Account.objects.filter(pk=user.pk).values_list("retention_days", flat=True).first()


def checked_retention(days: int) -> int:
    if not 1 <= days <= LONGEST_RETENTION:
        raise Refused("Retention is from 1 to {limit:,} days.", limit=LONGEST_RETENTION)
    return days


def set_retention(user: User, days: int | None) -> None:
    """Set the idle days after which a user's sessions are deleted. None keeps them for good."""
    days = None if days is None else checked_retention(days)
    with database.writing():
        if days != retention(user):
            Account.objects.update_or_create(user=user, defaults={"retention_days": days})
            audit.record(user, "retention-changed", days=days)


def expired(user_id: int, days: int) -> QuerySet[Session]:
    return Session.objects.filter(owner_id=user_id, active_at__lt=_days_ago(days))


def remove_expired() -> bool:
    """Returns whether there were any, or any rows that a killed deletion or import had left."""
    accounts = Account.objects.values_list("pk", "retention_days")
    idle = [(session, days) for user_id, days in accounts if days for session in expired(user_id, days)]
    for session, days in idle:
        deletion.remove(session, None, _days_ago(days))
    return staging.sweep()


def _days_ago(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)


def tidy() -> None:
    removed = remove_expired()
    names = (path.name for path in fold_files.folder().glob("*/session-*"))
    for session_id in {int(found[1]) for name in names if (found := re.match(r"session-(\d{1,18})", name))}:
        if not Session.objects.filter(pk=session_id).exists():
            disk.remove_files(session_id)
    _remove_failed_uploads()
    jobs.forget_old()
    policies.unlearn_lapsed()
    with database.writing():
        SessionStore.clear_expired()
    if removed:
        disk.scour()
    else:
        disk.empty_log()


def _remove_failed_uploads() -> None:
    waiting = set(Job.objects.filter(state__in=Job.UNFINISHED).values_list("arguments__folder", flat=True))
    for folder in import_jobs.uploads().glob("*"):
        if folder.name not in waiting and folder.stat().st_mtime < time.time() - UPLOAD_GRACE:
            shutil.rmtree(folder, ignore_errors=True)
