"""Writing a session in many short transactions, out of sight until one last transaction publishes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db import IntegrityError
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from sessions import models
from sessions.errors import Stale
from sessions.models import Session
from sessions.models.archive import new_epoch
from sessions.services import database
from sessions.services.archive import disk, store

LEASE = timedelta(minutes=10)  # longer than verifying the largest session takes
ATTEMPTS = 3  # each but the last ends only if a deletion, a purge or another import comes between
# These run for each of thousands of small logs, where the ORM would take longer than the database.
PUBLISH = (
    "UPDATE agent_sessions_session SET owner_id = staged_for_id, staged_for_id = NULL, staged_until = NULL"
    " WHERE id = %s AND staged_until IS NOT NULL RETURNING id"
)
ANY_STAGED = "SELECT 1 FROM agent_sessions_session WHERE owner_id IS NULL LIMIT 1"
# All that an import writes. Each table comes before those that it refers to.
TABLES: tuple[Any, ...] = (
    models.Release, models.Fold, models.Summary, models.TierIndex, models.Revision, models.Request, models.Event,
    models.DamagedLine, models.Branch, models.Entry, models.Message,
)  # fmt: skip
T = TypeVar("T")


class Overtaken(Stale):
    """The import should start again."""

    def __init__(self) -> None:
        super().__init__("The archive kept changing while the session was imported. Import it again in a moment.")


class Stage:
    def __init__(self, owner_id: int, values: dict[str, Any]) -> None:
        self.owner_id = owner_id
        with database.writing():
            self.id = database.insert(Session, staged_for_id=owner_id, staged_until=timezone.now() + LEASE, **values)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with database.writing():
            self.renew()
            yield

    def renew(self) -> None:
        """Call this or `publish` in each transaction that writes to the session."""
        if not self.held().update(staged_until=timezone.now() + LEASE):
            raise Overtaken

    def publish(self) -> None:
        try:
            published = database.fetch(PUBLISH, [self.id])
        except IntegrityError:  # another session has taken its key meanwhile
            raise Overtaken from None
        if not published:
            raise Overtaken

    def replace(self, session: Session, values: dict[str, Any]) -> None:
        """In place of `publish`, give these rows and values to a session, which keeps its number and its shares."""
        same = Session.objects.filter(pk=session.pk, version=session.version)
        if not same.update(version=F("version") + 1, epoch=new_epoch(), **values):
            raise Overtaken
        replaced = Session.with_staged.create(staged_for_id=self.owner_id)
        for table in TABLES:
            table.objects.filter(session=session.pk).update(session=replaced.pk)
            table.objects.filter(session=self.id).update(session=session.pk)

    def held(self) -> QuerySet[Session]:
        return Session.with_staged.filter(pk=self.id, staged_until__isnull=False)


def retried(attempt: Callable[[], T]) -> T:
    for _ in range(ATTEMPTS - 1):
        with suppress(Overtaken):
            return attempt()
    return attempt()


@contextmanager
def staged(owner_id: int, **values: Any) -> Iterator[Stage]:
    """A new session with these values. Unless it has been published by the end, nothing of it is left."""
    stage = Stage(owner_id, values)
    try:
        yield stage
    except BaseException as error:
        was_held = stage.held().exists()
        _discard(_staged().filter(pk=stage.id))
        if was_held or not isinstance(error, Exception):
            raise
        raise Overtaken from None  # whatever went wrong, the cause is that its rows were taken away
    if database.fetch(ANY_STAGED):
        discard_copies(owner_id, values["key"], values["created_at"])


def discard_copies(owner_id: int, key: str, created_at: datetime) -> None:
    """All that is staged of one session, with the owner's rows that have been replaced or deleted.

    An import of that session that is still at work starts again.
    """
    _discard(_staged().filter(Q(key=key, created_at=created_at) | Q(staged_until=None), staged_for=owner_id))


def discard_all(owner_id: int) -> None:
    """Discard a user's staged sessions, which may hold a purged secret. An import at work starts again."""
    _discard(_staged().filter(staged_for=owner_id))


def sweep() -> bool:
    """Remove the rows of deleted sessions, and what killed imports have left. Returns whether there was any."""
    return _discard(_staged().exclude(staged_until__gt=timezone.now()))


def _staged() -> QuerySet[Session]:
    return Session.with_staged.filter(owner=None)


def _discard(sessions: QuerySet[Session]) -> bool:
    found = [(session.pk, session.user_id) for session in sessions]
    for session_id, _ in found:
        session = _staged().filter(pk=session_id)
        with database.writing():
            if not session.update(staged_until=None):  # it has been published meanwhile
                continue
        for table in TABLES:
            at_once = 1 if table is models.TierIndex else database.ROWS_AT_ONCE  # a tier lists many messages
            database.delete(table.objects.filter(session=session_id), at_once)
        store.forget(session_id)
    for owner_id in {owner_id for _, owner_id in found}:
        disk.remove_unused(owner_id)
    # Last, so that `sweep` finishes the work of a process that was killed.
    for session_id, _ in found:
        with database.writing():
            _staged().filter(pk=session_id, staged_until=None).delete()
    return bool(found)
