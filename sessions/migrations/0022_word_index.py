from typing import Any

import django.db.models.deletion
from django.db import migrations, models

INDEX = {
    "sqlite": [
        """CREATE VIRTUAL TABLE agent_sessions_words USING fts5(
            hashes, content=agent_sessions_searchchunk, content_rowid=id, detail=none, columnsize=0, tokenize=ascii
        )""",
        """CREATE TRIGGER agent_sessions_words_insert AFTER INSERT ON agent_sessions_searchchunk BEGIN
            INSERT INTO agent_sessions_words (rowid, hashes) VALUES (new.id, new.hashes);
        END""",
        """CREATE TRIGGER agent_sessions_words_delete AFTER DELETE ON agent_sessions_searchchunk BEGIN
            INSERT INTO agent_sessions_words (agent_sessions_words, rowid, hashes)
            VALUES ('delete', old.id, old.hashes);
        END""",
    ],
    "postgresql": [
        """CREATE INDEX agent_sessions_words ON agent_sessions_searchchunk
            USING gin (string_to_array(hashes, ' ')) WITH (gin_pending_list_limit = 512)""",
        # Samples would outlast a purge, and would have the planner scan the table for a common word.
        "ALTER INDEX agent_sessions_words ALTER COLUMN 1 SET STATISTICS 0",
    ],
}


def add_index(apps: Any, editor: Any) -> None:
    for statement in INDEX[editor.connection.vendor]:
        editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("agent_sessions", "0021_limits_lapse")]

    operations = [
        migrations.CreateModel(
            name="SearchChunk",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("hashes", models.TextField()),
                (
                    "content",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="search_chunks",
                        to="agent_sessions.content",
                    ),
                ),
            ],
        ),
        migrations.RunPython(add_index),
        # A filter now says that its messages are in the word index too. The worker makes both.
        migrations.RunSQL("DELETE FROM agent_sessions_searchfilter"),
    ]
