from django.apps.registry import Apps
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


def rename_job_kinds(apps: Apps, editor: object) -> None:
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
