"""Importing foldctl's own export: each session comes back whole, with its ledger and revisions, or not at all."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import DataError, IntegrityError
from django.db.models import F, Model

from sessions import models
from sessions.agents.base.compression import Unreadable
from sessions.agents.base.source import NOT_AS_EXPECTED, Record, Source, explain
from sessions.agents.subscriptions import Window
from sessions.engine.conditions.economics import Figures
from sessions.engine.history.messages import Message
from sessions.errors import Translatable
from sessions.models.archive import new_epoch
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Json, dumps
from sessions.services import database
from sessions.services.accounts import callers
from sessions.services.archive import contents, rewrites
from sessions.services.archive.codecs import unpack
from sessions.services.archive.state import reply_hash_of
from sessions.services.policy import policies
from sessions.services.revisions import lifecycle
from sessions.services.transfer import verification
from sessions.services.transfer.exports import TABLES, VERSION, from_json
from sessions.services.transfer.log_storage import Progress, Stored

# What a session's history and decisions are compared by, when the store has it already.
GROWING = {"message": "content__digest", "entry": "packed", "revision": "created_at", "request": "at"}


def is_export(record: Json) -> bool:
    return record.get("type") == "foldctl"


class NothingNew(Exception):
    """Leaves the transaction."""


def restore(owner_id: int, source: Source, records: Iterator[Record], progress: Progress) -> Iterator[Stored]:
    for line, header in records:
        if not is_export(header) or header.get("format_version") != VERSION:
            raise Unreadable(
                "Line {line} does not start a session in version {version} of foldctl's export.",
                line=line,
                version=VERSION,
            )
        work = Restore(owner_id, source)
        try:
            with database.writing():
                added = work.run(header, records)
        except NothingNew:
            added = 0, 0
        progress(0)
        yield Stored(work.session_id, *added)
    work.refuse_damage()


class Restore:
    def __init__(self, owner_id: int, source: Source) -> None:
        self.owner = User.objects.get(pk=owner_id)
        self.source = source
        self.session_id = 0
        self.ids: dict[type[Model], dict[Any, int]] = {models.Content: {}, models.Branch: {}, models.Entry: {}}
        self.last_content: tuple[str, bytes] = "", b""

    def run(self, header: Json, records: Iterator[Record]) -> tuple[int, int]:
        try:
            before = self._start(header)
            self._fill(header, records)
            lifecycle.record_all(self.session_id)
        except (*NOT_AS_EXPECTED, ValidationError, IntegrityError, DataError) as error:
            self.refuse_damage()
            raise Unreadable(
                "Line {line}: {detail} Nothing of that session was imported.",
                line=self.source.line,
                detail=explain(error),
            ) from None
        rewrites.restored(models.Session.objects.get(pk=self.session_id))
        after = self._history()
        if all(before[name][: len(after[name])] == after[name] for name in GROWING) and before["message"]:
            raise NothingNew
        if any(after[name][: len(before[name])] != before[name] for name in GROWING):
            raise Unreadable(
                "Session {session} is here already and has gone on differently from this export. Delete it first if "
                "you want the export's version.",
                session=self.session_id,
            )
        if problems := verification.verify(models.Session.objects.get(pk=self.session_id)).problems:
            raise Unreadable(
                "The export is not whole. {problem} Nothing of that session was imported.", problem=problems[0]
            )
        return len(after["message"]) - len(before["message"]), len(after["request"]) - len(before["request"])

    def refuse_damage(self) -> None:
        if self.source.damage:
            first = self.source.damage[0]
            raise Unreadable(
                "Line {line}: {reason} An export is imported only if it is whole.",
                line=first.line,
                reason=Translatable(first.reason),
            )

    def _start(self, header: Json) -> dict[str, list[Any]]:
        """Makes room for the export's rows, and returns what was there."""
        values = from_json(models.Session, header, self._link)
        msgspec.convert(values["pinned"], list[int])
        msgspec.convert(values["quota"], list[Window])
        same = {"key": values["key"]} | ({} if values["key"] else {"created_at": values["created_at"]})
        self.session_id = models.Session.objects.get_or_create(owner=self.owner, **same)[0].pk
        models.Session.objects.filter(pk=self.session_id).update(version=F("version") + 1, epoch=new_epoch(), **values)
        before = self._history()
        for model in reversed(TABLES.values()):
            model.objects.filter(session=self.session_id).delete()
        return before

    def _history(self) -> dict[str, list[Any]]:
        found = {name: TABLES[name].objects.filter(session=self.session_id).order_by("pk") for name in GROWING}
        values = {name: found[name].values_list(column, flat=True) for name, column in GROWING.items()}
        return {name: [bytes(v) if isinstance(v, memoryview) else v for v in values[name]] for name in GROWING}

    def _fill(self, header: Json, records: Iterator[Record]) -> None:
        whole = hashlib.sha256(dumps(header) + b"\n")
        for _, record in records:
            if record["type"] == "end":
                self.refuse_damage()
                if record["sha256"] != whole.hexdigest():
                    raise Unreadable("The export was changed after it was written: it does not match its hash.")
                return
            whole.update(dumps(record) + b"\n")
            if record["type"] == "content":
                self._content(record)
            else:
                self._row(TABLES[record["type"]], record)
        self.refuse_damage()
        raise Unreadable("The export is cut short: its last line is missing. Export the session again.")

    def _content(self, record: Json) -> None:
        protocol = WIRES[record["protocol"]].NAME
        raw = dumps(record["json"]) if "json" in record else record["text"].encode(errors="surrogateescape")
        if contents.digest_of(protocol, raw).hex() != record["digest"]:
            raise Unreadable("Line {line}: the content does not match its hash.", line=self.source.line)
        self.last_content = protocol, raw

    def _row(self, model: Any, record: Json) -> None:
        if (digest := record.get("content") or record.get("head")) and digest not in self.ids[models.Content]:
            protocol, raw = self.last_content
            text = contents.search_text(contents.parse(protocol, raw).blocks) if model is models.Message else ""
            self.ids[models.Content][digest] = contents.store(self.owner.pk, protocol, raw, text)
        values: Json = from_json(model, record, self._link) | {"session_id": self.session_id}
        if model is models.Message:
            values["reply_hash"] = reply_hash_of(unpack(values["shape"], Message))
        elif model is models.Revision:
            msgspec.convert(values["figures"], Figures)
            msgspec.convert([values["pins"], values["unpins"]], list[list[int]])
        elif model is models.Event:
            msgspec.convert(values["data"], dict)
        elif model is models.PolicyLayer:
            policies.validate(values["settings"])
            values |= {"owner_id": self.owner.pk, "model": ""}
            callers.settings_changed(self.owner.pk)
        pk = database.insert(model, **values)
        if model in self.ids:
            self.ids[model][record["number" if model is models.Branch else "seq"]] = pk

    def _link(self, model: type[Model], name: Any) -> int | None:
        if model is User:  # an export may not speak for anybody else
            return self.owner.pk if name == self.owner.username else None
        return self.ids[model][name]
