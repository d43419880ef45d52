"""Windows and prices of models under the names that the clouds give them."""

import time

import pytest

from sessions.engine.conditions.policy import Policy
from sessions.models import Request
from sessions.services.archive import snapshots
from sessions.services.policy import catalog, policies
from sessions.services.policy.providers import Model
from sessions.views.forms.policy import LayerForm
from tests.work import session_of

BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
MANTLE = "https://bedrock-mantle.us-east-1.api.aws/anthropic"
PROXY = "http://127.0.0.1:4000"
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/"


@pytest.mark.parametrize(
    ("address", "name", "window", "dollars"),
    [
        (BEDROCK, "global.anthropic.claude-opus-5-6", 1_000_000, 4),
        (BEDROCK, "us.anthropic.claude-opus-5-6", 1_000_000, 4.4),
        (PROXY, "eu.anthropic.claude-sonnet-4-5-20250929-v1:0", 200_000, 3.3),
        (PROXY, PROFILE + "global.anthropic.claude-opus-5-5", 1_000_000, 4),
        (PROXY, "us.anthropic.claude-sonnet-4-20250514-v1:0", 200_000, 3),
        (MANTLE, "anthropic.claude-opus-5-6", 1_000_000, 4.4),
        (MANTLE, "anthropic.claude-haiku-4-5", 200_000, 1.1),
        ("https://aws-external-anthropic.us-east-1.api.aws", "claude-opus-5-6", 1_000_000, 4),
        ("https://mine.services.ai.azure.com/anthropic", "claude-opus-5-6", 1_000_000, 4),
        ("https://aiplatform.googleapis.com/v1", "claude-haiku-4-5@20251001", 200_000, 1),
        ("https://us-east5-aiplatform.googleapis.com/v1", "claude-haiku-4-5@20251001", 200_000, 1.1),
        ("https://aiplatform.eu.rep.googleapis.com/v1", "claude-opus-5-6", 1_000_000, 4.4),
        ("https://us-east5-aiplatform.googleapis.com/v1", "claude-opus-4-1@20250805", 200_000, 15),
    ],
)
def test_a_clouds_name_has_its_models_window_and_its_regions_price(address, name, window, dollars):
    model = Model(name, "cloud", address)
    assert catalog.window(model) == window
    assert catalog.prices(model, Policy(), 1_000, time.time()).input == pytest.approx(dollars)


def test_a_name_that_hides_its_model_gets_no_guess():
    model = Model(PROFILE.replace("inference", "application-inference") + "a1b2c3", "cloud", BEDROCK)
    assert catalog.window(model) is None
    assert not catalog.prices(model, Policy(), 1_000, time.time()).known


def test_a_deployment_can_be_given_its_models_name(make_agent, provider, user):
    agent = make_agent("chat", model="team-prod")
    agent.say("Hello.")
    assert snapshots.snapshot(session_of(user).pk).situation.bounds.window is None
    policies.save(user.pk, {"same_as": "gpt-5.5"}, "team-prod")
    agent.say("Again.")
    assert snapshots.snapshot(session_of(user).pk).situation.bounds.window == catalog.window(Model("gpt-5.5"))
    assert [bool(each.cost) for each in Request.objects.filter(session__owner=user).order_by("pk")] == [False, True]
    assert provider.last.body["model"] == "team-prod"


@pytest.mark.parametrize(("name", "is_valid"), [("gpt-5.5", True), ("gtp-5.5", False), ("gpt-5.5 mine", False)])
def test_a_form_takes_only_a_listed_models_name(name, is_valid):
    assert LayerForm({"same_as": name}, {}).is_valid() == is_valid
