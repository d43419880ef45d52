"""History. Content is stored once by hash; messages, entries and a branch's two lists only ever grow."""

import secrets
from typing import Any

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from sessions.engine.conditions.meter import Usage
from sessions.engine.history.messages import label


def new_epoch() -> int:
    return secrets.randbits(62)


class Published(models.Manager["Session"]):
    def get_queryset(self) -> "models.QuerySet[Session]":
        return super().get_queryset().filter(owner__isnull=False)


class Session(models.Model):
    # A session that an import is still writing is staged. It has no owner yet, so no query by owner finds its rows.
    owner = models.ForeignKey(User, models.CASCADE, null=True, related_name="agent_sessions")
    staged_for = models.ForeignKey(User, models.CASCADE, null=True, related_name="+", db_index=False)
    staged_until = models.DateTimeField(null=True)  # the import's lease; null once its rows are being discarded
    key = models.CharField(max_length=200, blank=True)  # the agent's own session id
    agent = models.CharField(max_length=100, blank=True)
    title = models.CharField(max_length=200, blank=True)
    project = models.CharField(max_length=500, blank=True)
    model = models.CharField(max_length=200, blank=True)
    format = models.CharField(max_length=32, blank=True)  # of the log that it was imported from
    live = models.BooleanField(default=False)  # has passed through us; if not, a fold is only a dry run
    server_held = models.BooleanField(default=False)  # some requests left their history with the provider
    subscription = models.CharField(max_length=16, blank=True, default="")  # whose login it last used
    quota = models.JSONField(default=list)  # that subscription's windows, as its provider last reported them
    created_at = models.DateTimeField(default=timezone.now)
    active_at = models.DateTimeField(default=timezone.now)

    version = models.BigIntegerField(default=0)  # rises with each write, which it also serialises
    epoch = models.BigIntegerField(default=new_epoch)  # changes when stored rows do, so that caches start again
    next_item = models.IntegerField(default=1)
    pinned = models.JSONField(default=list)
    paused = models.BooleanField(default=False)  # by a person: no automatic revisions short of the limit

    # The latest request of the main conversation.
    prompt = models.BigIntegerField(default=0)
    unfolded = models.BigIntegerField(default=0)  # its whole history, with what the client's compactions took out
    limit = models.BigIntegerField(null=True)
    obstacle = models.CharField(max_length=32, blank=True, default="")  # a key of `remedies.OBSTACLES`
    # Sums over its requests.
    calls = models.IntegerField(default=0)
    sent = models.BigIntegerField(default=0)
    baseline_sent = models.BigIntegerField(default=0)
    cost = models.FloatField(default=0)
    baseline_cost = models.FloatField(default=0)

    with_staged = models.Manager["Session"]()
    objects = Published()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "key"], condition=~models.Q(key=""), name="one_key")]
        indexes = [models.Index(fields=["owner", "-active_at"])]

    @property
    def user_id(self) -> int:
        """Its owner, or the user whom it is staged for."""
        user_id = self.owner_id or self.staged_for_id
        assert user_id
        return user_id

    @property
    def saved(self) -> float:
        return self.baseline_cost - self.cost

    @property
    def saved_tokens(self) -> int:
        return self.baseline_sent - self.sent


class Content(models.Model):
    """A message, or a request's head, as the client sent it."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="+", db_index=False)
    digest = models.BinaryField()  # SHA-256 of the protocol's name and the bytes
    protocol = models.CharField(max_length=16)
    size = models.IntegerField()
    searched = models.BinaryField(default=b"")  # its case-folded text, under zstd; empty for a head
    packed = models.BinaryField()  # the bytes, under zstd

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "digest"], name="one_content")]


class Message(models.Model):
    session = models.ForeignKey(Session, models.CASCADE, related_name="messages", db_index=False)
    seq = models.IntegerField()
    content = models.ForeignKey(Content, models.RESTRICT, related_name="messages")
    role = models.CharField(max_length=9)
    reply_hash = models.BigIntegerField(null=True)  # of a reply; finds the sessions that may share it
    shape = models.BinaryField()  # the engine's Message
    redacted = models.BooleanField(default=False)  # by a purge or a deletion; `shape` describes it as it was sent

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "seq"], name="one_message")]
        indexes = [
            models.Index(fields=["reply_hash"], condition=models.Q(reply_hash__isnull=False), name="message_reply_hash")
        ]


class Entry(models.Model):
    """One ledger entry. Branches share entries as they share messages."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="entries", db_index=False)
    seq = models.IntegerField()
    at = models.IntegerField()  # the seq of the first message to arrive after it
    packed = models.BinaryField()  # the engine's Entry

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "seq"], name="one_entry")]


class Branch(models.Model):
    class Kind(models.TextChoices):
        MAIN = "main"
        RETRY = "retry"
        REWIND = "rewind"
        FORK = "fork"
        COMPACTION = "compaction"  # the client dropped or summarised part of its history
        SUBAGENT = "subagent"
        SIDE = "side"  # a title request or the like

    session = models.ForeignKey(Session, models.CASCADE, related_name="branches", db_index=False)
    number = models.IntegerField()
    parent = models.IntegerField(null=True)  # its number
    kind = models.CharField(max_length=10, choices=Kind)
    aside = models.BooleanField(default=False)  # a sub-agent or side request, or a branch of one
    shared = models.IntegerField(default=0)  # leading messages in common with the parent
    thread = models.CharField(max_length=200, blank=True, db_index=True)  # the client's id for this conversation
    protocol = models.CharField(max_length=16)
    path = models.JSONField(default=list)  # slots, as ranges
    ledger = models.JSONField(default=list)  # entry seqs, as ranges
    head = models.ForeignKey(Content, models.RESTRICT, null=True, related_name="+")
    history_hash = models.BigIntegerField(null=True)  # of its latest request's history, if that came with no id
    route = models.BinaryField()
    meter = models.BinaryField()
    version = models.BigIntegerField(default=0)  # the session's, when this row last changed
    active_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "number"], name="one_branch")]
        indexes = [
            models.Index(
                fields=["history_hash"], condition=models.Q(history_hash__isnull=False), name="branch_history_hash"
            )
        ]


class Request(models.Model):
    """One model call. Under its branch's first `entries` ledger entries, the first `length` messages were sent."""

    class Purpose(models.TextChoices):
        STEP = "step"
        ROUND = "round"  # after calls to the context tools
        SUMMARY = "summary"  # our own call to the summary model
        SIDE = "side"  # the client's call beside its conversation, as for a title; only its usage is kept
        UNFOLDED = "unfolded"  # passed through: the provider holds the history, or refused our surface

    OUTSIDE_HISTORY = (Purpose.SUMMARY, Purpose.SIDE)  # these were not sent the branch's surface
    PENDING = 0
    CLIENT_LEFT = 499
    BROKEN = 598

    session = models.ForeignKey(Session, models.CASCADE, related_name="requests")
    branch = models.ForeignKey(Branch, models.CASCADE, related_name="requests")
    purpose = models.CharField(max_length=8, choices=Purpose, default=Purpose.STEP)
    at = models.DateTimeField(default=timezone.now)
    model = models.CharField(max_length=200)
    status = models.IntegerField(default=PENDING)
    milliseconds = models.IntegerField(default=0)
    response_id = models.CharField(max_length=200, blank=True)
    imported = models.BooleanField(default=False)

    head = models.ForeignKey(Content, models.RESTRICT, null=True, related_name="+")
    length = models.IntegerField()
    entries = models.IntegerField(default=0)
    hidden = models.JSONField(default=list)  # seqs of this reply's earlier hidden rounds

    estimated = models.BooleanField(default=True)  # `prompt` is our count, since the provider gave none
    prompt = models.BigIntegerField(default=0)
    cache_read = models.BigIntegerField(default=0)
    cache_write = models.BigIntegerField(default=0)
    long_write = models.BigIntegerField(null=True)  # of those writes, the ones kept for an hour; null if not reported
    output = models.BigIntegerField(default=0)
    tier = models.CharField(max_length=200, blank=True, default="")  # as in `Usage`
    unfolded = models.BigIntegerField(default=0)  # the whole history, on the provider's scale
    baseline = models.BigIntegerField(default=0)  # prompt tokens of the calls that the client would have made
    cost = models.FloatField(null=True)  # dollars; null for a model without prices
    baseline_cost = models.FloatField(null=True)
    revised = models.BooleanField(default=False)  # the first request after a revision or an undo
    miss = models.CharField(max_length=8, blank=True)  # revision, expiry, client or provider

    class Meta:
        indexes = [models.Index(fields=["response_id"], condition=~models.Q(response_id=""), name="request_response")]

    @staticmethod
    def usage_columns(usage: Usage) -> dict[str, Any]:
        names = "prompt", "cache_read", "cache_write", "long_write", "output"
        return {name: getattr(usage, name) for name in names} | {"tier": label(usage.tier)}


class DamagedLine(models.Model):
    """A line of a log that could not be read, kept as it was."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="damaged")
    file = models.TextField()
    line = models.PositiveIntegerField()
    reason = models.TextField()
    raw = models.BinaryField()
