"""A session out again: as JSON Lines that `export_reader` reads back, in history-fold's layout, or as Markdown."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.db.models import BinaryField, DateTimeField, Field, ForeignKey, Model
from more_itertools import sliced

from sessions import models, old_formats
from sessions.agents.base.source import MAX_DEPTH, nests_deeper
from sessions.engine.conditions.meter import Meter
from sessions.engine.history.items import role_of
from sessions.engine.history.ledger import Change, Entry
from sessions.engine.history.messages import ATTACHMENTS, Block, Message, clean
from sessions.engine.index.frames import Files
from sessions.engine.index.tiers import BATCH
from sessions.errors import Stale
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Json, Malformed, dumps, loads
from sessions.services import database
from sessions.services.archive import contents, fold_files, snapshots, store
from sessions.services.archive.branches import Route
from sessions.services.archive.codecs import compress, decompress, pack, unpack
from sessions.services.proxy import splices

VERSION = 1
# Each table follows those that it refers to.
TABLES: dict[str, Any] = {
    "message": models.Message,
    "entry": models.Entry,
    "branch": models.Branch,
    "request": models.Request,
    "revision": models.Revision,
    "event": models.Event,
    "damaged": models.DamagedLine,
    "policy": models.PolicyLayer,
}
LOCAL = ("id", "session", "owner", "staged_for", "staged_until", "version", "epoch", "reply_hash")
# Binary columns that hold one of the engine's values: its type, and whether it is under zstd.
VALUES: dict[tuple[type[Model], str], tuple[Any, bool]] = {
    (models.Message, "shape"): (Message, False),
    (models.Entry, "packed"): (Entry, True),
    (models.Branch, "route"): (Route, False),
    (models.Branch, "meter"): (Meter, False),
    (models.Revision, "packed"): (Change, True),
    (models.Event, "thresholds"): (list, False),
}
UPGRADES = {Entry: old_formats.upgrade_entry, Change: old_formats.upgrade_change, Route: old_formats.upgrade_route}
# Columns that go by another name in an export.
NAMES: dict[tuple[type[Model], str], str] = {(models.Event, "kind"): "mark", (models.Event, "thresholds"): "lines"}
Link = Callable[[type[Model], Any], Any]  # turns a reference to another table's row from one form into the other
Rows = dict[str, list[dict[str, Any]]]
HEADINGS = {"system": "System", "user": "User", "assistant": "Assistant", "tool": "Tool results"}


@cache
def columns(model: type[Model]) -> list["Field[Any, Any]"]:
    # A revision's version is the ledger's, which does travel.
    return [f for f in model._meta.fields if f.name not in LOCAL or (model, f.name) == (models.Revision, "version")]


def _name(column: "Field[Any, Any]") -> str:
    return NAMES.get((column.model, column.name), column.name)


def to_json(model: type[Model], row: dict[str, Any], link: Link) -> Json:
    line = {}
    for column in columns(model):
        value = row[column.attname]
        if value is None:
            pass
        elif isinstance(column, ForeignKey):
            value = link(column.related_model, value)
        elif isinstance(column, DateTimeField):
            value = value.astimezone(UTC).isoformat()
        elif (model, column.name) in VALUES and value:
            kind, compressed = VALUES[model, column.name]
            value = msgspec.to_builtins(unpack(decompress(value) if compressed else value, kind))
        elif isinstance(column, BinaryField):
            value = base64.b64encode(value).decode()
        line[_name(column)] = value
    return line


def from_json(model: type[Model], line: Json, link: Link) -> dict[str, Any]:
    """Column values. An export is input like any other, so each is checked."""
    row = {}
    for column in columns(model):
        name = _name(column)
        value = line[name] if name in line else column.get_default()  # an earlier version had no such column
        if value is None:
            if not column.null:
                raise ValueError(f"{name} is null or missing")
        elif isinstance(column, ForeignKey):
            value = link(column.related_model, value)
        elif isinstance(column, DateTimeField):
            value = datetime.fromisoformat(value).astimezone(UTC)
        elif (model, column.name) in VALUES and value != "":
            kind, compressed = VALUES[model, column.name]
            if kind in UPGRADES:
                value = UPGRADES[kind](value)
            packed = pack(msgspec.convert(value, kind, str_keys=True))  # JSON has no other keys
            value = compress(packed) if compressed else packed
        elif isinstance(column, BinaryField):
            value = base64.b64decode(value, validate=True)
        else:
            value = _plain(column, column.to_python(value))
        row[column.attname] = value
    return row


def _plain(column: "Field[Any, Any]", value: Any) -> Any:
    if column.choices and value not in dict(column.flatchoices):
        raise ValueError(f"{column.name} is {value!r}")
    if column.max_length:  # SQLite stores a longer text, and so exports it. PostgreSQL would refuse that.
        return value if database.SQLITE else value[: column.max_length]
    column.run_validators(value)
    return value


def export_lines(session: models.Session) -> Iterator[bytes]:
    """Yields the export's lines. The last has a hash of the others, so a copy cut short or changed is noticed."""
    whole = hashlib.sha256()
    for record in _records(session.pk):
        whole.update(line := dumps(record) + b"\n")
        yield line
    yield dumps({"type": "end", "sha256": whole.hexdigest()}) + b"\n"


def _records(session_id: int) -> Iterator[Json]:
    session, tables = _at_one_moment(session_id)
    names: dict[type[Model], dict[int, Any]] = {
        models.Branch: {row["id"]: row["number"] for row in tables["branch"]},
        models.Entry: {row["id"]: row["seq"] for row in tables["entry"]},
        models.Content: {},
        User: dict(User.objects.values_list("pk", "username")),
    }

    def link(model: type[Model], pk: int) -> Any:
        return names[model][pk]

    yield {"type": "foldctl", "format_version": VERSION} | to_json(models.Session, session, link)
    for name, model in TABLES.items():
        for batch in sliced(tables[name], BATCH):
            needed = [row.get("content_id") or row.get("head_id") for row in batch]
            loaded = contents.load(pk for pk in needed if pk and pk not in names[models.Content])
            for row, pk in zip(batch, needed, strict=True):
                if pk in loaded:
                    content = _content(*loaded.pop(pk))
                    names[models.Content][pk] = content["digest"]
                    yield content
                yield {"type": name} | to_json(model, row, link)


def _at_one_moment(session_id: int) -> tuple[dict[str, Any], Rows]:
    """Returns the session's rows as of one version. It takes no lock, which would make a live session wait."""
    own = models.Session.objects.filter(pk=session_id)
    for _ in range(50):
        session: Any = own.values().first()
        tables = {
            name: list(t.objects.filter(session=session_id).order_by("pk").values()) for name, t in TABLES.items()
        }
        if session and own.filter(version=session["version"]).exists():
            return session, tables
    raise Stale("The session kept changing while it was read. Export it again in a moment.")


def _content(protocol: str, raw: bytes) -> Json:
    """Returns a content's record, with JSON if that gives the very same bytes back, and otherwise a string."""
    record = {"type": "content", "digest": contents.digest_of(protocol, raw).hex(), "protocol": protocol}
    with suppress(Malformed):
        if not nests_deeper(value := loads(raw), MAX_DEPTH - 1) and dumps(value) == raw:
            return record | {"json": value}
    return record | {"text": raw.decode(errors="surrogateescape")}


def write_folder(session: models.Session, root: Path) -> Files:
    """Every message, folded or not, and the tier indexes of every branch."""
    files = fold_files.paths(session.pk, root.absolute())
    with store.reading(session.pk) as state:
        messages = state.messages[:]
        archive = state.archive
        numbers = list(state.branches)
        folded = [number for number in numbers if state.branch(number).ledger.tiers]
    Path(files.archive).unlink(missing_ok=True)  # an earlier export may hold what has since been purged
    fold_files.write_archive(files, messages, archive)
    for number in folded:
        snapshot = snapshots.snapshot(session.pk, number)
        for fold in snapshot.surface.ledger.tiers.values():
            fold_files.write_tier(files, snapshot, fold)
    return files


def surface_markdown(session: models.Session, branch: int | None = None) -> str:
    """What the model would now be sent, without its thinking, to start a new session from."""
    snapshot = snapshots.snapshot(session.pk, branch)
    wire = WIRES[snapshot.protocol]
    scope = (session.pk, session.epoch)
    sections = [f"# {session.title or f'Session {session.pk}'}"]
    last = ""
    for message in splices.splice(wire, snapshot.surface, snapshot.archive, scope):
        blocks = contents.parse(snapshot.protocol, message.raw).blocks
        for block in blocks:
            heading = "Earlier messages, folded" if message.index else HEADINGS[role_of(message.role, block)]
            if text := _markdown(block):
                sections += [f"## {heading}", text] if heading != last else [text]
                last = heading
    return clean("\n\n".join(sections)) + "\n"


def _markdown(block: Block) -> str:
    if block.kind in ATTACHMENTS:
        return f"[{' '.join(filter(None, (block.kind, block.media_type, block.text[:200])))}]"
    if block.kind in ("text", "thinking"):
        return block.text.strip() if block.kind == "text" else ""
    # A longer fence than any inside, so that a tool's output cannot pass for a heading or the user's words.
    fence = "`" * max((len(run) + 1 for run in re.findall("```+", block.text)), default=3)
    caption = "Failed:\n\n" if block.error else ""
    if block.kind == "call":
        caption = f"Called `{block.tool}`:\n\n"
    return f"{caption}{fence}\n{block.text}\n{fence}"
