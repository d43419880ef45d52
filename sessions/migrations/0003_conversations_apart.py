from typing import Any

from django.db import migrations, models


def forget_limits(apps: Any, editor: object) -> None:
    """A stored limit may be a window less one request's output allowance, and nothing says which are."""
    lessons = apps.get_model("agent_sessions", "Learned").objects
    lessons.filter(binds=False).delete()
    lessons.update(limit=None)


class Migration(migrations.Migration):
    dependencies = [("agent_sessions", "0002_search_text_under_zstd")]

    operations = [
        migrations.RemoveField(model_name="tombstone", name="witness"),
        migrations.AddField(model_name="branch", name="tip", field=models.BigIntegerField(null=True)),
        migrations.AddField(model_name="learned", name="window", field=models.BigIntegerField(null=True)),
        migrations.AddIndex(
            model_name="branch",
            index=models.Index(condition=models.Q(("tip__isnull", False)), fields=["tip"], name="branch_tip"),
        ),
        migrations.RunPython(forget_limits, migrations.RunPython.noop),
    ]
