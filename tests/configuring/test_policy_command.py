"""`foldctl policy`."""

import json

import pytest

from sessions.errors import Refused
from sessions.services.accounts import permissions
from sessions.services.policy import policies
from tests.work import SMALL, revisions, session_of, settle, turn


def test_a_change_reaches_a_running_session(command, agent, provider, user):
    agent.say("Hello.")
    command("policy", "set", "mode=review", *(f"{name}={value}" for name, value in SMALL.items()))
    turn(agent, provider, steps=8)
    settle(user)
    assert [revision.state for revision in revisions(user)] == ["proposed"]


def test_a_model_pattern_that_matches_no_session_is_saved_with_a_warning(command, client, agent, user):
    agent.say("Hello.")
    client.force_login(user)
    for pattern, warns in (("claude-*", False), ("cluade-*", True)):
        assert ("no session so far" in command("policy", "set", "mode=off", "--model", pattern).stderr) == warns
        fields = {"action": "save", "keep_recent": "9"}
        page = client.post(f"/policy/?model={pattern}", fields, follow=True, headers={"host": "localhost"})
        assert ("No session so far" in page.text) == warns
        assert policies.layer(user.pk, pattern)["keep_recent"] == 9


def test_each_layer_is_changed_alone_and_says_where_values_come_from(command, agent, user):
    agent.say("Hello.")
    session = session_of(user)
    command("policy", "set", "preset=cautious", "keep_recent=9", "mode=review")
    command("policy", "set", "window=64,000", "--model", "claude-*")
    command("policy", "set", "trigger_ratio=none", "reminder_backoff_steps=5, 9", "--session", session.key)
    command("policy", "set", "keep_recent=")
    assert policies.layer(user.pk) == {"preset": "cautious", "mode": "review"}

    shown = json.loads(command("policy", "get", "--session", session.pk, "--json").stdout)
    assert shown["layer"] == {"reminder_backoff_steps": [5, 9], "trigger_ratio": None}
    assert (shown["values"]["window"], shown["sources"]["window"], shown["lines"]["window"]) == (
        64_000,
        "model",
        64_000,
    )
    assert command("policy", "get", "mode").stdout == "review\n"
    one = json.loads(command("policy", "get", "keep_recent", "--json").stdout)
    assert one == {"name": "keep_recent", "value": 20, "source": "preset"}
    assert "catalog_limit" not in command("policy", "get").stdout
    assert "catalog_limit" in command("policy", "get", "--all").stdout


@pytest.mark.parametrize(
    ("word", "cause"),
    [("window=128", "2048"), ("trigger_tokens=50.000", "no point"), ("mode=on", "auto, off, review"),
     ("windw=9000", "Did you mean window"), ("review", "NAME=VALUE"), ("keep_recent=6", "twice")],
)  # fmt: skip
def test_one_bad_word_changes_nothing(command, user, word, cause):
    with pytest.raises(Refused, match=cause):
        command("policy", "set", "keep_recent=5", word)
    assert not user.policy_layers.exists()


def test_a_policy_that_cannot_work_is_warned_of(command):
    assert "not below the trigger" in command("policy", "set", "target_ratio=0.9").stderr


def test_only_its_owner_sets_a_sessions_policy(command, agent, user, make_user):
    agent.say("Hello.")
    approver = make_user()
    permissions.share(session_of(user), user, approver.username, "approve")
    with pytest.raises(Refused, match="Ask its owner"):
        command("policy", "set", "mode=off", "--session", session_of(user).pk, owner=approver)
