"""Who may come in, what they may see, and what they did."""

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from sessions.models.archive import Session


class Account(models.Model):
    user = models.OneToOneField(User, models.CASCADE, primary_key=True)
    version = models.BigIntegerField(default=0)  # changes with anything that a process caches about this user
    retention_days = models.PositiveIntegerField(null=True)  # sessions idle for longer are deleted


class Token(models.Model):
    """The token itself is derived from `nonce` and the server's secret key, so the database alone does not give it."""

    class Kind(models.TextChoices):
        GATEWAY = "gateway"
        API = "api"

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    kind = models.CharField(max_length=8, choices=Kind)
    name = models.CharField(max_length=100)
    nonce = models.CharField(max_length=32, unique=True)
    created_at = models.DateTimeField(default=timezone.now)
    revoked_at = models.DateTimeField(null=True)


class TurnedAway(models.Model):
    """An agent's latest model call that the gateway itself refused, and that therefore belongs to no session."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="+", db_index=False)
    agent = models.CharField(max_length=100, blank=True)
    at = models.DateTimeField(default=timezone.now)
    code = models.CharField(max_length=32)  # a key of `remedies.FAILURES`
    said = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "agent"], name="one_turned_away")]


class SignInLink(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()


class SignInAttempt(models.Model):
    """A password that was tried and has not proved right."""

    name = models.BigIntegerField()  # a keyed hash: people type passwords into the wrong field
    address = models.CharField(max_length=64)
    at = models.DateTimeField(default=timezone.now, db_index=True)


class Share(models.Model):
    class Level(models.TextChoices):
        VIEW = "view"
        APPROVE = "approve"

    session = models.ForeignKey(Session, models.CASCADE, related_name="shares", db_index=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="shares")
    level = models.CharField(max_length=8, choices=Level)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "user"], name="one_share")]


class AuditEntry(models.Model):
    """One line of the audit trail. It outlives its session and its people, and holds none of a session's text."""

    at = models.DateTimeField(default=timezone.now)
    action = models.CharField(max_length=24)
    actor = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    by = models.CharField(max_length=150, blank=True)  # the actor's name; empty for a command or for retention
    owner = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")  # whose data or account
    session = models.BigIntegerField(null=True)
    detail = models.JSONField(default=dict)


class Installation(models.Model):
    """One row, which tells whether a process has the secret key that this database was made with."""

    key_fingerprint = models.CharField(max_length=64)
