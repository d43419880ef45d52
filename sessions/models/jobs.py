from datetime import timedelta

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from sessions.models.archive import Session


class Job(models.Model):
    """Work for a Celery worker. The row is the truth; the broker only carries its id."""

    class Kind(models.TextChoices):
        """Each names a task in `sessions.tasks`. They are stored and the API shows them, so they must not change."""

        PREPARE_FOLD = "prepare_fold"
        SUMMARIZE = "summarize"
        DELIVER_MEMORY = "deliver_memory"
        IMPORT_LOGS = "import_logs"
        IMPORT_UPLOAD = "import_upload"
        SIMULATE = "simulate"
        MAKE_DEMO = "make_demo"

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"

    UNFINISHED = (State.QUEUED, State.RUNNING)
    REVISING = (Kind.PREPARE_FOLD, Kind.SUMMARIZE)
    LATE = timedelta(minutes=2)  # a job that no worker has taken up for so long is overdue

    owner = models.ForeignKey(User, models.CASCADE, related_name="jobs")
    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="jobs")
    kind = models.CharField(max_length=100, choices=Kind)
    key = models.CharField(max_length=200)  # at most one unfinished job has it
    arguments = models.JSONField(default=dict)
    state = models.CharField(max_length=8, choices=State, default=State.QUEUED)
    attempts = models.IntegerField(default=0)
    max_attempts = models.IntegerField(default=3)
    due_at = models.DateTimeField(default=timezone.now)  # when to start; while running, when the lease ends
    done = models.BigIntegerField(default=0)
    total = models.BigIntegerField(default=0)
    result = models.JSONField(null=True)
    error = models.TextField(blank=True)
    error_source = models.JSONField(null=True)  # the error's message and parameters, for a page to translate
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["key"], condition=models.Q(state__in=["queued", "running"]), name="one_job")
        ]
        indexes = [models.Index(fields=["state", "due_at"])]
