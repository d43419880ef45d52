"""A session's history now counts the messages that its client's compactions took out."""

from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from django.db import migrations
from django.db.models import F

APP = "agent_sessions"


def count_compacted(apps: Any, editor: object, sign: int = 1) -> None:
    sessions = apps.get_model(APP, "Session").objects
    for pk in set(sessions.filter(branches__kind="compaction").values_list("pk", flat=True)):
        # Damage must not stop the upgrade; `verify` reports it.
        with suppress(msgspec.DecodeError, LookupError, TypeError, AttributeError):
            sessions.filter(pk=pk).update(unfolded=F("unfolded") + sign * compacted_tokens(sessions.get(pk=pk)))


def compacted_tokens(session: Any) -> int:
    branches = {branch.number: branch for branch in session.branches.all()}
    shapes = dict(session.messages.values_list("seq", "shape"))
    branch = max(branches.values(), key=lambda each: (not each.aside, each.active_at, each.number))
    counted = slots_of(branch)
    tokens = 0.0
    while branch.parent is not None and branch.kind != "subagent":
        parent = branches.pop(branch.parent)
        if branch.kind == "compaction":
            dropped = slots_of(parent) - counted
            scale = msgspec.msgpack.decode(parent.meter).get("scale", 1)
            tokens += scale * sum(msgspec.msgpack.decode(shapes[slot])["tokens"] for slot in dropped)
            counted |= dropped
        branch = parent
    return round(tokens)


def slots_of(branch: Any) -> set[int]:
    return {slot for first, last in branch.path for slot in range(first, last + 1)}


class Migration(migrations.Migration):
    dependencies = [(APP, "0014_dry_runs")]

    operations = [migrations.RunPython(count_compacted, partial(count_compacted, sign=-1))]
