"""A session out again: whole as JSON Lines, or in history-fold's layout."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Model
from more_itertools import sliced

from sessions import models
from sessions.engine.foldtext import Files
from sessions.engine.tiers import BATCH
from sessions.errors import Stale
from sessions.logs.source import MAX_DEPTH, nests_deeper
from sessions.protocols.jsonbytes import Json, Malformed, dumps, loads
from sessions.services.archive import contents, situations, store
from sessions.services.revising import foldfiles
from sessions.services.transfer.export_rows import TABLES, VERSION, to_json

Rows = dict[str, list[dict[str, Any]]]


def export_lines(session: models.Session) -> Iterator[bytes]:
    """The last line has a hash of all the others, so that a copy cut short or changed is noticed."""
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
    """Without a lock, which would make a live session wait."""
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
    """As JSON where that gives the very same bytes back, and otherwise as a string."""
    record = {"type": "content", "digest": contents.digest_of(protocol, raw).hex(), "protocol": protocol}
    with suppress(Malformed):
        if not nests_deeper(value := loads(raw), MAX_DEPTH - 1) and dumps(value) == raw:
            return record | {"json": value}
    return record | {"text": raw.decode(errors="surrogateescape")}


def write_folder(session: models.Session, root: Path) -> Files:
    """Every message, folded or not, and the tier indexes of every branch."""
    files = foldfiles.paths(session.pk, root.absolute())
    with store.reading(session.pk) as state:
        messages, archive, numbers = state.messages[:], state.archive, list(state.branches)
        folded = [number for number in numbers if state.branch(number).ledger.tiers]
    Path(files.archive).unlink(missing_ok=True)  # an earlier export may hold what has since been purged
    foldfiles.write_archive(files, messages, archive)
    for number in folded:
        snapshot = situations.snapshot(session.pk, number)
        for fold in snapshot.surface.ledger.tiers.values():
            foldfiles.write_tier(files, snapshot, fold)
    return files
