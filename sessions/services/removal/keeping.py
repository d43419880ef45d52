"""How sessions are kept: under which name, and for how long."""

import re
import shutil
import time
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.sessions.backends.db import SessionStore
from django.db.models import QuerySet
from django.utils import timezone

from sessions.engine.messages import clean
from sessions.errors import Refused
from sessions.models import Account, Job, Session
from sessions.services import jobs
from sessions.services.archive import rows, store
from sessions.services.removal import deleting, storage
from sessions.services.users import audit

LONGEST_RETENTION = 36_500
UPLOAD_GRACE = 3600  # seconds for an upload to arrive and become a job


def rename(session: Session, title: str) -> None:
    title = " ".join(clean(title).split())
    if not 0 < len(title) <= 200:
        raise Refused("Give the session a title of at most 200 characters.")
    with store.editing(session.pk) as state:
        state.changes["title"], state.titled = title, True
    session.refresh_from_db()


def retention(user: User) -> int | None:
    return Account.objects.filter(pk=user.pk).values_list("retention_days", flat=True).first()


def checked_retention(days: int) -> int:
    if not 1 <= days <= LONGEST_RETENTION:
        raise Refused(f"Retention is from 1 to {LONGEST_RETENTION:,} days.")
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


def tidy() -> None:
    """Every hour: apply retention, and finish whatever a crash or a busy moment left of a removal."""
    accounts = Account.objects.values_list("pk", "retention_days")
    idle = [(session, days) for user_id, days in accounts if days for session in expired(user_id, days)]
    for session, days in idle:
        deleting.remove(session, None, _days_ago(days))
    names = (path.name for path in (settings.FOLDCTL_HOME / "history-fold").glob("*/session-*"))
    for session_id in {int(found[1]) for name in names if (found := re.match(r"session-(\d{1,18})", name))}:
        if not Session.objects.filter(pk=session_id).exists():
            storage.remove_files(session_id)
    _remove_failed_uploads()
    jobs.forget_old()
    with rows.writing():
        SessionStore.clear_expired()
    if idle:
        storage.scour()
    else:
        storage.empty_log()


def _days_ago(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)


def _remove_failed_uploads() -> None:
    waiting = set(Job.objects.filter(state__in=Job.UNFINISHED).values_list("arguments__folder", flat=True))
    for folder in (settings.FOLDCTL_HOME / "uploads").glob("*"):
        if folder.name not in waiting and folder.stat().st_mtime < time.time() - UPLOAD_GRACE:
            shutil.rmtree(folder, ignore_errors=True)
