"""Write transactions, and statements that run on the database driver itself.

The latter are for the request path and bulk import, where the ORM would cost more than the database. Elsewhere, use
the ORM.
"""

import selectors
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connection, connections, models, transaction

SQLITE = connection.vendor == "sqlite"
_writer = threading.RLock() if SQLITE else nullcontext()  # SQLite waits in long sleeps; a lock wakes the next at once


class Statement(NamedTuple):
    sql: str
    defaults: list[Any]  # the fields whose values follow those given
    times: list[int]  # places among the parameters
    documents: list[int]


@contextmanager
def writing() -> Iterator[None]:
    """Keep it short: on SQLite, every other writer waits."""
    if not SQLITE:
        _drop_if_closed()
    with _writer, transaction.atomic():
        yield


def reconnect() -> None:
    """After an error: a database server that restarted has closed this thread's connection."""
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
    """The first row, if any."""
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


def _run(statement: Statement, rows: list[list[Any]]) -> tuple[Any, tuple[Any, ...] | None]:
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
def _insert(model: type[models.Model], names: tuple[str, ...], ending: str) -> Statement:
    defaults = [field for field in model._meta.fields if not field.primary_key and field.attname not in names]
    fields: list[Any] = [*map(model._meta.get_field, names), *defaults]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    placeholders = ", ".join(["%s"] * len(fields))
    sql = f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({placeholders}) {ending}"
    return _statement(sql, *fields)._replace(defaults=defaults)


@cache
def _update(model: type[models.Model], names: tuple[str, ...], added: tuple[str, ...]) -> Statement:
    changes = [f'"{name}" = %s' for name in names] + [f'"{name}" = "{name}" + %s' for name in added]
    sql = f"UPDATE {model._meta.db_table} SET {', '.join(changes)} WHERE id = %s"
    return _statement(sql, *map(model._meta.get_field, names))


@cache
def _statement(sql: str, *fields: Any) -> Statement:
    """The leading parameters are values of `fields`."""
    times = [n for n, field in enumerate(fields) if isinstance(field, models.DateTimeField)]
    documents = [n for n, field in enumerate(fields) if isinstance(field, models.JSONField)]
    return Statement(sql.replace("%s", "?") if SQLITE else sql, [], times, documents)
