"""Which session a request belongs to: by the client's own id, or else by a reply that it carries."""

from datetime import UTC, datetime

from django.db import IntegrityError

from sessions.engine.align import is_distinct
from sessions.engine.messages import label
from sessions.models import Branch, Message, Request, Session
from sessions.services.archive import rows, store
from sessions.services.archive.state import clue
from sessions.services.live import placing
from sessions.services.live.arrivals import Arrival

CANDIDATES = 8
THREADS_REMEMBERED = 10_000
_by_thread: dict[tuple[int, str], int] = {}


def find(arrival: Arrival) -> int | None:
    return _by_id(arrival) or _by_reply(arrival) or _by_failed_opening(arrival)


def find_or_create(arrival: Arrival) -> int:
    if session_id := find(arrival):
        return session_id
    at = datetime.fromtimestamp(arrival.now, UTC)
    try:
        with rows.writing():
            owner, key = arrival.caller.user_id, _key(arrival)
            return Session.objects.create(owner_id=owner, key=key, agent=arrival.agent, created_at=at, active_at=at).pk
    except IntegrityError:  # a title request races the first real one
        return Session.objects.get(owner_id=owner, key=key).pk


def forget(arrival: Arrival) -> None:
    """For when the session that `find` gave has been deleted."""
    _by_thread.pop((arrival.caller.user_id, arrival.thread), None)


def _key(arrival: Arrival) -> str:
    """Requests that carry neither history nor an id cannot be told apart, so each agent's share one session."""
    return arrival.session_key or (f"server-held:{arrival.agent}" if arrival.envelope.server_held else "")


def _by_id(arrival: Arrival) -> int | None:
    owner, thread = arrival.caller.user_id, arrival.thread
    if not _key(arrival):
        return None
    if session_id := _by_thread.get((owner, thread)):
        return session_id
    threads = [name for name in (thread, label(arrival.client.parent)) if name]
    session_id = (
        Branch.objects.filter(thread__in=threads, session__owner_id=owner).values_list("session_id", flat=True).last()
        or Session.objects.filter(owner_id=owner, key=_key(arrival)).values_list("pk", flat=True).first()
    )
    if session_id and thread:
        if len(_by_thread) >= THREADS_REMEMBERED:
            _by_thread.clear()
        _by_thread[owner, thread] = session_id
    return session_id


def _by_reply(arrival: Arrival) -> int | None:
    """Identical openings are common, so two histories are one only if they share a reply that a provider made."""
    replies = [identity for identity in arrival.identities if identity.role == "assistant"]
    for wanted in filter(None, (replies[-1:], [*replies[:2], *replies[-8:-1]])):
        stored = Message.objects.filter(clue__in=[clue(reply.mark) for reply in wanted])
        sessions = Session.objects.filter(owner_id=arrival.caller.user_id, pk__in=stored.values("session_id"))
        found = sessions.order_by("-active_at").values_list("pk", flat=True)[:CANDIDATES]
        score, session_id = max(((_kinship(pk, arrival), pk) for pk in found), default=(0, 0))
        if score:
            return session_id
    return None


def _kinship(session_id: int, arrival: Arrival) -> int:
    with store.reading(session_id) as state:
        if not (match := placing.best_match(state, arrival)):
            return 0
        same_start, related = True, False
        for message, key in zip(match.alignment, arrival.keys, strict=True):
            same_start = same_start and message is not None and message.key == key
            if message and (message.made_on or message.issued):
                related = (same_start and message.role == "assistant") or is_distinct(message)
                if related:
                    break
        return 2 * match.paired + match.extends if related else 0


def _by_failed_opening(arrival: Arrival) -> int | None:
    """A client with no id, trying its first request again."""
    if _key(arrival):
        return None
    failed = Session.objects.filter(owner_id=arrival.caller.user_id, key="", live=True, calls=0)
    failed = failed.exclude(requests__status=Request.PENDING).order_by("-active_at")
    for session_id in failed.values_list("pk", flat=True)[:CANDIDATES]:
        with store.reading(session_id) as state:
            if state.branches and state.branch().keys == arrival.keys[: state.branch().length]:
                return session_id
    return None
