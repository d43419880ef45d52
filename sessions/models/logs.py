"""Agents' log files: those that need not be read again, and the folders that the server follows."""

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from sessions.models.archive import Session


class LogFile(models.Model):
    """A file as it was when an import last read it. Losing the row costs only time."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="+", db_index=False)
    path_hash = models.BigIntegerField()
    stamp = models.BigIntegerField()  # a hash of its size, its times and the version that read it
    sessions = models.IntegerField(default=0)  # it has fewer readings than this once one of them is deleted
    passed_over = models.IntegerField(default=0)  # itself or its members, for not being logs
    deleted = models.IntegerField(default=0)  # sessions left out because their owner had deleted them
    failed = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "path_hash"], name="one_log_file")]


class LogReading(models.Model):
    """A session that a file holds, with the figures that are slow to count."""

    file = models.ForeignKey(LogFile, models.CASCADE, related_name="readings")
    session = models.ForeignKey(Session, models.CASCADE, related_name="+")
    format = models.CharField(max_length=32)
    inherited_calls = models.IntegerField()
    unknown_records = models.JSONField(default=dict)  # how many of each type
    unbilled_calls = models.IntegerField(default=0)
    version = models.BigIntegerField()  # the session's, when the two below were counted
    tool_calls = models.IntegerField()
    tokens = models.BigIntegerField()


class FollowedFolder(models.Model):
    """A folder of the server's whose new and grown logs its owner has agreed to have imported."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="followed_folders", db_index=False)
    path = models.CharField(max_length=500)
    due_at = models.DateTimeField(default=timezone.now)  # when to look again; during a check, when its lease ends
    checked_at = models.DateTimeField(null=True)
    missing = models.BooleanField(default=False)  # at the last check
    failed = models.IntegerField(default=0)  # files that could not be read, then

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "path"], name="one_followed_folder")]
