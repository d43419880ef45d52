"""What must not be archived again. Both hold only hashes, keyed by the server's secret key."""

from django.contrib.auth.models import User
from django.db import models


class Tombstone(models.Model):
    """A message or the id of a deleted session."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="+", db_index=False)
    digest = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "digest"], name="one_tombstone")]


class Secret(models.Model):
    """One spelling of a purged secret."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="+", db_index=False)
    digest = models.BinaryField()
    length = models.IntegerField()  # in bytes
    prefilter = models.BinaryField()  # see `services.removal.scrubbing`

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "digest"], name="one_secret")]
