"""What a user has set, and what providers have taught us."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from sessions.models.archive import Session


class PolicyLayer(models.Model):
    """Settings for a user, for the models that match a pattern, or for one session."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="policy_layers")
    model = models.CharField(max_length=200, blank=True)
    session = models.OneToOneField(Session, models.CASCADE, null=True, related_name="policy_layer")
    settings = models.JSONField(default=dict)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["owner", "model"], condition=models.Q(session=None), name="one_layer")
        ]


class ModelLimit(models.Model):
    """What a provider's errors showed about a model."""

    # Providers mend faults and local servers get new windows, while learning again costs only a few unbilled requests.
    LIFETIME = timedelta(days=1)

    owner = models.ForeignKey(User, models.CASCADE, related_name="model_limits")
    upstream = models.CharField(max_length=100)
    model = models.CharField(max_length=200)
    limit = models.BigIntegerField(null=True)  # on the prompt alone
    window = models.BigIntegerField(null=True)  # on the prompt and its output allowance together
    binds = models.BooleanField(default=False)  # it refuses thinking that was made on another prefix
    refuses_options = models.BooleanField(default=False)  # our `stream_options` or cache marks
    refuses_tools_from = models.IntegerField(null=True)  # the context tools, beside this many of the client's own
    learned_at = models.DateTimeField(default=timezone.now)  # the first of these, which all lapse together

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "upstream", "model"], name="one_model_limit")]


class Upstream(models.Model):
    """A provider's address that the operator added by command. A name never comes to mean another address."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="upstreams")
    name = models.CharField(max_length=100)
    url = models.TextField()
    removed_at = models.DateTimeField(null=True)  # the row stays, so that the name is not given out again

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "name"], name="one_upstream")]


class SummaryModel(models.Model):
    """The model that writes a user's summaries, as set by command. Its key is only ever in the environment."""

    owner = models.OneToOneField(User, models.CASCADE, related_name="summary_model")
    upstream = models.CharField(max_length=100)
    model = models.CharField(max_length=200)
    protocol = models.CharField(max_length=16)
