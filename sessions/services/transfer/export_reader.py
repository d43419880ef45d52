"""Importing foldctl's own export: each session comes back whole, with its ledger and revisions, or not at all."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import DataError, IntegrityError
from django.db.models import ForeignKey, Model
from more_itertools import peekable

from sessions import models
from sessions.agents.base.compression import Unreadable
from sessions.agents.base.source import NOT_AS_EXPECTED, Record, Source, explain
from sessions.agents.subscriptions import Window
from sessions.engine.conditions.economics import Figures
from sessions.engine.history import ranges
from sessions.engine.history.ledger import Entry, Ledger
from sessions.engine.history.messages import Message
from sessions.errors import Translatable
from sessions.pacing import paced
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Json, dumps
from sessions.services import database
from sessions.services.accounts import callers
from sessions.services.archive import contents, disk, rewrites, tombstones
from sessions.services.archive.codecs import decompress, unpack
from sessions.services.archive.state import reply_hash_of
from sessions.services.policy import policies
from sessions.services.revisions import lifecycle
from sessions.services.revisions import records as revision_records
from sessions.services.transfer import log_index, staging, verification
from sessions.services.transfer.exports import TABLES, VERSION, Rows, columns, from_json
from sessions.services.transfer.log_storage import Progress, StoredLog

# The columns that tell how far a session has come, in the tables that only grow. A purge changes none of them.
GROWING = {"message": "shape", "entry": "at", "revision": "created_at", "request": "at"}
NAMED_BY = {models.Entry: "seq", models.Branch: "number"}  # how an export refers to their rows


def is_export(record: Json) -> bool:
    """Whether a file's first readable record is an export's: its header or, if that is damaged, a content."""
    return _is_header(record) or (record.get("type") == "content" and {"digest", "protocol"} <= record.keys())


def _is_header(record: Json) -> bool:
    return record.get("type") == "foldctl"


def sessions_in(records: Iterator[Record]) -> Iterator[tuple[int, Iterator[Record]]]:
    """Each session's first line and its records. Those that the caller leaves unread are skipped."""
    rest = peekable(paced(records))

    def session() -> Iterator[Record]:
        yield next(rest)
        while rest and not _is_header(rest.peek()[1]):
            yield (record := next(rest))
            if record[1].get("type") == "end":
                return

    while rest:
        yield rest.peek()[0], (own := session())
        for _ in own:
            pass


class Export:
    """One session's rows, read and checked without writing anything. They refer to each other as the export does."""

    def __init__(self, owner_id: int, source: Source, records: Iterator[Record]) -> None:
        self.owner = User.objects.get(pk=owner_id)
        self.rows: Rows = defaultdict(list)
        self.contents: dict[str, contents.Packed] = {}  # by digest
        self._unclaimed: dict[str, tuple[str, bytes]] = {}  # content whose row has yet to come
        self.line, header = next(records)
        first = self.line if _is_header(header) else 0  # or else its first line is among the damaged ones
        try:
            self._start(header)
            self._fill(header, records)
        except Unreadable:
            for _ in records:  # so that all its damaged lines are known
                pass
            own = [each for each in source.damage if each.line >= first]
            source.damage = [each for each in source.damage if each.line < first]
            if not own:
                raise
            raise Unreadable(
                "Line {line}: {reason} An export is imported only if it is whole.",
                line=own[0].line,
                reason=Translatable(own[0].reason),
            ) from None

    def _start(self, header: Json) -> None:
        if not _is_header(header) or header.get("format_version") != VERSION:
            raise Unreadable(
                "Line {line} does not start a session in version {version} of foldctl's export.",
                line=self.line,
                version=VERSION,
            )
        with self._explained():
            self.values = from_json(models.Session, header, self._link)
            msgspec.convert(self.values["pinned"], list[int])
            msgspec.convert(self.values["quota"], list[Window])

    def _fill(self, header: Json, records: Iterator[Record]) -> None:
        whole = hashlib.sha256(dumps(header) + b"\n")
        with self._explained():
            for self.line, record in records:
                if record["type"] == "end":
                    if record["sha256"] != whole.hexdigest():
                        raise Unreadable("The export was changed after it was written: it does not match its hash.")
                    return
                whole.update(dumps(record) + b"\n")
                if record["type"] == "content":
                    self._content(record)
                else:
                    self.rows[record["type"]].append(self._row(TABLES[record["type"]], record))
        raise Unreadable("The export is cut short: its last line is missing. Export the session again.")

    def _content(self, record: Json) -> None:
        protocol = WIRES[record["protocol"]].NAME
        raw = dumps(record["json"]) if "json" in record else record["text"].encode(errors="surrogateescape")
        if contents.digest_of(protocol, raw).hex() != record["digest"]:
            raise Unreadable("Line {line}: the content does not match its hash.", line=self.line)
        self._unclaimed[record["digest"]] = protocol, raw

    def _row(self, model: type[Model], record: Json) -> Json:
        values = from_json(model, record, self._link)
        if (digest := _digest_in(values)) and digest not in self.contents:
            protocol, raw = self._unclaimed.pop(digest)
            text = contents.search_text(contents.parse(protocol, raw).blocks) if model is models.Message else ""
            self.contents[digest] = contents.Packed.of(protocol, raw, text)
        if model is models.Message:
            values["reply_hash"] = reply_hash_of(unpack(values["shape"], Message))
        elif model is models.Revision:
            msgspec.convert(values["figures"], Figures)
            msgspec.convert([values["pins"], values["unpins"]], list[list[int]])
        elif model is models.Event:
            msgspec.convert(values["data"], dict)
        elif model is models.PolicyLayer:
            policies.validate(values["settings"])
        return values

    def _link(self, model: type[Model], name: Any) -> Any:
        if model is User:  # an export may not speak for anybody else
            return self.owner.pk if name == self.owner.username else None
        return name

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (*NOT_AS_EXPECTED, ValidationError, IntegrityError, DataError) as error:
            raise Unreadable(
                "Line {line}: {detail} Nothing of that session was imported.", line=self.line, detail=explain(error)
            ) from None

    def restore(self, named: bool, progress: Progress) -> StoredLog:
        """Store the session, unless it is here already. `named` is whether a person asked for this very file."""
        with self._explained():
            return staging.retried(lambda: self._restore(named, progress))

    def _restore(self, named: bool, progress: Progress) -> StoredLog:
        present = self._present()
        log_index.admit(self.owner.pk, self._was_deleted(present), named)
        before = _course({name: _stored(present, name) for name in GROWING})
        after = _course({name: [row[column] for row in self.rows[name]] for name, column in GROWING.items()})
        if present and _leads_to(after, before):
            return StoredLog(present.pk, 0, 0)
        if present and not _leads_to(before, after):
            raise Unreadable(
                "Session {session} is here already and has gone on differently from this export. Delete it first if "
                "you want the export's version.",
                session=present.pk,
            )
        with staging.staged(self.owner.pk, **self.values) as stage:
            self._write(stage, progress)
            session = models.Session.with_staged.get(pk=stage.id)
            rewrites.restored(session)
            session.refresh_from_db()
            if problems := verification.verify(session).problems:
                raise Unreadable(
                    "The export is not whole. {problem} Nothing of that session was imported.", problem=problems[0]
                )
            session_id = present.pk if present else stage.id
            with stage.writing():
                self._set_policy(session_id)  # first, since it makes a deletion wait
                if self._present() != present:
                    raise staging.Overtaken
                log_index.admit(self.owner.pk, self._was_deleted(present), named)
                if present:
                    stage.replace(present, {name: getattr(session, name) for name in self.values})
                else:
                    stage.publish()
        if session.version:  # its rows were rewritten, since they held a secret that had been purged
            disk.scour()
        added = (len(after[name]) - len(before[name]) for name in ("message", "request"))
        return StoredLog(session_id, *added)

    def _present(self) -> models.Session | None:
        """This session, if it is here. One with no id is known by the moment that it began."""
        alike = self.owner.agent_sessions.filter(key=self.values["key"])
        return (alike if self.values["key"] else alike.filter(created_at=self.values["created_at"])).first()

    def _was_deleted(self, present: models.Session | None) -> bool:
        if present and present.created_at == self.values["created_at"]:  # it has been brought back
            return False
        if self.values["key"]:
            return tombstones.was_deleted(self.owner.pk, self.values["key"])
        return tombstones.was_deleted_without_id(self.owner.pk, self._histories(), self.values["created_at"])

    def _histories(self) -> Iterator[list[Message]]:
        messages = [unpack(row["shape"], Message) for row in self.rows["message"]]
        entries = [unpack(decompress(row["packed"]), Entry) for row in self.rows["entry"]]
        for branch in self.rows["branch"]:
            ledger = Ledger(messages, [entries[seq] for seq in ranges.unpack(branch["ledger"])])
            yield ledger.history(ranges.unpack(branch["path"]))

    def _write(self, stage: staging.Stage, progress: Progress) -> None:
        ids = defaultdict[type[Model], dict[Any, int]](dict)
        for name, model in TABLES.items():
            links = [each for each in columns(model) if isinstance(each, ForeignKey) and each.related_model is not User]
            rows = self.rows[name] if model in staging.TABLES else []
            for batch in database.batches(rows, self._size):
                new = list({_digest_in(row) for row in batch if _digest_in(row)} - ids[models.Content].keys())
                with stage.writing():
                    stored = contents.store_many(self.owner.pk, [self.contents[digest] for digest in new])
                    ids[models.Content].update(zip(new, stored, strict=True))
                    database.insert_many(model, [_linked(row, links, ids) | {"session_id": stage.id} for row in batch])
                progress(0)
            if model in NAMED_BY:
                ids[model].update(model.objects.filter(session=stage.id).values_list(NAMED_BY[model], "pk"))
        for revision in models.Revision.objects.filter(session=stage.id).select_related("entry").order_by("number"):
            with stage.writing():
                revision_records.write(revision, lifecycle.change_of(revision))

    def _size(self, row: Json) -> int:
        """Returns roughly the bytes that storing this row writes."""
        content = self.contents.get(row.get("content_id", ""), ())
        return sum(len(value) for value in (*row.values(), *content) if isinstance(value, bytes))

    def _set_policy(self, session_id: int) -> None:
        callers.settings_changed(self.owner.pk)
        models.PolicyLayer.objects.filter(session=session_id).delete()
        for row in self.rows["policy"]:
            models.PolicyLayer.objects.create(owner=self.owner, session_id=session_id, settings=row["settings"])


def _digest_in(row: Json) -> str:
    return row.get("content_id") or row.get("head_id") or ""


def _linked(row: Json, links: Iterable["ForeignKey[Any, Any]"], ids: dict[type[Model], dict[Any, int]]) -> Json:
    named = (link for link in links if row[link.attname] is not None)
    return row | {link.attname: ids[link.related_model][row[link.attname]] for link in named}


def _stored(session: models.Session | None, table: str) -> list[Any]:
    rows = TABLES[table].objects.filter(session=session).order_by("pk")
    return list(rows.values_list(GROWING[table], flat=True)) if session else []


def _course(growing: dict[str, list[Any]]) -> dict[str, list[Any]]:
    messages = (unpack(shape, Message) for shape in growing["message"])
    return growing | {"message": [(message.match_key, message.size, message.deleted) for message in messages]}


def _leads_to(earlier: dict[str, list[Any]], later: dict[str, list[Any]]) -> bool:
    return all(later[name][: len(earlier[name])] == earlier[name] for name in GROWING)
