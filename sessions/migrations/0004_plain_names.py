from typing import Any

from django.conf import settings
from django.db import migrations, models
from django.db.models.functions import Concat, Substr

JOB_KINDS = {
    "planning.prepare": "prepare_fold",
    "memory.deliver": "deliver_memory",
    "import_jobs.scan": "import_logs",
    "import_jobs.upload": "import_upload",
    "comparing.compare": "simulate",
    "demo.make": "make_demo",
}


def rename_job_kinds(apps: Any, editor: object) -> None:
    """A key starts with its job's kind."""
    jobs = apps.get_model("agent_sessions", "Job").objects
    renames = [(jobs.filter(key__endswith=":compact"), "planning.prepare", "summarize")]
    renames += [(jobs.all(), old, new) for old, new in JOB_KINDS.items()]
    for found, old, new in renames:
        key = Concat(models.Value(new), Substr("key", len(old) + 1))
        found.filter(kind=old).update(kind=new, key=key)


class Migration(migrations.Migration):
    dependencies = [("agent_sessions", "0003_conversations_apart")]

    operations = [
        migrations.RenameModel("Act", "AuditEntry"),
        migrations.RenameModel("Damaged", "DamagedLine"),
        migrations.RemoveConstraint("learned", "one_lesson"),
        migrations.RenameModel("Learned", "ModelLimit"),
        migrations.AlterField(
            "modellimit",
            "owner",
            models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="model_limits"),
        ),
        migrations.AddConstraint(
            "modellimit", models.UniqueConstraint(fields=("owner", "upstream", "model"), name="one_model_limit")
        ),
        migrations.RemoveIndex("branch", "branch_tip"),
        migrations.RenameField("branch", "tip", "history_hash"),
        migrations.AddIndex(
            "branch",
            models.Index(
                fields=["history_hash"], condition=models.Q(history_hash__isnull=False), name="branch_history_hash"
            ),
        ),
        migrations.RemoveIndex("message", "message_clue"),
        migrations.RenameField("message", "clue", "reply_hash"),
        migrations.AddIndex(
            "message",
            models.Index(
                fields=["reply_hash"], condition=models.Q(reply_hash__isnull=False), name="message_reply_hash"
            ),
        ),
        migrations.RemoveIndex("event", "event_mark"),
        migrations.RenameField("event", "mark", "kind"),
        migrations.RenameField("event", "lines", "thresholds"),
        migrations.AddIndex(
            "event", models.Index(fields=["kind", "-id"], condition=~models.Q(kind="profile"), name="event_kind")
        ),
        migrations.RenameField("installation", "key_print", "key_fingerprint"),
        migrations.RenameField("secret", "sieve", "prefilter"),
        migrations.RenameField("job", "most_attempts", "max_attempts"),
        migrations.AlterField(
            "job",
            "kind",
            models.CharField(
                max_length=100,
                choices=[
                    ("prepare_fold", "Prepare Fold"),
                    ("summarize", "Summarize"),
                    ("deliver_memory", "Deliver Memory"),
                    ("import_logs", "Import Logs"),
                    ("import_upload", "Import Upload"),
                    ("simulate", "Simulate"),
                    ("make_demo", "Make Demo"),
                ],
            ),
        ),
        migrations.RunPython(rename_job_kinds),
    ]
