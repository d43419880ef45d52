"""The room that the archive takes, and making sure that what was removed is gone from the disk."""

import shutil
import time
from collections.abc import Iterable
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.db import OperationalError, connection
from django.db.models import Count, Exists, OuterRef, Sum
from msgspec import Struct

from sessions.models import Branch, Content, Message, Request, Session
from sessions.services import database
from sessions.services.archive import fold_files, word_index

LARGEST = 10
QUICK_REBUILD = 256 * 2**20  # bytes; a few seconds
READER_WAIT = 3  # seconds; a reader that stays longer is a backup or a download
CHECKPOINT_WAIT = 0.05  # seconds; writers wait while a checkpoint waits for a reader
SAMPLED_TEXT = """
    SELECT attrelid::regclass::text, quote_ident(attname), format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid IN (SELECT to_regclass(name) FROM unnest(%s::text[]) name) AND attstattarget IS DISTINCT FROM 0
    AND (atttypid = ANY('{text,bytea,jsonb}'::regtype[]) AND attname <> 'digest' OR attname IN ('title', 'project'))
"""


class SessionSize(Struct):
    session: Session
    messages: int
    size: int  # of its messages as they were sent


class Use(Struct):
    """The size of one user's archive. Sizes are in bytes."""

    sessions: int
    messages: int
    unique: int  # every distinct message and head, as sent
    largest: list[SessionSize]


class Disk(Struct):
    """The bytes that the whole server takes on disk."""

    database: int
    files: int
    free: int | None  # unknown for a database on another machine


def use_of(user: User) -> Use:
    own = Message.objects.filter(session__owner=user).values_list("session_id")
    sizes = sorted(own.annotate(count=Count("pk"), size=Sum("content__size")), key=lambda row: -row[2])
    sessions = Session.objects.in_bulk([row[0] for row in sizes[:LARGEST]])
    unique = Content.objects.filter(owner=user).aggregate(size=Sum("size"))["size"] or 0
    largest = [SessionSize(sessions[pk], count, size) for pk, count, size in sizes if pk in sessions]
    return Use(user.agent_sessions.count(), sum(row[1] for row in sizes), unique, largest)


def disk() -> Disk:
    home = settings.FOLDCTL_HOME
    files = _size(fold_files.folder().rglob("*"))
    if database.SQLITE:
        return Disk(_size(home.glob("foldctl.sqlite3*")), files, shutil.disk_usage(home).free)
    (size,) = database.fetch("SELECT pg_database_size(current_database())") or (0,)
    return Disk(size, files, None)


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def remove_unused(owner_id: int) -> None:
    """Delete a user's content that no message, branch or request refers to any more."""
    unused = Content.objects.filter(owner_id=owner_id).only("pk")
    for model, column in ((Message, "content"), (Branch, "head"), (Request, "head")):
        unused = unused.filter(~Exists(model.objects.filter(**{column: OuterRef("pk")})))
    for batch in database.batches(list(unused.values_list("pk", "size")), itemgetter(1)):
        some = unused.filter(pk__in=[pk for pk, _ in batch])
        with database.writing():
            # Another session may be taking up the same content just now. Once it is locked, a second look shows that.
            list(some.select_for_update().values_list("pk"))
            some.delete()


def files_of(session_id: int) -> list[Path]:
    files = fold_files.paths(session_id)
    return [path for path in (Path(files.archive), *Path(str(files.tiers)).glob("*")) if path.is_file()]


def remove_files(session_id: int) -> None:
    files = fold_files.paths(session_id)
    Path(files.archive).unlink(missing_ok=True)
    if Path(str(files.tiers)).exists():
        shutil.rmtree(str(files.tiers))


def scour(whatever_size: bool = False) -> bool:
    """Clear SQLite's files of what was removed. Returns False if some of it may be left.

    SQLite zeroes a deleted row, but not the stale copies that moving it between pages left. A rebuild clears those.
    PostgreSQL's would stop readers too, so that is left to the operator.
    """
    if database.SQLITE and (whatever_size or disk().database <= QUICK_REBUILD):
        try:
            return rebuild()
        except OperationalError:  # a rebuild needs room for a second copy
            empty_log()
            return False
    return empty_log()


def stop_sampling() -> None:
    """PostgreSQL's planner keeps samples of each column's values, which would outlast a purge or a deletion."""
    if database.SQLITE:
        return
    with connection.cursor() as cursor:
        cursor.execute(SAMPLED_TEXT, [database.tables()])
        for table, column, kind in cursor.fetchall():
            # Giving a column the type that it has rewrites nothing, and drops the samples taken so far.
            cursor.execute(f"ALTER TABLE {table} ALTER {column} TYPE {kind}, ALTER {column} SET STATISTICS 0")


def empty_log() -> bool:
    """Clear SQLite's log of old pages. Returns False if a reader still needs them."""
    if not database.SQLITE:
        return True
    deadline = time.monotonic() + READER_WAIT
    database.fetch("PRAGMA wal_checkpoint(PASSIVE)")  # most of the work, for which no writer waits
    while not _truncate_log():
        if time.monotonic() > deadline:
            return False
        time.sleep(2 * CHECKPOINT_WAIT)
    return True


def _truncate_log() -> bool:
    with ExitStack() as turn, database.sqlite_waiting(CHECKPOINT_WAIT):
        return database.take_turn(turn) and database.fetch("PRAGMA wal_checkpoint(TRUNCATE)") == (0, 0, 0)


def rebuild() -> bool:
    """Write the database anew, which gives free space back and leaves no stale copy of a row.

    It is one long write, so requests go on unrecorded meanwhile. Returns False if a reader kept it from finishing.
    """
    if not database.SQLITE:
        return all(map(_rebuild_table, connection.introspection.django_table_names(only_existing=True)))
    with database.writing(long=True):  # SQLite's own wait would never end behind a run of short transactions
        word_index.drop_deleted()
    database.fetch("VACUUM")
    return empty_log()


def _rebuild_table(table: str) -> bool:
    """While PostgreSQL's vacuum waits for a reader, everyone else waits behind it."""
    database.fetch(f"SET lock_timeout = '{READER_WAIT}s'")
    try:
        database.fetch(f"VACUUM FULL {connection.ops.quote_name(table)}")
    except OperationalError as error:
        if database.is_timeout(error):
            return False
        raise
    finally:
        database.fetch("RESET lock_timeout")
    return True
