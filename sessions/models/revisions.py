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
        DISCARDED = "discarded"  # a dry run. Its row stays so that an old page's number cannot come to mean another.

    OPEN = (State.PROPOSED, State.APPROVED)
    MOVES = {
        State.PROPOSED: (State.APPROVED, State.REJECTED, State.SUPERSEDED, State.DISCARDED),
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
    dry_run = models.BooleanField(default=False)  # until it is approved, the planner does not know of it
    # Items that a person has pinned or unpinned in it. The session's own pins change once it is approved.
    pins = models.JSONField(default=list)
    unpins = models.JSONField(default=list)
    created_at = models.DateTimeField(default=timezone.now)
    changed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["session", "number"], name="one_revision"),
            models.UniqueConstraint(
                fields=["branch"],
                condition=models.Q(state="approved") | models.Q(state="proposed", dry_run=False),
                name="one_open_revision",
            ),
        ]

    @property
    def is_preview(self) -> bool:
        """A dry run that nobody has decided on."""
        return self.dry_run and self.state == self.State.PROPOSED

    @property
    def is_trial(self) -> bool:
        """A preview that is called a dry run. Queued releases wait beside a fold as one too, but are meant."""
        return self.is_preview and self.kind != "release"

    def rivals(self) -> list["Revision"]:
        """The branch's other revisions that wait for a person or have their approval. Only one of them can apply."""
        pending = getattr(self.branch, "pending", None) or self.unsettled().filter(branch=self.branch_id)
        return [one for one in pending if one != self and (one.is_chosen or not one.automatic)]

    @classmethod
    def unsettled(cls) -> models.QuerySet["Revision"]:
        """Those that may still apply. A list prefetches them as its branches' `pending`, for `rivals`."""
        return cls.objects.filter(state__in=cls.OPEN).defer("packed").order_by("number")

    @property
    def is_chosen(self) -> bool:
        """A person approved it, or asked for it with "Compact now", and it has yet to apply."""
        return self.state == self.State.APPROVED and (not self.automatic or self.asked_by_id is not None)

    @property
    def is_planners(self) -> bool:
        """The planner proposed it, although a person may have reworked it since."""
        return not self.dry_run and not (self.automatic and self.asked_by_id)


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
