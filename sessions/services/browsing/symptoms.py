"""What a user's recent sessions and jobs show, for `foldctl doctor`."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.utils import timezone
from msgspec import Struct

from sessions.models import Job, Request, Revision
from sessions.services.browsing.overviews import RECENT
from sessions.services.users import access

LATE = timedelta(minutes=2)


class Symptoms(Struct):
    late_jobs: int
    last_request: Request | None
    faulty: int  # sessions
    server_held: int
    proposals: int


def of(user: User) -> Symptoms:
    now = timezone.now()
    sessions = access.real_sessions(user).filter(active_at__gt=now - RECENT)
    return Symptoms(
        user.jobs.filter(state=Job.State.QUEUED, due_at__lt=now - LATE).count(),
        Request.objects.filter(session__in=sessions).exclude(status=Request.PENDING).order_by("pk").last(),
        sessions.filter(events__kind__in=("error", "archive-failed")).distinct().count(),
        sessions.filter(server_held=True).count(),
        Revision.objects.filter(session__in=sessions, state=Revision.State.PROPOSED).count(),
    )
