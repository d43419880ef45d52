"""Whether providers are answering: the sessions whose requests fail, and how each agent's latest request ended."""

from datetime import datetime, timedelta
from itertools import chain

from django.contrib.auth.models import User
from django.db.models import Max, OuterRef, QuerySet, Subquery
from django.utils import timezone
from more_itertools import map_reduce
from msgspec import Struct

from sessions.models import Branch, Request, Session
from sessions.protocols.refusals import BAD_REQUEST
from sessions.services.accounts import permissions

RECENT = timedelta(hours=24)
GIVEN_UP = timedelta(minutes=15)  # without another try


class Failing(Struct, frozen=True):
    request: Request  # the latest
    count: int


def failing(sessions: QuerySet[Session]) -> list[Failing]:
    """For each session, the last day's failed requests that no answer has followed. Newest first."""
    since = timezone.now() - RECENT
    active = Branch.objects.filter(session__in=sessions.filter(live=True), active_at__gt=since)
    last_status = _ended().filter(branch=OuterRef("pk")).order_by("-pk").values("status")[:1]
    stuck = active.alias(status=Subquery(last_status)).filter(status__gt=200).only("session", "aside")
    by_session = map_reduce(stuck, lambda branch: branch.session_id, lambda branch: _unanswered(branch, since))
    failed = [list(chain(*lists)) for lists in by_session.values()]
    counts = {max(ids): len(ids) for ids in failed if ids}
    latest = Request.objects.filter(pk__in=counts).select_related("session").order_by("-pk")
    return [Failing(request, counts[request.pk]) for request in latest if not _is_past(request)]


def latest_by_agent(user: User) -> dict[str, Request]:
    """Each agent's latest request to end in a main conversation."""
    main = _ended().filter(session=OuterRef("pk"), branch__aside=False).order_by("-pk")
    sessions = permissions.real_sessions(user).annotate(last=Subquery(main.values("pk")[:1]))
    latest = [pk for _, pk in sessions.values_list("agent").annotate(Max("last")) if pk]
    requests = Request.objects.filter(pk__in=latest).select_related("session").order_by("-pk")
    return {request.session.agent: request for request in requests}


def _ended() -> QuerySet[Request]:
    """The clients' own requests that the provider answered or failed."""
    sent = Request.objects.filter(imported=False).exclude(purpose__in=Request.OUTSIDE_HISTORY)
    return sent.exclude(status__in=(Request.PENDING, Request.CLIENT_LEFT))


def _unanswered(branch: Branch, since: datetime) -> list[int]:
    """The ids of a branch's failed requests since its session was last answered."""
    answered = _ended().filter(session=branch.session_id, status=200)
    if not branch.aside:  # an answer to a title request or a sub-agent may be another model's
        answered = answered.filter(branch__aside=False)
    last = answered.aggregate(last=Max("pk", default=0))["last"]
    return list(_ended().filter(branch=branch, pk__gt=last, at__gt=since).values_list("pk", flat=True))


def _is_past(request: Request) -> bool:
    return _is_being_remedied(request) or _was_given_up(request)


def _is_being_remedied(request: Request) -> bool:
    """After some refusals foldctl tries again by itself, and the agent has seen no error."""
    later = Request.objects.filter(branch=request.branch_id, pk__gt=request.pk)
    return request.status in BAD_REQUEST and later.filter(status=Request.PENDING).exists()


def _was_given_up(request: Request) -> bool:
    """Whether the session has gone quiet, and the same agent and model have worked since in another."""
    if timezone.now() - request.at < GIVEN_UP:
        return False
    session = request.session
    others = Session.objects.filter(owner_id=session.owner_id, agent=session.agent, active_at__gt=request.at)
    later = _ended().filter(session__in=others.exclude(pk=session.pk), pk__gt=request.pk)
    return later.filter(model=request.model, status=200).exists()
