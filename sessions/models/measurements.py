from django.db import models

from sessions.models.archive import Session


class Measurement(models.Model):
    """Figures worked out from one session. They hold only while its version and epoch are these."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="measurements", db_index=False)
    kind = models.CharField(max_length=32)
    edition = models.IntegerField()  # of the method, so that an upgrade can outdate them
    version = models.BigIntegerField()
    epoch = models.BigIntegerField()
    summary = models.BinaryField()  # read for many sessions at once
    detail = models.BinaryField()  # read for a few; under zstd

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "kind"], name="one_measurement")]
