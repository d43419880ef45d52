from typing import Any

import zstandard
from django.db import migrations, models


def compress(apps: Any, schema_editor: Any) -> None:
    contents, last = apps.get_model("agent_sessions", "Content").objects, 0
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    while batch := list(contents.filter(pk__gt=last).exclude(text="").order_by("pk").values_list("pk", "text")[:200]):
        for last, text in batch:
            contents.filter(pk=last).update(searched=compressor.compress(text.encode()))


class Migration(migrations.Migration):
    dependencies = [("agent_sessions", "0001_initial")]

    operations = [
        migrations.AlterField("request", "response_id", models.CharField(blank=True, max_length=200)),
        migrations.AddIndex(
            "request",
            models.Index(fields=["response_id"], condition=~models.Q(response_id=""), name="request_response"),
        ),
        migrations.AddField("content", "searched", models.BinaryField(default=b"")),
        migrations.RunPython(compress),
        migrations.RemoveField("content", "text"),
    ]
