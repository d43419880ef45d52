"""What each revision does, in a form that can be queried.

The ledger decides the surface and holds the texts; these rows hold none. They exist from the moment that a revision is
proposed, so filter by `revision__state` for those that were applied.
"""

from django.db import models

from sessions.models.archive import Message, Session
from sessions.models.revisions import Revision


class TierIndex(models.Model):
    """The messages that a fold or a summary is the first to hide, and the older tiers that it points to."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="tiers")
    revision = models.OneToOneField(Revision, models.CASCADE, related_name="tier")
    name = models.CharField(max_length=50)  # as the model reads it; it recurs if a span is folded again
    first_seq = models.IntegerField()
    last_seq = models.IntegerField()
    message_count = models.IntegerField()
    messages = models.ManyToManyField(Message, through="TierMessage", related_name="tiers")  # each as first sent
    older = models.ManyToManyField("self", symmetrical=False, related_name="newer")

    @property
    def replacement(self) -> "Replacement":
        return self.summary if hasattr(self, "summary") else self.fold


class TierMessage(models.Model):
    tier = models.ForeignKey(TierIndex, models.CASCADE, related_name="+", db_index=False)
    message = models.ForeignKey(Message, models.CASCADE, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tier", "message"], name="one_tier_message")]


class Replacement(models.Model):
    """A text that takes the place of its tier's messages."""

    revision = models.OneToOneField(Revision, models.CASCADE)
    tier = models.OneToOneField(TierIndex, models.CASCADE)
    cut = models.IntegerField()  # the seq of the first message of the tail that stays
    tokens = models.IntegerField()  # of the text

    class Meta:
        abstract = True


class Fold(Replacement):
    """Its text is an extractive index."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="folds")


class Summary(Replacement):
    """Its text was written by a model."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="summaries")


class Release(models.Model):
    """One tool result or attachment, replaced by a placeholder."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="releases")
    revision = models.ForeignKey(Revision, models.CASCADE, related_name="releases")
    item = models.IntegerField()  # 19 for §T19§
    tokens = models.IntegerField()  # of the placeholder
