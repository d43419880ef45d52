"""Whether providers are answering: the sessions whose requests fail, and how each agent's latest request ended."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone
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
    failed = _ended().filter(branch__in=active, at__gt=since).exclude(status=200)
    # An answer to a title request or a sub-agent says nothing of the main conversation, which may use another model.
    answered = _ended().filter(
        Q(branch__aside=False) | Q(branch__aside=OuterRef("branch__aside")),
        session=OuterRef("session"),
        pk__gt=OuterRef("pk"),
        status=200,
    )
    # After such a refusal foldctl may be trying again itself, and the agent has seen no error yet.
    under_way = Request.objects.filter(branch=OuterRef("branch"), pk__gt=OuterRef("pk"), status=Request.PENDING)
    standing = failed.exclude(Exists(answered)).exclude(Exists(under_way), status__in=BAD_REQUEST)
    counts = dict(standing.values("session").annotate(last=Max("pk"), count=Count("pk")).values_list("last", "count"))
    latest = Request.objects.filter(pk__in=counts).select_related("session").order_by("-pk")
    return [Failing(request, counts[request.pk]) for request in latest if not _left_behind(request)]


def latest_by_agent(user: User) -> dict[str, Request | None]:
    """Each agent's latest request to end in a main conversation, or None while none has."""
    main = _ended().filter(session=OuterRef("pk"), branch__aside=False).order_by("-pk")
    sessions = permissions.real_sessions(user).annotate(last=Subquery(main.values("pk")[:1]))
    latest = dict(sessions.values_list("agent").annotate(Max("last")))
    requests = Request.objects.in_bulk(filter(None, latest.values()))
    return {agent: requests.get(pk) for agent, pk in latest.items()}


def _ended() -> QuerySet[Request]:
    """The clients' own requests that the provider answered or failed."""
    sent = Request.objects.filter(imported=False).exclude(purpose=Request.Purpose.SUMMARY)
    return sent.exclude(status__in=(Request.PENDING, Request.CLIENT_LEFT))


def _left_behind(request: Request) -> bool:
    """Whether its owner has given the session up, and the same agent and model have worked since in another."""
    if timezone.now() - request.at < GIVEN_UP:
        return False
    session = request.session
    others = Session.objects.filter(owner_id=session.owner_id, agent=session.agent, active_at__gt=request.at)
    later = _ended().filter(session__in=others.exclude(pk=session.pk), pk__gt=request.pk)
    return later.filter(model=request.model, status=200).exists()
