"""A session says what keeps it from folding, and a route's three flags for the client's tools become one state."""

from contextlib import suppress
from typing import Any

import msgspec
from django.db import migrations, models

from sessions import old_formats

APP = "agent_sessions"


def join_flags(apps: Any, editor: object) -> None:
    apps.get_model(APP, "Session")._base_manager.filter(server_held=True).update(obstacle="server_held")
    branches = apps.get_model(APP, "Branch").objects
    for pk, packed in list(branches.values_list("pk", "route")):
        # Damage must not stop the upgrade; `verify` reports it.
        with suppress(msgspec.DecodeError):
            route = msgspec.msgpack.decode(packed, type=dict)
            if (new := old_formats.upgrade_route(route)) != route:
                branches.filter(pk=pk).update(route=msgspec.msgpack.encode(new))


class Migration(migrations.Migration):
    dependencies = [(APP, "0018_billed_tier_and_hour")]

    operations = [
        migrations.AddField("session", "obstacle", models.CharField(blank=True, default="", max_length=32)),
        migrations.RunPython(join_flags, migrations.RunPython.noop),
    ]
