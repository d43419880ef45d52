"""What is wrong now, for the pages and `doctor`. Nothing is listed once it is mended, or after a day without news."""

from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db.models import Exists, Max, OuterRef, QuerySet
from django.utils import timezone
from django.utils.translation import gettext
from msgspec import Struct

from sessions.models import Event, Job, Request, Revision, Session, TurnedAway
from sessions.services import jobs
from sessions.services.accounts import permissions
from sessions.services.archive import events
from sessions.services.proxy import obstacles
from sessions.services.reports.activity import remedies

RECENT = timedelta(hours=24)
GIVEN_UP = timedelta(minutes=15)  # without another try
NOT_FAILED = (200, Request.PENDING, Request.CLIENT_LEFT)


class Trouble(Struct, kw_only=True):
    code: str  # a key of `remedies.OBSTACLES`
    at: datetime
    session: Session | None = None
    agent: str = ""  # whose requests fail
    status: int | None = None
    said: str = ""  # by the provider, or by the gateway if that turned the request away
    count: int = 1
    request: int | None = None  # the id of the latest that failed
    job: Job | None = None
    proposal: Revision | None = None  # that mends it

    @property
    def is_failure(self) -> bool:
        """Whether an agent is getting errors."""
        return self.code in remedies.FAILURES

    @property
    def cause(self) -> str:
        return self._words.cause + (f" ({self.status})" if self.status else "")

    @property
    def remedy(self) -> str:
        return self._words.remedy

    @property
    def _words(self) -> remedies.Obstacle:
        return remedies.translated(self.session.pk if self.session else 0, self.code, gettext)


def since() -> datetime:
    return timezone.now() - RECENT


def of_user(user: User) -> list[Trouble]:
    """Failing requests come first, and then the newest. A pause is no trouble."""
    sessions = permissions.sessions_for(user)
    found = [*_turned_away(user), *of_sessions(sessions), *_faults(sessions), *of_jobs(user)]
    return sorted(found, key=lambda trouble: (trouble.is_failure, trouble.at), reverse=True)


def of_session(session: Session) -> list[Trouble]:
    """With its jobs' failures, whoever started them."""
    only = Session.objects.filter(pk=session.pk)
    return [*of_sessions(only), *_faults(only), *_failed(session.jobs.all())] if session.live else []


def of_sessions(sessions: QuerySet[Session]) -> list[Trouble]:
    """Returns each session's obstacle, the most recent first."""
    blocked = sessions.filter(active_at__gt=since()).exclude(obstacle="").order_by("-active_at")
    return [trouble for trouble in map(_of_obstacle, blocked) if trouble]


def of_jobs(user: User) -> list[Trouble]:
    """Returns the user's overdue jobs as one trouble, and those that failed."""
    own = permissions.jobs_for(user)
    late = own.filter(state=Job.State.QUEUED, due_at__lt=timezone.now() - Job.LATE).values_list("due_at", flat=True)
    return ([Trouble(code="jobs_late", at=min(late), count=len(late))] if late else []) + _failed(own)


def by_agent(user: User) -> dict[str, Trouble | datetime]:
    """For each agent, the latest first: why its latest request failed, or else when it was answered."""
    sessions = permissions.real_sessions(user)
    answered = sessions.filter(calls__gt=0).exclude(obstacle__in=obstacles.FAILING)
    news: list[tuple[datetime, str, Trouble | datetime]] = []
    news += [(at, agent, at) for agent, at in answered.values_list("agent").annotate(Max("active_at"))]
    news += [(each.at, each.agent, each) for each in (*_turned_away(user), *of_sessions(sessions)) if each.is_failure]
    latest: dict[str, Trouble | datetime] = {}
    for _, agent, state in sorted(news, key=lambda each: each[0], reverse=True):
        latest.setdefault(agent, state)
    return latest


def _of_obstacle(session: Session) -> Trouble | None:
    waiting = session.revisions.filter(state__in=Revision.OPEN).defer("packed")
    proposal = waiting.filter(state=Revision.State.PROPOSED, dry_run=False).first()
    is_approved = waiting.filter(state=Revision.State.APPROVED).exists()
    failure = session.events.filter(kind="request-failed").last() if session.obstacle in obstacles.FAILING else None
    stored = failure.reason if failure and session.obstacle == obstacles.ASIDE_FAILED else session.obstacle
    code = remedies.current(stored, session.paused, proposal is not None, is_approved)
    if code in ("", "paused") or (failure and _was_given_up(session)):
        return None
    trouble = Trouble(code=code, at=session.active_at, session=session, agent=session.agent)
    if code in remedies.ON_APPROVAL.values():
        trouble.proposal = proposal
    if failure:
        alike = session.events.filter(kind="request-failed", reason=failure.reason, at__gt=_answered_at(session))
        trouble.status = failure.data.get("status")
        trouble.said = failure.data.get("said", "")
        trouble.request = session.requests.exclude(status__in=NOT_FAILED).aggregate(last=Max("pk"))["last"]
        trouble.count = [data.get("status") for data in alike.values_list("data", flat=True)].count(trouble.status)
    return trouble


def _answered() -> QuerySet[Request]:
    return Request.objects.filter(status=200, imported=False).exclude(purpose__in=Request.OUTSIDE_HISTORY)


def _answered_at(session: Session) -> datetime:
    """When the main conversation's latest answered request left."""
    last = _answered().filter(session=session, branch__aside=False).last()
    return last.at if last else session.created_at


def _was_given_up(session: Session) -> bool:
    """Whether the session has gone quiet, and the same agent and model have worked since in another."""
    if timezone.now() - session.active_at < GIVEN_UP:
        return False
    others = Session.objects.filter(owner_id=session.owner_id, agent=session.agent, active_at__gt=session.active_at)
    model = session.requests.order_by("-pk").values("model")[:1]
    return _answered().filter(session__in=others, at__gt=session.active_at, model=model).exists()


def _turned_away(user: User) -> list[Trouble]:
    came_through = permissions.real_sessions(user).filter(agent=OuterRef("agent"), active_at__gt=OuterRef("at"))
    rows = TurnedAway.objects.filter(~Exists(came_through), owner=user, at__gt=since())
    return [Trouble(code=row.code, at=row.at, agent=row.agent, said=row.said) for row in rows]


def _faults(sessions: QuerySet[Session]) -> list[Trouble]:
    """Our own faults that no request has got past since. One that is a session's obstacle is listed as that."""
    # The second condition lets the database use its index of the events that are not profiles.
    recent = Event.objects.filter(kind__in=events.FAULTS, at__gt=since()).exclude(kind="profile")
    got_past = _answered().filter(session=OuterRef("session"), at__gt=OuterRef("at"))
    recent = recent.filter(~Exists(got_past), session__in=sessions.exclude(obstacle="fault"))
    latest = {event.session_id: event for event in recent.select_related("session").order_by("pk")}
    return [Trouble(code="passing_fault", at=event.at, session=event.session) for event in latest.values()]


def _failed(among: QuerySet[Job]) -> list[Trouble]:
    """The failed jobs that none for the same purpose has followed. A wrong upload leaves nothing to mend."""
    found = []
    failed = among.filter(state=Job.State.FAILED, finished_at__gt=since()).select_related("session").order_by("-pk")
    for job in jobs.open_failures(failed):
        kinds = Job.REVISING if job.kind in Job.REVISING else [job.kind]
        later = Job.objects.filter(owner=job.owner_id, session=job.session_id, kind__in=kinds, pk__gt=job.pk)
        if job.finished_at and not jobs.is_final(job) and not later.exists():
            found.append(Trouble(code="job_failed", at=job.finished_at, session=job.session, job=job))
    return found
