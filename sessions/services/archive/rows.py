"""Write transactions, and the few statements of the request path, where the ORM would cost more than the database."""

import select
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, models, transaction

_sqlite_writer = threading.RLock()  # SQLite's own waiting sleeps in long steps; a lock wakes the next writer at once
NEEDS_ADAPTING = (models.JSONField, models.DateTimeField)


@contextmanager
def writing() -> Iterator[None]:
    """Keep it short: on SQLite, every other writer waits."""
    sqlite = connection.vendor == "sqlite"
    if not sqlite:
        _drop_if_closed()
    with _sqlite_writer if sqlite else nullcontext(), transaction.atomic():
        yield


def reconnect() -> None:
    """After an error: a database server that restarted has closed this thread's connection."""
    if not connection.in_atomic_block and connection.connection and not connection.is_usable():
        connection.close()


def _drop_if_closed() -> None:
    """An idle connection has something to read only if its server has closed it. Looking costs no round trip."""
    if not connection.in_atomic_block and (idle := connection.connection):
        watch = select.poll()
        if not idle.closed:
            watch.register(idle, select.POLLIN)
        if idle.closed or watch.poll(0):
            connection.close()


def fetch(sql: str, parameters: Sequence[Any]) -> tuple[Any, ...] | None:
    return _run(sql, (), parameters)


def insert(model: type[models.Model], on_conflict: str = "", /, **values: Any) -> int:
    """The new row's id. Fields are named by their columns, and those left out take their defaults."""
    sql, fields = _insert(model, on_conflict)
    row = _run(sql, fields, [values[f.attname] if f.attname in values else f.get_default() for f in fields])
    return int(row[0]) if row else 0


def insert_many(model: type[models.Model], rows: Sequence[dict[str, Any]], on_conflict: str = "") -> None:
    """As `insert`, for rows that all name the same columns, and without their ids."""
    if not rows:
        return
    sql, fields = _insert(model, on_conflict)
    table = [
        [row[f.attname] for row in rows] if f.attname in rows[0] else [f.get_default()] * len(rows) for f in fields
    ]
    database = connections[DEFAULT_DB_ALIAS]
    for n, field in enumerate(fields):
        if isinstance(field, NEEDS_ADAPTING):
            table[n] = [field.get_db_prep_save(value, database) for value in table[n]]
    with database.cursor() as cursor:
        cursor.executemany(sql.removesuffix(" RETURNING id"), list(zip(*table, strict=True)))


def update(model: type[models.Model], pk: int, add: dict[str, float] | None = None, /, **values: Any) -> None:
    """Set `values` and increase the columns in `add`."""
    sql, fields = _update(model, tuple(values), tuple(add or ()))
    _run(sql, fields, [*values.values(), *(add or {}).values(), pk])


def _run(sql: str, fields: Sequence[Any], parameters: Sequence[Any]) -> tuple[Any, ...] | None:
    """The first row, if any. The leading parameters are values of `fields`."""
    database, values = connections[DEFAULT_DB_ALIAS], list(parameters)
    for n, field in enumerate(fields):
        if isinstance(field, NEEDS_ADAPTING):
            values[n] = field.get_db_prep_save(values[n], database)
    with database.cursor() as cursor, database.wrap_database_errors:
        cursor.execute(sql, values)
        return next(iter(cursor.cursor.fetchall()), None) if cursor.cursor.description else None


@cache
def _insert(model: type[models.Model], on_conflict: str) -> tuple[str, list[Any]]:
    fields = [field for field in model._meta.fields if not field.primary_key]
    columns, marks = ", ".join(f'"{field.column}"' for field in fields), ", ".join(["%s"] * len(fields))
    return f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({marks}) {on_conflict} RETURNING id", fields


@cache
def _update(model: type[models.Model], names: tuple[str, ...], added: tuple[str, ...]) -> tuple[str, list[Any]]:
    changes = [f'"{name}" = %s' for name in names] + [f'"{name}" = "{name}" + %s' for name in added]
    sql = f"UPDATE {model._meta.db_table} SET {', '.join(changes)} WHERE id = %s"
    return sql, [model._meta.get_field(name) for name in names]
