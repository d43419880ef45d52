"""Checking that sessions come back equal from an export and from a backup.

The comparison follows the models: every table that leads to a session, and every field, unless it is listed here.
"""

import hashlib
import json
from functools import cache

from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import User

from sessions import models
from sessions.services.archive.codecs import decompress, unpack
from sessions.services.transfer import exports, imports
from tests.server import Server

# Tables and fields that are not compared, each with the reason.
NOT_AFTER_RESTORE = {
    "Session.epoch": "A restore changes it, so that no process trusts its cache.",
    "Measurement": "A cache under the epoch, which the worker fills at any time.",
    "SearchFilter": "A cache under the epoch, which the worker fills at any time.",
}
NOT_AFTER_IMPORT = NOT_AFTER_RESTORE | {
    "Session.version": "It counts the writes to this database.",
    "Branch.version": "It counts the writes to this database.",
    "Share": "It names a user of this installation, and a file must not grant access.",
    "Job": "Work for this installation's worker, which the next request asks for again.",
    "LogReading": "It describes a file on this machine.",
}
# An import makes these anew from the revisions, in an order of its own.
REBUILT = {"TierIndex", "TierMessage", "TierIndex_older", "Fold", "Summary", "Release"}


@cache
def tables():
    """Each model whose rows belong to a session, with the lookup that leads there. It follows those it refers to."""
    every = list(apps.get_app_config("agent_sessions").get_models(include_auto_created=True))
    paths = {models.Session: "pk"}
    for _ in every:
        for model in (each for each in every if each not in paths):
            links = [field for field in model._meta.fields if field.related_model in every]
            inner = [field for field in links if field.related_model in paths]
            if inner and all(field in inner or not _belongs(field.related_model) for field in links):
                paths[model] = f"{inner[0].name}__{paths[inner[0].related_model]}"
    return paths


def _belongs(model):
    related = {field.related_model for field in model._meta.fields} - {None, model}
    return model is models.Session or any(map(_belongs, related))


def portrait(session, left_out=NOT_AFTER_IMPORT):
    """By table, its rows as texts that do not depend on the ids of rows."""
    names = {}  # by model and id, a hash of the row
    found = {}
    for model, path in tables().items():
        table = model.__name__
        if table in left_out:
            continue
        fields = [f for f in model._meta.fields if not f.primary_key and f"{table}.{f.name}" not in left_out]
        rows = []
        for row in model._base_manager.filter(**{path: session.pk}).order_by("pk").values():
            rows.append({field.name: _shown(field, row[field.attname], names, session) for field in fields})
            names[model, row["id"]] = "this" if model is models.Session else _hash(rows[-1])
        found[table] = sorted(rows, key=str) if table in REBUILT else rows
    return found


def _shown(field, value, names, session):
    model = field.related_model
    if value is None:
        return None
    if model is User:
        return "owner" if value == session.owner_id else User.objects.get(pk=value).username
    if model:
        if (model, value) not in names:  # a row that sessions share, such as content
            row = model._base_manager.filter(pk=value).values().get()
            own = (each for each in model._meta.fields if not each.primary_key)
            names[model, value] = _hash([_shown(each, row[each.attname], names, session) for each in own])
        return names[model, value]
    if value and (packed := exports.VALUES.get((field.model, field.name))):  # 1 and 1.0 are packed differently
        return repr(unpack(decompress(value) if packed[1] else value, packed[0]))
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    return bytes(value).hex() if isinstance(value, bytes | memoryview) else str(value)


def _hash(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def portraits(user_id, left_out=NOT_AFTER_IMPORT):
    return [portrait(each, left_out) for each in models.Session.objects.filter(owner=user_id).order_by("pk")]


def assert_equal(copies, originals):
    """Row by row, so that a failure names the table and the field."""
    for copy, original in zip(copies, originals, strict=True):
        for table, rows in original.items():
            assert len(copy[table]) == len(rows), table
            for n, (new, old) in enumerate(zip(copy[table], rows, strict=True)):
                differing = {name: (old[name], new[name]) for name in old if new[name] != old[name]}
                assert not differing, f"{table} {n}: {differing}"


def check_export(user, folder):
    """All of the user's sessions, in one file. The importer takes over the user's name, as after a move."""
    path = folder / "all.jsonl"
    path.write_bytes(
        b"".join(line for each in user.agent_sessions.order_by("pk") for line in exports.export_lines(each))
    )
    User.objects.filter(pk=user.pk).update(username=f"{user.username}-before")
    importer = User.objects.create(username=user.username)
    report = imports.ImportReport()
    imports.read_files(importer.pk, imports.find([path], report), report)
    assert report.failed == [], report.failed
    assert_equal(portraits(importer.pk), portraits(user.pk))


def check_backup(user_ids, folder):
    """By the commands, into a new data folder."""
    here = Server()
    there = Server(folder / "home", FOLDCTL_SECRET_KEY=settings.SECRET_KEY)
    here.command("backup", folder / "backup")
    there.command("restore", folder / "backup")
    script = (
        "import json\nfrom tests.round_trips import NOT_AFTER_RESTORE, portraits\n"
        f"print(json.dumps([portraits(pk, NOT_AFTER_RESTORE) for pk in {user_ids}]))"
    )
    for user_id, restored in zip(user_ids, json.loads(there.python(script)), strict=True):
        assert_equal(restored, portraits(user_id, NOT_AFTER_RESTORE))
