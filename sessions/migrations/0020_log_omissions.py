import re
from typing import Any

from django.db import migrations, models


def join_worktrees(apps: Any, schema_editor: Any) -> None:
    """Sessions in Claude Code's worktrees go to their repository's project."""
    sessions = apps.get_model("agent_sessions", "Session")._base_manager
    for folder in set(sessions.filter(project__contains="worktrees").values_list("project", flat=True)):
        main = re.sub(r"[/\\]\.claude[/\\]worktrees[/\\][^/\\]+", "", folder)
        sessions.filter(project=folder).update(project=main)


class Migration(migrations.Migration):
    dependencies = [("agent_sessions", "0019_obstacles")]

    operations = [
        migrations.AddField("logreading", "unbilled_calls", models.IntegerField(default=0)),
        migrations.AddField("logreading", "unknown_records", models.JSONField(default=dict)),
        migrations.RunPython(join_worktrees, migrations.RunPython.noop),
    ]
