"""Who may come in, and their settings."""

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone


class Account(models.Model):
    user = models.OneToOneField(User, models.CASCADE, primary_key=True)
    version = models.BigIntegerField(default=0)  # changes with anything that a process caches about this user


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


class SignInLink(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()
