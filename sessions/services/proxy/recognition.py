"""Which session a request belongs to. Only an id, or the whole of a session's latest exchange, says so.

A call id, a reply or an opening can be the same in two conversations. They serve only to find candidates.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from django.db import IntegrityError
from django.db.models import QuerySet
from more_itertools import unique_everseen
from msgspec import Struct

from sessions.engine.history import compactions, matches, messages, placement
from sessions.engine.history.messages import PROVIDERS_SUMMARY, label
from sessions.errors import NotFound
from sessions.models import Branch, Message, Request, Session
from sessions.services import database
from sessions.services.archive import scope, store
from sessions.services.archive.state import SessionState, short_hash
from sessions.services.proxy import forks
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.forks import Inheritance

CANDIDATES = 8
THREADS_REMEMBERED = 10_000

_by_thread: dict[tuple[int, str], int] = {}


class Continued(Struct, frozen=True):
    """A session that a request with no id could be the next step of."""

    session_id: int
    rank: tuple[bool, int, bool, int]
    hidden_rounds: bool


def find(arrival: Arrival) -> int | None:
    if arrival.session_key:
        return _within_launch(arrival) if arrival.launch else _by_id(arrival)
    if arrival.envelope.server_held:
        return _by_held_history(arrival)
    best = _best_continued(arrival)
    return best[0].session_id if best and not _in_doubt(best) else None


def find_source(arrival: Arrival) -> int | None:
    """The session whose history this request begins with for longest."""
    lengths = {}
    for session_id in [] if arrival.envelope.server_held else _candidates(arrival, earlier=True):
        with suppress(NotFound), store.reading(session_id) as state:
            branch, length = placement.longest_prefix(scope.tree(state), arrival)
            if branch:
                lengths[session_id] = length
        if lengths.get(session_id, 0) >= arrival.reply.stop:
            break
    return max(lengths, key=lengths.__getitem__, default=None)


def inherited(arrival: Arrival) -> Inheritance | None:
    """What a new session may start with."""
    source = find_source(arrival)
    rivals = not arrival.thread and _in_doubt(_best_continued(arrival))
    with suppress(NotFound):
        return forks.take(source, arrival, rounds=not rivals) if source else None
    return None


def create(arrival: Arrival) -> int:
    at = datetime.fromtimestamp(arrival.now, UTC)
    named = {"owner_id": arrival.caller.user_id, "key": arrival.session_key}
    try:
        with database.writing():
            return Session.objects.create(**named, agent=arrival.agent, created_at=at, active_at=at).pk
    except IntegrityError:  # a title request races the first real one
        return Session.objects.get(**named).pk


def forget(arrival: Arrival) -> None:
    """For when the session that `find` gave has been deleted."""
    _by_thread.pop((arrival.caller.user_id, arrival.thread), None)


def _by_id(arrival: Arrival) -> int | None:
    owner = arrival.caller.user_id
    thread = arrival.thread
    if session_id := _by_thread.get((owner, thread)):
        return session_id
    threads = [name for name in (thread, arrival.parent) if name]
    session_id = (
        Branch.objects.filter(thread__in=threads, session__owner_id=owner).values_list("session_id", flat=True).last()
        or _own(arrival).filter(key=arrival.session_key).values_list("pk", flat=True).first()
    )
    if session_id:
        if len(_by_thread) >= THREADS_REMEMBERED:
            _by_thread.clear()
        _by_thread[owner, thread] = session_id
    return session_id


def _within_launch(arrival: Arrival) -> int | None:
    """A launch's token may be seen by others. To it, the id of a session that it cannot open names a new one."""
    session_id = _by_id(arrival)
    if session_id is None:
        return None
    with store.reading(session_id) as state:
        if _is_open_to(arrival, state):
            return session_id
    arrival.set_apart()
    return _within_launch(arrival)


def _is_open_to(arrival: Arrival, state: SessionState) -> bool:
    """Whether the session is this launch's, or the request resumes it with replies that no stranger could know."""
    branches = state.branches.values()
    if not branches or any(branch.route.launch == arrival.launch for branch in branches):
        return True
    presented = set(arrival.keys)
    for branch in (each for each in branches if each.thread == arrival.thread and each.kind != Branch.Kind.SIDE):
        replies = [message for message in branch.history if message.role == "assistant" or message.made_on]
        known = [message for message in replies or branch.history if message.key in presented]
        if (known and known == (replies or branch.history)) or any(map(_is_unguessable, known)):
            return True
    return compactions.summarized(scope.tree(state), arrival) is not None


def _is_unguessable(reply: messages.Message) -> bool:
    return reply.issued or any(part.kind == "thinking" or part.standing == PROVIDERS_SUMMARY for part in reply.parts)


def _by_held_history(arrival: Arrival) -> int | None:
    """The one session whose latest response, or failing that whose latest request, this request follows."""
    if not (follows := label(arrival.envelope.follows)):
        found = _by_history_hash(arrival)[:2] if arrival.reply else []
        return found[0] if len(found) == 1 else None
    named = Request.objects.filter(response_id=follows, session__owner_id=arrival.caller.user_id)
    for request in named.exclude(response_id="").order_by("-pk")[:1]:
        if not Request.objects.filter(session_id=request.session_id, pk__gt=request.pk, status=200).exists():
            return request.session_id
    return None


def _best_continued(arrival: Arrival) -> list[Continued]:
    """Those that the request continues equally well, latest first."""
    found = list(_continued(arrival, _by_history_hash(arrival)))
    if not any(each.rank[0] for each in found):
        found = list(_continued(arrival, list(_candidates(arrival))))
    best = max((each.rank for each in found), default=None)
    return [each for each in found if each.rank == best]


def _continued(arrival: Arrival, session_ids: list[int]) -> Iterator[Continued]:
    for session_id in session_ids:
        with suppress(NotFound), store.reading(session_id) as state:
            if match := matches.without_id(scope.tree(state), arrival):
                branch = match.branch
                rank = match.whole, match.identical, branch.route.head == arrival.head, -len(match.edits)
                yield Continued(session_id, rank, bool(branch.ledger.rounds))


def _in_doubt(equals: list[Continued]) -> bool:
    """Several sessions will do equally only if they hold nothing that the request does not present."""
    return len(equals) > 1 and any(each.hidden_rounds or not each.rank[0] for each in equals)


def _by_history_hash(arrival: Arrival) -> list[int]:
    """Sessions whose latest request was this one, or this one up to its last reply."""
    hashes = {arrival.history_hash, arrival.previous_history_hash}
    sessions = _own(arrival).filter(pk__in=Branch.objects.filter(history_hash__in=hashes).values("session_id"))
    if not arrival.reply:
        return _latest(sessions.filter(calls=0))
    found = _latest(sessions)
    return found if len(found) < CANDIDATES else _latest(_with_reply(sessions, arrival, arrival.reply[-1]))


def _candidates(arrival: Arrival, earlier: bool = False) -> Iterator[int]:
    """Sessions that hold a reply like the request's last. A fork may have left from any earlier one."""
    replies = [n for n, identity in enumerate(arrival.identities) if identity.role == "assistant"]
    steps_back = [2**power for power in range(len(replies).bit_length())] if earlier else [1] * bool(replies)
    places = [replies[-back] for back in steps_back] + replies[: int(earlier)]
    alike = (pk for place in unique_everseen(places) for pk in _latest(_with_reply(_own(arrival), arrival, place)))
    yield from unique_everseen([*_by_history_hash(arrival), *alike] if replies else _by_history_hash(arrival))


def _with_reply(sessions: QuerySet[Session], arrival: Arrival, place: int) -> QuerySet[Session]:
    alike = Message.objects.filter(reply_hash=short_hash(arrival.identities[place].match_key))
    return sessions.filter(pk__in=alike.values("session_id"))


def _own(arrival: Arrival) -> QuerySet[Session]:
    return Session.objects.filter(owner_id=arrival.caller.user_id)


def _latest(sessions: QuerySet[Session]) -> list[int]:
    return list(sessions.order_by("-active_at").values_list("pk", flat=True)[:CANDIDATES])
