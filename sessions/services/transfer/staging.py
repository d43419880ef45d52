"""Writing a session in many short transactions, out of sight until one last transaction publishes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from django.db.models import F, QuerySet
from django.utils import timezone

from sessions import models
from sessions.errors import Stale
from sessions.models import Session
from sessions.models.archive import new_epoch
from sessions.services import database
from sessions.services.archive import disk, store

LEASE = timedelta(minutes=10)  # longer than verifying the largest session takes
ATTEMPTS = 3  # each but the last ends only if a deletion, a purge or another import comes between
BYTES_AT_ONCE = database.BYTES_AT_ONCE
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
            self.id = Session.with_staged.create(
                staged_for_id=owner_id, staged_until=timezone.now() + LEASE, **values
            ).pk

    @contextmanager
    def writing(self) -> Iterator[None]:
        with database.writing():
            self.renew()
            yield

    def renew(self) -> None:
        """Call it in each transaction that writes to the session."""
        if not self.held().update(staged_until=timezone.now() + LEASE):
            raise Overtaken

    def publish(self) -> None:
        """Call it in the last transaction."""
        key = Session.with_staged.values_list("key", flat=True).get(pk=self.id)
        if key and Session.objects.filter(owner_id=self.owner_id, key=key).exists():
            raise Overtaken
        self.held().update(owner_id=self.owner_id, staged_for=None, staged_until=None)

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
    own = _staged().filter(staged_for=owner_id)
    try:
        yield stage
    except Exception:
        if not stage.held().exists():  # whatever went wrong, the cause is that its rows were taken away
            raise Overtaken from None
        raise
    finally:
        _discard(own.filter(pk=stage.id))
    # What it has replaced, and what an import of the same session left when it was killed.
    _discard(own.filter(staged_until=None) | own.filter(key=values["key"], created_at=values["created_at"]))


def discard_all(owner_id: int) -> None:
    """For a purge or a deletion, whose text a staged session may hold. An import that is still at work starts again."""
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
