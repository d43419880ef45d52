"""The tables of an export, and how a row becomes a line of JSON and a row again."""

import base64
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec
from django.db.models import BinaryField, DateTimeField, Field, ForeignKey, Model

from sessions import models
from sessions.engine.ledger import Change, Entry
from sessions.engine.messages import Message
from sessions.engine.meter import Meter
from sessions.protocols.jsonbytes import Json
from sessions.services.archive.branches import Route
from sessions.services.archive.packing import pack, squeeze, unpack, unsqueeze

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
LOCAL = ("id", "session", "owner", "version", "epoch", "reply_hash", "history_hash")
# Binary columns that hold one of the engine's values: its type, and whether it is under zstd.
VALUES: dict[tuple[type[Model], str], tuple[Any, bool]] = {
    (models.Message, "shape"): (Message, False),
    (models.Entry, "packed"): (Entry, True),
    (models.Branch, "route"): (Route, False),
    (models.Branch, "meter"): (Meter, False),
    (models.Revision, "packed"): (Change, True),
    (models.Event, "thresholds"): (list, False),
}
# Columns that go by another name in an export.
NAMES: dict[tuple[type[Model], str], str] = {(models.Event, "kind"): "mark", (models.Event, "thresholds"): "lines"}
Link = Callable[[type[Model], Any], Any]  # turns a reference to another table's row from one form into the other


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
            kind, squeezed = VALUES[model, column.name]
            value = msgspec.to_builtins(unpack(unsqueeze(value) if squeezed else value, kind))
        elif isinstance(column, BinaryField):
            value = base64.b64encode(value).decode()
        line[_name(column)] = value
    return line


def from_json(model: type[Model], line: Json, link: Link) -> dict[str, Any]:
    """Column values. An export is input like any other, so each is checked."""
    row = {}
    for column in columns(model):
        name = _name(column)
        value = line[name] if name in line or not column.has_default() else column.get_default()
        if value is None:
            if not column.null:
                raise ValueError(f"{name} is null")
        elif isinstance(column, ForeignKey):
            value = link(column.related_model, value)
        elif isinstance(column, DateTimeField):
            value = datetime.fromisoformat(value).astimezone(UTC)
        elif (model, column.name) in VALUES and value != "":
            kind, squeezed = VALUES[model, column.name]
            packed = pack(msgspec.convert(value, kind))
            value = squeeze(packed) if squeezed else packed
        elif isinstance(column, BinaryField):
            value = base64.b64decode(value, validate=True)
        else:
            value = column.to_python(value)
            column.run_validators(value)
            if column.choices and value not in dict(column.flatchoices):
                raise ValueError(f"{name} is {value!r}")
        row[column.attname] = value
    return row
