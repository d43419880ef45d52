"""The policy editor and the simulation, as forms and pages."""

import html
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from sessions.engine.conditions.policy import PRESETS, SETTINGS
from sessions.services.accounts import callers, permissions
from sessions.services.policy import policies
from sessions.services.reports.costs import simulations
from sessions.views.forms.policy import written
from tests.work import session_of, settle, turn


@pytest.fixture
def session(agent, provider, user):
    turn(agent, provider, steps=6)
    return session_of(user)


def in_force(user, session):
    return policies.resolved(callers.caller(user.pk), session.model, session.pk).policy


def source(page, name):
    return re.search(rf'id="from-{name}".*?<p[^>]*>(.*?)</p>', html.unescape(page.text), re.DOTALL)[1].strip()


def test_every_setting_has_a_field_and_survives_a_save(client, user):
    page = client.get("/policy/").text
    assert [name for name in SETTINGS if f'name="{name}"' not in page] == []
    layer = PRESETS["history-fold"] | PRESETS["cautious"]
    layer |= {"retain_tokens": None, "takes_images": None, "price_input": 3.0, "reminder_backoff_steps": [5, 9]}
    client.post("/policy/", {name: written(value) for name, value in layer.items()} | {"action": "save"})
    assert policies.layer(user.pk) == layer


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("trigger_ratio", "75"), ("trigger_ratio", "nan"), ("trigger_tokens", "1,5"), ("trigger_tokens", "9" * 5000),
        ("keep_recent", "0"), ("keep_recent", "none"), ("reminder_backoff_steps", ","), ("mode", "on"),
        ("preset", "best"), ("reminders", "1"), ("window", "\0"),
    ],
)  # fmt: skip
def test_a_bad_value_is_named_and_nothing_is_saved(client, user, name, text):
    page = client.post("/policy/", {"action": "save", "index_tokens": "9,000", name: text})
    assert page.status_code == 400 and list(page.context["form"].errors) == [name]
    assert 'value="9,000"' in page.text and policies.layer(user.pk) == {}


def test_each_value_shows_where_it_comes_from(client, user, session):
    policies.save(user.pk, {"preset": "cautious", "keep_recent": 9})
    policies.save(user.pk, {"window": 50_000}, "claude-*")
    policies.save(user.pk, {"keep_recent": 3}, session_id=session.pk)
    page = client.get(f"/sessions/{session.pk}/policy/")
    assert [source(page, name) for name in ("tools", "index_tokens", "window", "keep_recent")] == [
        "default", "from the preset", "from a model's layer", "set here; otherwise 9",
    ]  # fmt: skip
    page = client.get("/policy/", {"model": "claude-opus-*"})
    assert [source(page, name) for name in ("keep_recent", "window")] == ["from your policy", "from a model's layer"]


@pytest.mark.parametrize(
    ("draft", "warning"),
    [
        ({}, None),
        ({"target_tokens": "5000", "keep_recent": "4"}, None),
        ({"target_tokens": "5000", "keep_recent": "10", "timing": "threshold"}, "cannot be reached"),
        ({"target_ratio": "0.8"}, "not below the trigger"),
        ({"window": "50000", "trigger_tokens": "60000"}, "not below the limit"),
    ],
)
def test_a_draft_is_checked_and_not_saved(client, user, session, draft, warning):
    warnings = client.post("/policy/", draft, headers={"hx-request": "true"}).context["outlook"].warnings
    assert [warning in each for each in warnings] == ([True] if warning else [])
    assert policies.layer(user.pk) == {}


def test_a_file_is_previewed_before_it_is_saved(client, user):
    config = '\ufeff{"dryRun": true, "keepRecentNodes": 30, "logFile": "a"}'.encode()
    page = client.post("/policy/import/", {"file": SimpleUploadedFile("config.json", config)})
    assert ("", "keep_recent", "", "30") in page.context["changes"] and "logFile" in page.text
    assert policies.layer(user.pk) == {}
    client.post("/policy/import/", {"checked": page.context["checked"]})
    assert policies.layer(user.pk).items() >= {"preset": "history-fold", "mode": "review", "keep_recent": 30}.items()


def test_a_bad_file_changes_nothing(client, user):
    page = client.post("/policy/import/", {"text": '{"keepRecentNode": "<b>", "triggerRatio": 0.5}'})
    assert page.status_code == 400 and "Did you mean" in page.text and "&lt;b&gt;" in page.text
    assert "at most" in client.post("/policy/import/", {"file": SimpleUploadedFile("a", b" " * 10**6)}).text
    assert "particular models" in client.post("/policy/import/?model=a", {"text": "models: {b: {window: 9000}}"}).text
    assert not user.policy_layers.exists()


def test_adopting_gives_exactly_what_was_simulated_and_keeps_the_mode(client, user, session):
    policies.save(user.pk, {"mode": "review", "preset": "cautious", "keep_recent": 9, "window": 90_000})
    client.post(f"/sessions/{session.pk}/simulation/", {"policy": ["current", "history-fold"]})
    settle(user)
    adopt = f"/simulation/{simulations.runs(user).get().pk}/adopt/"
    client.post(adopt, {"label": "history-fold", "scope": "session"})
    policy = in_force(user, session)
    assert (policy.preset, policy.keep_recent, policy.mode, policy.window) == ("history-fold", 60, "review", 90_000)
    assert policies.layer(user.pk)["preset"] == "cautious"
    client.post(adopt, {"label": "history-fold"})
    assert policies.layer(user.pk) == {"preset": "history-fold", "mode": "review", "window": 90_000}
    assert client.post(adopt, {"label": "current"}).status_code == 400


def test_a_viewer_may_simulate_but_not_set_the_policy(visit, user, session, make_user):
    viewer = make_user()
    permissions.share(session, user, viewer.username, "view")
    client = visit(viewer)
    started = client.post(f"/sessions/{session.pk}/simulation/", {"policy": "thrifty"})
    settle(viewer)
    assert "Mean prompt" in client.get(started.url, follow=True).text
    assert client.post(
        f"/simulation/{viewer.jobs.get().pk}/adopt/", {"label": "thrifty", "scope": "session"}
    ).status_code in (403, 404)
    assert client.post(f"/sessions/{session.pk}/policy/", {"action": "save", "mode": "off"}).status_code in (403, 404)
    assert not user.policy_layers.exists()
    permissions.unshare(session, user, viewer.username)
    assert client.get(started.url, follow=True).status_code == 404


def test_with_no_sessions_the_page_says_what_to_do(client):
    assert "Nothing to replay yet" in client.get("/simulation/").text
    assert "Import your agents" in html.unescape(client.post("/policy/", {"action": "simulate"}).text)
