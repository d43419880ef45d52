"""Across a person's sessions: what is running, what is failing, and whether any of it has changed."""

from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Count, Exists, Max, OuterRef, QuerySet, Sum
from django.utils import timezone

from sessions.models import Event, Job, Session
from sessions.services.archive import events
from sessions.services.users import access

RECENT = timedelta(hours=24)


def stamp(user: User, session_id: int | None = None) -> str:
    """Differs once these sessions, or the person's jobs, have changed."""
    sessions = access.sessions_for(user)
    sessions = sessions if session_id is None else sessions.filter(pk=session_id)
    seen = sessions.aggregate(Count("pk"), Max("pk"), Sum("version"))
    jobs = access.jobs_for(user)
    jobs = jobs if session_id is None else jobs.filter(session=session_id)
    busy = jobs.filter(state__in=Job.UNFINISHED).aggregate(Count("pk"), Sum("done"), Sum("attempts"))
    return ".".join(str(value or 0) for value in (*seen.values(), *busy.values(), jobs.aggregate(n=Max("pk"))["n"]))


def latest(user: User, live: bool) -> QuerySet[Session]:
    return access.sessions_for(user).filter(live=live).order_by("-active_at")


def imported(user: User) -> dict[str, Any]:
    found = access.sessions_for(user, "own").filter(live=False)
    return found.aggregate(count=Count("pk"), sent=Sum("sent"), cost=Sum("cost"))


def failures(user: User, most: int) -> list[tuple[Event, int]]:
    """The last day's newest failure of each kind in each session, and how often it came.

    An overflow that a later fold or summary mended is no longer failing, and nor is a session that has shrunk since.
    """
    # The second condition lets the database use its index of the events that are not profiles.
    recent = Event.objects.filter(kind__in=events.FAILURES, at__gt=_since()).exclude(kind="profile")
    later = Event.objects.filter(session=OuterRef("session"), pk__gt=OuterRef("pk"), kind__in=("folded", "summarized"))
    mended = recent.filter(Exists(later), kind__in=("overflow", "near-limit")).values("pk")
    recent = recent.filter(session__in=access.sessions_for(user)).exclude(pk__in=mended)
    grouped = recent.values("session", "kind").annotate(last=Max("pk"), count=Count("pk")).order_by("-last")
    counts = {row["last"]: row["count"] for row in grouped[:most]}
    newest = Event.objects.filter(pk__in=counts).select_related("session").order_by("-pk")
    return [(event, counts[event.pk]) for event in newest]


def running_jobs(user: User) -> QuerySet[Job]:
    """Imports and the like. A session's own jobs show on its page."""
    return access.jobs_for(user).filter(state__in=Job.UNFINISHED, session=None).order_by("-pk")


def failed_jobs(user: User) -> QuerySet[Job]:
    """Those of the last day that were not tried again."""
    again = Job.objects.filter(owner=user, key=OuterRef("key"), pk__gt=OuterRef("pk"))
    failed = access.jobs_for(user).filter(state=Job.State.FAILED, finished_at__gt=_since())
    return failed.filter(~Exists(again)).order_by("-pk")


def _since() -> datetime:
    return timezone.now() - RECENT
