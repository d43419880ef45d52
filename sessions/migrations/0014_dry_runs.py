"""Dry runs wait beside the planner's revision, and what a rejection or an undo held back is shown as paused."""

from contextlib import suppress
from typing import Any

import msgspec
from django.db import migrations, models

APP = "agent_sessions"


def fill(apps: Any, editor: object) -> None:
    apps.get_model(APP, "Revision").objects.filter(state="proposed", asked_by__isnull=False).update(dry_run=True)
    branches = apps.get_model(APP, "Branch").objects.filter(aside=False, session__live=True)
    latest = dict(branches.order_by("active_at", "number").values_list("session", "meter"))
    for session_id, meter in latest.items():
        with suppress(msgspec.DecodeError):  # a damaged one must not stop the upgrade
            if msgspec.msgpack.decode(meter).get("held"):
                apps.get_model(APP, "Session").objects.filter(pk=session_id).update(paused=True)


class Migration(migrations.Migration):
    dependencies = [
        ("agent_sessions", "0013_log_files"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="revision",
            name="one_open_revision",
        ),
        migrations.AddField(
            model_name="revision",
            name="dry_run",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="revision",
            name="pins",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="revision",
            name="unpins",
            field=models.JSONField(default=list),
        ),
        migrations.AlterField(
            model_name="revision",
            name="state",
            field=models.CharField(
                choices=[
                    ("proposed", "Proposed"),
                    ("approved", "Approved"),
                    ("applied", "Applied"),
                    ("undone", "Undone"),
                    ("rejected", "Rejected"),
                    ("superseded", "Superseded"),
                    ("discarded", "Discarded"),
                ],
                db_index=True,
                max_length=10,
            ),
        ),
        migrations.AddConstraint(
            model_name="revision",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    ("state", "approved"), models.Q(("dry_run", False), ("state", "proposed")), _connector="OR"
                ),
                fields=("branch",),
                name="one_open_revision",
            ),
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
