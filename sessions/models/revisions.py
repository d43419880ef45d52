"""Revisions, and the record of every decision."""

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from sessions.models.archive import Branch, Entry, Session


class Revision(models.Model):
    class State(models.TextChoices):
        PROPOSED = "proposed"
        APPROVED = "approved"
        APPLIED = "applied"
        UNDONE = "undone"
        REJECTED = "rejected"
        SUPERSEDED = "superseded"

    OPEN = (State.PROPOSED, State.APPROVED)
    MOVES = {
        State.PROPOSED: (State.APPROVED, State.REJECTED, State.SUPERSEDED),
        State.APPROVED: (State.APPLIED, State.REJECTED, State.SUPERSEDED),
        State.APPLIED: (State.UNDONE,),
    }

    session = models.ForeignKey(Session, models.CASCADE, related_name="revisions", db_index=False)
    branch = models.ForeignKey(Branch, models.CASCADE, related_name="revisions")
    number = models.IntegerField()  # in the session; the ledger knows it by this
    state = models.CharField(max_length=10, choices=State, db_index=True)
    kind = models.CharField(max_length=8)  # fold, summary or release; the first two may carry releases as well
    cause = models.CharField(max_length=10)
    version = models.IntegerField()  # of the ledger that it was planned on
    length = models.IntegerField()  # of the history then
    entries = models.IntegerField()  # and of the ledger
    packed = models.BinaryField()  # the engine's Change, until `entry` takes it over
    entry = models.OneToOneField(Entry, models.RESTRICT, null=True, related_name="+")
    figures = models.JSONField()  # the engine's Figures
    asked_by = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    decided_by = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    automatic = models.BooleanField(default=False)  # approved itself
    created_at = models.DateTimeField(default=timezone.now)
    changed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["session", "number"], name="one_revision"),
            models.UniqueConstraint(
                fields=["branch"], condition=models.Q(state__in=["proposed", "approved"]), name="one_open_revision"
            ),
        ]


class Event(models.Model):
    """A decision and its reason. It points at messages; the only words in it are a reason that someone gave."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="events")
    branch = models.IntegerField(null=True)  # its number
    revision = models.IntegerField(null=True)  # its number
    at = models.DateTimeField(default=timezone.now)
    kind = models.CharField(max_length=20)
    reason = models.CharField(max_length=40, blank=True)
    by = models.CharField(max_length=150, blank=True)  # a person's name or "model"; empty for the policy
    thresholds = models.BinaryField(null=True)  # those in force; `services.archive.events.thresholds_of` reads them
    data = models.JSONField(default=dict)

    class Meta:
        indexes = [models.Index(fields=["kind", "-id"], condition=~models.Q(kind="profile"), name="event_kind")]
