"""Write transactions, and statements that run on the database driver itself.

The latter are for the request path and bulk import, where the ORM would cost more than the database: with it, the
gateway takes 5 ms of CPU time for a short request instead of 3. Elsewhere, use the ORM.

Writers are of two kinds. Short ones queue, and on a busy machine the queue is only slow, so a request waits in it. A
long one, such as a vacuum or another program, locks the database from outside the queue, and a request goes on
without it.
"""

import os
import selectors
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

from django.apps import apps
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, Error, OperationalError, connection, connections, models, transaction
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from filelock import FileLock, Timeout
from more_itertools import constrained_batches, sliced

SQLITE = connection.vendor == "sqlite"
ROWS_AT_ONCE = 500  # for one transaction of a long job: some hundredths of a second
BYTES_AT_ONCE = 2**22  # they take about as long to write
# All in seconds.
REQUEST_WAIT = 0.5  # for a long writer; enough for a stray statement, or the vacuum of a small database
OTHER_WAIT = 120  # for a long writer, when no agent is waiting; enough for the vacuum of several gigabytes
QUEUE_WAIT = 4  # short transactions take this long only if a process was suspended in the middle of one
RETRY = 0.02  # between two looks at a database that a long writer has locked
POLL = 0.001  # between two looks at a lock file, which cannot wake whoever waits for it
LOCK_NOT_AVAILABLE = "55P03"  # PostgreSQL's code for a wait that has timed out
T = TypeVar("T")

# The queue on SQLite, among threads and then among processes. Whoever is next holds `next` while waiting for `turn`,
# so a job that has just had its turn cannot take another first.
_next = threading.Lock()
_turn = threading.Lock()


@cache
def _lock_file(name: str, process: int) -> FileLock:
    """Returns this process's handle on a lock file. A forked process may not use its parent's."""
    return FileLock(settings.FOLDCTL_HOME / name, mode=0o600)


def _next_process() -> FileLock:
    return _lock_file("write-next.lock", os.getpid())


def _process_turn() -> FileLock:
    return _lock_file("write.lock", os.getpid())


class Busy(OperationalError):
    def __init__(self) -> None:
        super().__init__("Another writer is holding the database.")


class Writer(threading.local):
    prompt = False  # an agent is waiting for this thread
    gave_up = False  # and has waited once already
    rests_until = 0.0
    limited: object = None  # the connection to PostgreSQL, if it waits for locks only as long as a request does


_writer = Writer()


class DriverStatement(NamedTuple):
    sql: str
    defaults: list[Any]  # the fields whose values follow those given
    times: list[int]  # places among the parameters
    documents: list[int]


@contextmanager
def promptly() -> Iterator[None]:
    """For work that an agent waits for. A long writer makes it fail soon, as if the database were away."""
    _writer.prompt = True
    try:
        with suppress(Error):  # the work will meet the same error, and knows what to do
            _limit_lock_waits()
        yield
    finally:
        _writer.prompt = False
        _writer.gave_up = False


@contextmanager
def writing(held: "threading.RLock | None" = None, long: bool = False) -> Iterator[None]:
    """One transaction. On SQLite every other writer waits, so keep it short; a run of them lets others in between.

    `held` is a lock of the caller's, which is let go while a long writer is waited for. Say `long` if the work takes
    seconds and cannot be split.
    """
    if connection.in_atomic_block:
        with transaction.atomic():
            yield
    elif _writer.gave_up:
        raise Busy
    else:
        with _on_sqlite(held, long) if SQLITE else _on_postgresql():
            yield


def batches(items: Iterable[T], size: Callable[[T], int]) -> Iterator[tuple[T, ...]]:
    """Returns the items in batches that each suit one short transaction. `size` gives an item's bytes."""
    return constrained_batches(items, BYTES_AT_ONCE, ROWS_AT_ONCE, size, strict=False)


def delete(rows: "models.QuerySet[Any]", at_once: int = ROWS_AT_ONCE) -> None:
    """Delete the rows, in a run of short transactions."""
    for some in sliced(list(rows.values_list("pk", flat=True)), at_once):
        with writing():
            rows.model.objects.filter(pk__in=some).only("pk").delete()


@contextmanager
def _on_sqlite(held: "threading.RLock | None", long: bool) -> Iterator[None]:
    if not _writer.prompt and (rest := _writer.rests_until - time.monotonic()) > 0:
        _sleep(rest, held)
    patience = REQUEST_WAIT if _writer.prompt else OTHER_WAIT
    with ExitStack() as turn, ExitStack() as begun:
        while True:
            if not take_turn(turn):
                patience -= QUEUE_WAIT
            elif _begin(begun):
                break
            turn.close()
            patience -= RETRY
            if patience < 0:
                _writer.gave_up = _writer.prompt
                raise Busy
            _sleep(RETRY, held)
        if long:
            turn.close()
        else:
            turn.callback(_make_way, time.monotonic())
        yield


def take_turn(turn: ExitStack) -> bool:
    """Join SQLite's queue. Returns False if it has stalled. Closing `turn` gives up whatever was taken."""
    deadline = time.monotonic() + QUEUE_WAIT

    def left() -> float:
        return max(0, deadline - time.monotonic())

    if not _next.acquire(timeout=left()):
        return False
    try:
        if not _turn.acquire(timeout=left()):
            return False
        turn.callback(_turn.release)
    finally:
        _next.release()
    try:
        with _next_process().acquire(left(), POLL):
            turn.enter_context(_process_turn().acquire(left(), POLL))
    except Timeout:
        return False
    return True


def _begin(begun: ExitStack) -> bool:
    """Returns False if a long writer has the database. SQLite must not wait for it, or the queue would wait too."""
    try:
        with sqlite_waiting(0):
            begun.enter_context(transaction.atomic())
    except OperationalError as error:
        if is_timeout(error):
            return False
        raise
    return True


@contextmanager
def sqlite_waiting(seconds: float) -> Iterator[None]:
    """Set how long SQLite itself waits for a lock, until the block ends."""
    fetch(f"PRAGMA busy_timeout={round(seconds * 1000)}")
    try:
        yield
    finally:
        fetch(f"PRAGMA busy_timeout={connection.settings_dict['OPTIONS']['timeout'] * 1000}")


def _make_way(began: float) -> None:
    """A job that has kept others waiting leaves them as much time as it took, so that all of them get through."""
    if not _writer.prompt and (_next.locked() or _is_taken(_next_process())):
        now = time.monotonic()
        _writer.rests_until = now + min(now - began, REQUEST_WAIT)


def _is_taken(lock: FileLock) -> bool:
    with suppress(Timeout), lock.acquire(0):
        return False
    return True


def _sleep(seconds: float, held: "threading.RLock | None") -> None:
    with ExitStack() as afterwards:
        if held:
            held.release()
            afterwards.callback(held.acquire)
        time.sleep(seconds)


@contextmanager
def _on_postgresql() -> Iterator[None]:
    """A transaction on PostgreSQL, where a long writer locks tables and a short one only rows."""
    _drop_if_closed()
    _limit_lock_waits()
    try:
        with transaction.atomic():
            if _writer.prompt:
                fetch(f"LOCK {', '.join(tables())} IN ROW EXCLUSIVE MODE; SET LOCAL lock_timeout = '{QUEUE_WAIT}s'")
            yield
    except OperationalError as error:
        _writer.gave_up = _writer.prompt and is_timeout(error)
        raise


@receiver(connection_created)
def _limit_lock_waits(**_: object) -> None:
    """PostgreSQL's readers wait for a vacuum too. The setting stays, so a gateway's thread makes it only once."""
    if SQLITE or not (driver := connection.connection) or _writer.prompt == (_writer.limited is driver):
        return
    fetch(f"SET lock_timeout = '{REQUEST_WAIT}s'" if _writer.prompt else "RESET lock_timeout")
    _writer.limited = driver if _writer.prompt else None


@cache
def tables() -> list[str]:
    return [model._meta.db_table for model in apps.get_app_config("agent_sessions").get_models()]


def is_timeout(error: OperationalError) -> bool:
    """Whether the database gave up waiting for a lock."""
    if SQLITE:
        return getattr(error.__cause__, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    return getattr(error.__cause__, "sqlstate", "") == LOCK_NOT_AVAILABLE


def reconnect() -> None:
    """Close this thread's connection if it is dead, as after the database server restarted."""
    if not connection.in_atomic_block and connection.connection and not connection.is_usable():
        connection.close()


def _drop_if_closed() -> None:
    """An idle connection has something to read only if its server has closed it. Looking costs no round trip."""
    idle = connection.connection
    if idle and not connection.in_atomic_block and (idle.closed or is_readable(idle.fileno())):
        connection.close()


def is_readable(socket: int) -> bool:
    """Windows has no `poll`, and elsewhere `select` fails once a process has 1,024 files open."""
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as watch:
        watch.register(socket, selectors.EVENT_READ)
        return bool(watch.select(0))


def fetch(sql: str, parameters: Sequence[Any] = ()) -> tuple[Any, ...] | None:
    """Run a statement, and return its first row if it has one."""
    return _run(_statement(sql), [list(parameters)])[1]


def insert(model: type[models.Model], on_conflict: str = "", /, **values: Any) -> int:
    """The new row's id. Fields are named by their columns, and those left out take their defaults."""
    returning = bool(on_conflict) or not SQLITE  # for RETURNING, SQLite makes a temporary table
    statement = _insert(model, tuple(values), on_conflict + " RETURNING id" * returning)
    cursor, row = _run(statement, [list(values.values())])
    if not returning:
        return int(cursor.lastrowid)
    return int(row[0]) if row else 0


def insert_many(model: type[models.Model], rows: Sequence[dict[str, Any]], on_conflict: str = "") -> None:
    """As `insert`, for rows that all name the same columns in the same order, and without their ids."""
    if rows:
        _run(_insert(model, tuple(rows[0]), on_conflict), [list(row.values()) for row in rows])


def update(model: type[models.Model], pk: int, add: dict[str, float] | None = None, /, **values: Any) -> None:
    """Set `values` and increase the columns in `add`."""
    _run(_update(model, tuple(values), tuple(add or ())), [[*values.values(), *(add or {}).values(), pk]])


def _run(statement: DriverStatement, rows: list[list[Any]]) -> tuple[Any, tuple[Any, ...] | None]:
    """On the driver's own cursor, since Django's wrappers around it take longer than SQLite does."""
    database = connections[DEFAULT_DB_ALIAS]
    if database.connection is None:
        database.ensure_connection()
    for row in rows:
        row += [field.get_default() for field in statement.defaults]
        for n in statement.times:
            row[n] = database.ops.adapt_datetimefield_value(row[n])
        for n in statement.documents:
            row[n] = None if row[n] is None else database.ops.adapt_json_value(row[n], None)
    with database.wrap_database_errors:
        cursor = database.connection.cursor()
        if len(rows) > 1:
            cursor.executemany(statement.sql, rows)
        else:
            cursor.execute(statement.sql, rows[0])
        return cursor, next(iter(cursor.fetchall()), None) if cursor.description else None


@cache
def _insert(model: type[models.Model], names: tuple[str, ...], ending: str) -> DriverStatement:
    defaults = [field for field in model._meta.fields if not field.primary_key and field.attname not in names]
    fields: list[Any] = [*map(model._meta.get_field, names), *defaults]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    placeholders = ", ".join(["%s"] * len(fields))
    sql = f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({placeholders}) {ending}"
    return _statement(sql, *fields)._replace(defaults=defaults)


@cache
def _update(model: type[models.Model], names: tuple[str, ...], added: tuple[str, ...]) -> DriverStatement:
    changes = [f'"{name}" = %s' for name in names] + [f'"{name}" = "{name}" + %s' for name in added]
    sql = f"UPDATE {model._meta.db_table} SET {', '.join(changes)} WHERE id = %s"
    return _statement(sql, *map(model._meta.get_field, names))


@cache
def _statement(sql: str, *fields: Any) -> DriverStatement:
    """Returns the statement in the driver's form. Its first parameters are values of `fields`."""
    times = [n for n, field in enumerate(fields) if isinstance(field, models.DateTimeField)]
    documents = [n for n, field in enumerate(fields) if isinstance(field, models.JSONField)]
    return DriverStatement(sql.replace("%s", "?") if SQLITE else sql, [], times, documents)
