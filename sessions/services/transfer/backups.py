"""A backup: every table at one moment, and the history-fold files. SQLite and PostgreSQL write and read the same file.

After its first line, it is one zstd stream of msgpack frames, each after its length: Header, Rows, Pieces, End.
"""

import hashlib
import io
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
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
from django.db import DatabaseError, OperationalError, connection
from django.db.models import Model
from django.utils import timezone
from msgspec import Struct

from sessions.errors import Refused
from sessions.models import Session
from sessions.models.archive import new_epoch
from sessions.protocols.bodies import MISSHAPEN
from sessions.services import database
from sessions.services.accounts import audit, callers, installation
from sessions.services.archive import disk, fold_files
from sessions.services.transfer import restrictions, schema
from sessions.services.transfer.restrictions import Present, RestoreReport

MAGIC = b"foldctl backup 1\n"
BATCH = 100
PIECE = 2**22
DAMAGED = "The backup is damaged or cut short. Nothing was changed."


class Header(Struct, tag=True, rename={"key_fingerprint": "key_print"}):
    made_at: datetime
    migrations: list[str]
    key_fingerprint: str
    key: str | None  # only if it was kept in the data folder; an operator who set it keeps it


class Rows(Struct, tag=True):
    table: str
    columns: list[str]
    rows: list[list[Any]]


class FilePiece(Struct, tag="Piece"):
    path: str
    data: bytes


class End(Struct, tag=True):
    sha256: bytes  # of the frames before it


Frame = Header | Rows | FilePiece | End


def write(out: IO[bytes], key: str | None) -> int:
    """Returns the number of sessions. Requests go on meanwhile."""
    with closing(_snapshot(key)) as frames:
        return write_frames(out, frames)


def write_frames(out: IO[bytes], frames: Iterable[Frame]) -> int:
    """Returns the number of sessions among them."""
    sessions = 0
    whole = hashlib.sha256()
    out.write(MAGIC)
    with zstandard.ZstdCompressor().stream_writer(out, closefd=False) as stream:

        def put(frame: Frame) -> None:
            data = msgspec.msgpack.encode(frame)
            whole.update(data)
            stream.write(len(data).to_bytes(8) + data)

        for frame in frames:
            put(frame)
            if isinstance(frame, Rows) and frame.table == Session._meta.db_table:
                sessions += len(frame.rows)
        put(End(whole.digest()))
    return sessions


def read(source: IO[bytes]) -> tuple[Header, Iterator[Frame]]:
    if source.read(len(MAGIC)) != MAGIC:
        raise Refused("This is not a foldctl backup.")
    frames = _frames(source)
    if not isinstance(header := next(frames, None), Header):
        raise Refused(DAMAGED)
    if schema.is_later(header.migrations):
        raise Refused("A later version of foldctl made this backup. Upgrade foldctl, then restore it.")
    return header, frames


def is_current(header: Header) -> bool:
    """Whether the backup has this version's tables. If not, it must be migrated before it is restored."""
    return header.migrations == schema.known()


def load(header: Header, frames: Iterator[Frame]) -> None:
    """Make an empty data folder into the one that the backup was made of, with that version's tables."""
    models = schema.create(header.migrations)
    with _all_or_nothing():
        _insert(frames, models, fold_files.folder())


def restore(header: Header, frames: Iterator[Frame], before: Present, is_emptied: bool = False) -> RestoreReport:
    """Replace everything, or nothing, and keep what has been taken away since.

    The frames must be free of what had been purged `before`. That stands for the installation if its database was
    damaged and `is_emptied`. Otherwise it is read again, once nothing can change it.
    """
    root = fold_files.folder()
    with tempfile.TemporaryDirectory(dir=settings.FOLDCTL_HOME) as staging:
        staged = Path(staging) / root.name
        with _all_or_nothing():
            tables = [*(model._meta.db_table for model in _tables()), SignIn._meta.db_table]
            if not database.SQLITE:  # whose transaction has locked everything already
                database.fetch(f"LOCK {', '.join(tables)} IN EXCLUSIVE MODE")
            present = before if is_emptied else Present()
            if present.rules - before.rules:
                raise Refused("A secret was purged during the restore. Nothing was changed, so run it again.")
            for table in reversed(tables):
                database.fetch(f"DELETE FROM {table}")
            _insert(frames, _tables(), staged)
            _advance_sequences()
            outcome = restrictions.carry_over(present, header.made_at)
            Session.objects.update(epoch=new_epoch())  # so that no process trusts what it has cached
            for user_id in User.objects.values_list("pk", flat=True):
                callers.settings_changed(user_id)
            audit.record(None, "restored", made_at=header.made_at.isoformat(timespec="seconds"))
        shutil.rmtree(root, ignore_errors=True)
        if staged.exists():
            staged.rename(root)
    disk.scour()
    return outcome


def is_database_damaged() -> bool:
    """Whether SQLite's file is, so that its rows cannot be replaced. PostgreSQL's files are its operator's."""
    try:
        return database.SQLITE and database.fetch("PRAGMA integrity_check(1)") != ("ok",)
    except OperationalError:  # it cannot be opened at all, for a cause that a new file would not cure
        return False
    except DatabaseError:
        return True


def set_database_aside() -> Path:
    """Rename SQLite's file, which nothing else may have open, and return its new path."""
    path = Path(connection.settings_dict["NAME"])
    aside = path.with_stem(f"damaged-{timezone.now():%Y%m%d-%H%M%S}")
    connection.close()
    for file in path.parent.glob(f"{path.name}*"):  # with its log
        file.rename(file.with_stem(aside.stem))
    return aside


def _tables() -> list[type[Model]]:
    return [User, *apps.get_app_config("agent_sessions").get_models(include_auto_created=True)]


def _snapshot(key: str | None) -> Generator[Frame, None, None]:
    with _one_moment():
        yield Header(timezone.now(), schema.applied(), installation.key_fingerprint(), key)
        for model in _tables():
            yield from _batches(model)
    root = fold_files.folder()
    for path in sorted(path for path in root.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            while data := file.read(PIECE):
                yield FilePiece(path.relative_to(root).as_posix(), data)


@contextmanager
def _all_or_nothing() -> Iterator[None]:
    try:
        with database.writing(long=True):
            yield
    except (*MISSHAPEN, FieldDoesNotExist):  # before the hash at its end could tell
        raise Refused(DAMAGED) from None
    except DatabaseError as error:
        raise Refused(
            "The database refused the backup, and is as it was: {detail}", detail=str(error).splitlines()[0]
        ) from None


def _insert(frames: Iterator[Frame], models: list[type[Model]], folder: Path) -> None:
    tables = {model._meta.db_table: model for model in models}
    for frame in frames:
        if isinstance(frame, Rows):
            database.insert_many(
                tables[frame.table], [dict(zip(frame.columns, row, strict=True)) for row in frame.rows]
            )
        elif isinstance(frame, FilePiece):
            _append(folder, frame)


@contextmanager
def _one_moment() -> Iterator[None]:
    """A transaction that reads the database as of one moment. `atomic` would take SQLite's write lock."""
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
    decoder = msgspec.msgpack.Decoder(Frame)
    whole = hashlib.sha256()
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


def _append(root: Path, piece: FilePiece) -> None:
    if not (path := (root / piece.path).resolve()).is_relative_to(root.resolve()):
        raise Refused("The backup names a file outside the data folder. Nothing was changed.")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(piece.data)


def _advance_sequences() -> None:
    """Never backwards: a process may remember an id that was given out after the backup."""
    if database.SQLITE:  # it does this itself
        return
    for table in (model._meta.db_table for model in _tables() if model._meta.auto_field):
        sequence = f"pg_get_serial_sequence('{table}', 'id')"
        database.fetch(f"SELECT setval({sequence}, GREATEST(nextval({sequence}), (SELECT MAX(id) FROM {table})))")
