"""A backup: every table at one moment, and the history-fold files. SQLite and PostgreSQL write and read the same file.

After its first line, it is one zstd stream of msgpack frames, each after its length: Header, Rows, Pieces, End.
"""

import hashlib
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import msgspec
import zstandard
from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session as SignIn
from django.core.exceptions import FieldDoesNotExist
from django.db import DatabaseError, connection
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model
from django.utils import timezone
from msgspec import Struct

from sessions.errors import Refused
from sessions.models import Session
from sessions.models.archive import new_epoch
from sessions.protocols.bodies import MISSHAPEN
from sessions.services.archive import rows
from sessions.services.removal import storage
from sessions.services.revising import foldfiles
from sessions.services.users import audit, installation, people

MAGIC = b"foldctl backup 1\n"
BATCH = 100
PIECE = 2**22
DAMAGED = "The backup is damaged or cut short. Nothing was changed."


class Header(Struct, tag=True):
    made_at: datetime
    migrations: list[str]
    key_print: str
    key: str | None  # only if it was kept in the data folder; an operator who set it keeps it


class Rows(Struct, tag=True):
    table: str
    columns: list[str]
    rows: list[list[Any]]


class Piece(Struct, tag=True):
    path: str
    data: bytes


class End(Struct, tag=True):
    sha256: bytes  # of the frames before it


Frame = Header | Rows | Piece | End


def write(out: IO[bytes], key: str | None) -> int:
    """Returns the number of sessions. Requests go on meanwhile."""
    sessions, root, whole = 0, foldfiles.folder(), hashlib.sha256()
    out.write(MAGIC)
    with zstandard.ZstdCompressor().stream_writer(out, closefd=False) as stream:

        def put(frame: Frame) -> None:
            data = msgspec.msgpack.encode(frame)
            whole.update(data)
            stream.write(len(data).to_bytes(8) + data)

        with _one_moment():
            put(Header(timezone.now(), _migrations(), installation.key_print(), key))
            for model in _tables():
                for batch in _batches(model):
                    put(batch)
                    sessions += len(batch.rows) * (model is Session)
        for path in sorted(path for path in root.rglob("*") if path.is_file()):
            with path.open("rb") as file:
                while data := file.read(PIECE):
                    put(Piece(path.relative_to(root).as_posix(), data))
        put(End(whole.digest()))
    return sessions


def read(source: IO[bytes]) -> tuple[Header, Iterator[Frame]]:
    if source.read(len(MAGIC)) != MAGIC:
        raise Refused("This is not a foldctl backup.")
    frames = _frames(source)
    if not isinstance(header := next(frames, None), Header):
        raise Refused(DAMAGED)
    if header.migrations != _migrations():
        raise Refused("Another version of foldctl made this backup. Restore it with that version, then upgrade.")
    return header, frames


def restore(header: Header, frames: Iterator[Frame]) -> int:
    """Replace everything, or nothing. Returns the number of sessions. A running server's writes wait, then go on."""
    root, tables = foldfiles.folder(), {model._meta.db_table: model for model in _tables()}
    with tempfile.TemporaryDirectory(dir=settings.FOLDCTL_HOME) as staging:
        staged = Path(staging) / root.name
        try:
            with rows.writing():
                _empty([*tables, SignIn._meta.db_table])
                for frame in frames:
                    if isinstance(frame, Rows):
                        rows.insert_many(
                            tables[frame.table], [dict(zip(frame.columns, row, strict=True)) for row in frame.rows]
                        )
                    elif isinstance(frame, Piece):
                        _append(staged, frame)
                _advance_sequences(list(tables.values()))
                Session.objects.update(epoch=new_epoch())  # so that no process trusts what it has cached
                for user_id in User.objects.values_list("pk", flat=True):
                    people.settings_changed(user_id)
                audit.record(None, "restored", made_at=header.made_at.isoformat(timespec="seconds"))
                sessions = Session.objects.count()
        except (*MISSHAPEN, FieldDoesNotExist):  # before the hash at its end could tell
            raise Refused(DAMAGED) from None
        except DatabaseError as error:
            raise Refused(f"The database refused the backup, and is as it was: {str(error).splitlines()[0]}") from None
        shutil.rmtree(root, ignore_errors=True)
        if staged.exists():
            staged.rename(root)
    storage.scour()
    return sessions


def _tables() -> list[type[Model]]:
    return [User, *apps.get_app_config("agent_sessions").get_models()]


def _migrations() -> list[str]:
    return sorted(f"{app}.{name}" for app, name in MigrationRecorder(connection).applied_migrations())


@contextmanager
def _one_moment() -> Iterator[None]:
    """Not `atomic`, which on SQLite would take the write lock."""
    begin = "BEGIN DEFERRED" if connection.vendor == "sqlite" else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    with connection.cursor() as cursor:
        cursor.execute(begin)
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def _batches(model: type[Model]) -> Iterator[Rows]:
    columns = [field.attname for field in model._meta.fields]
    every = later = model._default_manager.order_by("pk").values_list("pk", *columns)
    while batch := list(later[:BATCH]):
        yield Rows(model._meta.db_table, columns, [list(row[1:]) for row in batch])
        later = every.filter(pk__gt=batch[-1][0])


def _frames(source: IO[bytes]) -> Iterator[Frame]:
    stream = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(source))
    decoder, whole = msgspec.msgpack.Decoder(Frame), hashlib.sha256()
    with suppress(zstandard.ZstdError, msgspec.DecodeError, ValueError, MemoryError, OverflowError):
        while True:
            data = stream.read(int.from_bytes(stream.read(8)))
            if isinstance(frame := decoder.decode(data), End):
                if frame.sha256 == whole.digest():
                    return
                break
            whole.update(data)
            yield frame
    raise Refused(DAMAGED)


def _empty(tables: list[str]) -> None:
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(f"LOCK {', '.join(tables)} IN EXCLUSIVE MODE")
        for table in reversed(tables):
            cursor.execute(f"DELETE FROM {table}")


def _append(root: Path, piece: Piece) -> None:
    if not (path := (root / piece.path).resolve()).is_relative_to(root.resolve()):
        raise Refused("The backup names a file outside the data folder. Nothing was changed.")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(piece.data)


def _advance_sequences(models: list[type[Model]]) -> None:
    """Never backwards: a process may remember an id that was given out after the backup. SQLite does this itself."""
    for table in (m._meta.db_table for m in models if connection.vendor == "postgresql" and m._meta.auto_field):
        sequence = f"pg_get_serial_sequence('{table}', 'id')"
        rows.fetch(f"SELECT setval({sequence}, GREATEST(nextval({sequence}), (SELECT MAX(id) FROM {table})))", [])
