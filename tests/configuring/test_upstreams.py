"""`foldctl upstream`, beside a server that is never restarted."""

import json
import uuid

import pytest
from django.test import Client

from sessions.errors import Refused
from sessions.services import jobs
from sessions.services.accounts import callers
from sessions.services.archive import snapshots
from sessions.services.revisions import reviews
from sessions.services.upstreams import registry
from tests import standin
from tests.standin import Agent, Provider, Status
from tests.work import revisions, session_of, turn


@pytest.fixture
def name():
    """Names are reserved across users, and tests share a database."""
    return f"own-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def own():
    with Provider() as provider:
        yield provider


def variable(prefix, name):
    return f"{prefix}_{name.upper().replace('-', '_')}"


def test_an_upstream_works_from_its_adding_to_its_removal(command, gateway, name, own):
    command("upstream", "add", name.upper(), f"{own.url}/v1/")
    agent = Agent(gateway(name), "chat", key="agents-key")
    agent.say("Hello.")
    assert (own.last.path, own.last.headers["authorization"]) == ("/v1/chat/completions", "Bearer agents-key")
    listed = map(json.loads, command("upstream", "list", "--json").stdout.splitlines())
    assert {"name": name, "url": f"{own.url}/v1", "source": "command"} in listed

    command("upstream", "remove", name)
    with pytest.raises(standin.Refused) as refusal:
        agent.say("Still there?")
    assert (refusal.value.status, len(own.requests)) == (404, 1)
    assert name not in command("upstream", "list").stdout
    command("upstream", "add", name)
    assert agent.work()


def test_a_name_never_comes_to_mean_another_address(command, make_user, name):
    command("upstream", "add", name, "http://127.0.0.1:0/first")
    other = "http://127.0.0.1:0/second"
    for taken in (name, name.replace("-", "_"), "anthropic"):
        with pytest.raises(Refused, match="never for another"):
            command("upstream", "add", taken, other)
    command("upstream", "remove", name)
    with pytest.raises(Refused, match="never for another"):
        command("upstream", "add", name, other)
    with pytest.raises(Refused, match="never for another"):
        command("upstream", "add", name, other, owner=make_user())


def test_a_name_that_the_environment_moves_stands_for_neither_address(command, user, name, settings):
    command("upstream", "add", name, "http://127.0.0.1:0/first")
    settings.FOLDCTL_UPSTREAMS = settings.FOLDCTL_UPSTREAMS | {name: "http://me:hidden@127.0.0.1:0/second"}
    with pytest.raises(Refused, match="nothing is sent to either"):
        command("url", name)
    assert "clash" in command("upstream", "list").stdout
    command("upstream", "remove", name)
    assert "hidden" not in command("upstream", "list").stdout


def test_a_preset_needs_no_address(command, user, name, monkeypatch):
    monkeypatch.setitem(registry.PRESETS, name, "http://127.0.0.1:0/v1")
    command("upstream", "add", name)
    assert registry.known(callers.caller(user.pk))[name] == "http://127.0.0.1:0/v1"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("add", "unheard-of"), "The presets are"),
        (("add", "http://127.0.0.1:0"), "Start with a name"),
        (("add", "a~b", "http://127.0.0.1:0"), "Start with a name"),
        (("add", "bad", "127.0.0.1:0"), "http or https"),
        (("add", "bad", "http://:key@127.0.0.1:0"), "no user, password"),
        (("add", "bad", "http://127.0.0.1:0/v1?key=1"), "no user, password"),
        (("add", "bad", "http://127.0.0.1:port"), "http or https"),
        (("add", "bad", "http://127.0.0.1:0/v1/chat/completions"), "one endpoint"),
        (("add", "bad", "http://127.0.0.1:0/g/fg_1/openai"), "gateway's address"),
        (("remove", "anthropic"), "built in"),
        (("remove", "unheard-of"), "was added"),
        (("test", "unheard-of"), "no upstream named"),
        (("summary", "unheard-of", "model"), "no upstream named"),
        (("summary", "anthropic"), "an upstream and a model"),
        (("summary", "anthropic", " "), "A model's name"),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, user, words, cause):
    with pytest.raises(Refused, match=cause):
        command("upstream", *words)
    assert not user.upstreams.exists()


def test_a_test_lists_models_or_asks_one_with_only_that_upstreams_key(command, name, own, settings):
    settings.FOLDCTL_SUMMARY_KEY = "for-anthropic"
    settings.FOLDCTL_SUMMARY_KEYS = {"FOLDCTL_SUMMARY_KEY_OTHER": "for-other"}
    command("upstream", "add", name, f"{own.url}/v1")
    assert "lists 0 models" in command("upstream", "test", name).stdout
    assert (own.last.method, own.last.path, own.last.headers.get("authorization")) == ("GET", "/v1/models", None)

    own.script(Status(401))
    key_variable = variable("FOLDCTL_SUMMARY_KEY", name)
    assert key_variable in command("upstream", "test", name, "--model", "small", status=1).stdout
    settings.FOLDCTL_SUMMARY_KEYS = {key_variable: "its-own"}
    assert json.loads(command("upstream", "test", name, "--model", "small", "--json").stdout)["ok"]
    assert (own.last.body["model"], own.last.headers["authorization"]) == ("small", "Bearer its-own")

    own.script(Status(307, {"location": f"{own.url}/elsewhere"}), Status(200, body=b"<html>"), Status(200, body=b"{}"))
    for _ in range(3):
        assert command("upstream", "test", name, "--model", "small", status=1).stdout.startswith("fail")
    assert "/elsewhere" not in [request.path for request in own.requests]


@pytest.mark.parametrize("ending", ["", "/v1"])
def test_an_anthropic_address_works_with_or_without_its_version(command, gateway, name, own, ending):
    command("upstream", "add", name, own.url + ending)
    command("upstream", "test", name, "--protocol", "anthropic")
    Agent(gateway(name)).say("Hello.")
    assert [request.path for request in own.requests] == ["/v1/models", "/v1/messages"]


def test_a_test_of_a_dead_address_fails(command, name):
    command("upstream", "add", name, "http://127.0.0.1:0/v1")
    assert "could not be reached" in command("upstream", "test", name, status=1).stdout


def test_the_summary_model_moves_and_leaves_its_key_behind(command, agent, provider, summarizer, user, name, own):
    def compact():
        turn(agent, provider, steps=6)
        assert jobs.wait(reviews.compact_now(session_of(user).pk, user), 20)
        agent.say("Next.")

    own.default = "Written by the user's own model."
    command("upstream", "add", name, f"{own.url}/v1")
    assert variable("FOLDCTL_SUMMARY_KEY", name) in command("upstream", "summary", name, "small").stdout
    compact()
    assert own.default in provider.last.text and not summarizer.requests
    assert own.last.body["model"] == "small" and "summary-key" not in str(own.last.headers)
    with pytest.raises(Refused, match="--clear"):
        command("upstream", "remove", name)

    command("upstream", "summary", "--clear")
    compact()
    assert summarizer.last.headers["x-api-key"] == "summary-key"
    assert [revision.kind for revision in revisions(user, state="applied")] == ["summary", "summary"]


def test_the_planner_may_summarize_once_a_model_is_set(command, agent, user):
    agent.say("Hello.")
    assert not snapshots.snapshot(session_of(user).pk).situation.can_summarize  # this process's environment names none
    command("upstream", "summary", "anthropic", "claude-haiku-4-5")
    assert snapshots.snapshot(session_of(user).pk).situation.can_summarize


def test_connect_lists_a_users_own_upstreams_and_the_commands(command, user, make_user, name):
    command("upstream", "add", name, "http://127.0.0.1:0/secret-path")
    command("upstream", "summary", name, "<b>small</b>")
    client = Client(headers={"host": "localhost"})
    client.force_login(user)
    page = client.get("/connect/").text
    assert registry.gateway_path(user, name) in page and "secret-path" not in page
    assert "&lt;b&gt;small" in page and variable("FOLDCTL_SUMMARY_KEY", name) in page
    assert f"foldctl upstream add --user {user.username} openrouter" in page and "foldctl enable" in page
    client.force_login(make_user())
    assert name not in client.get("/connect/").text
