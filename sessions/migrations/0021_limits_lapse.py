from typing import Any

import django.utils.timezone
from django.db import migrations, models


def forget_unconfirmed(apps: Any, editor: object) -> None:
    """0.2.0 blamed its options or tools whenever one retry without them worked. What a provider stated is kept."""
    learned = apps.get_model("agent_sessions", "ModelLimit").objects
    learned.filter(limit=None, window=None, binds=False).delete()
    learned.update(refuses_options=False, refuses_tools_from=None)


class Migration(migrations.Migration):
    dependencies = [("agent_sessions", "0020_log_omissions")]

    operations = [
        migrations.AddField("modellimit", "learned_at", models.DateTimeField(default=django.utils.timezone.now)),
        migrations.RunPython(forget_unconfirmed, migrations.RunPython.noop),
    ]
