"""The address that an agent is given folds that agent, and lets any other program through."""

import gzip
import json
import re

import pytest

from sessions.agents.base.vendors import VENDORS
from sessions.agents.clients import TITLES
from sessions.models import Content, Session
from sessions.services.proxy import connections
from tests.standin import Agent
from tests.work import SMALL, in_results, session_of, settle, turn

HEADERS = {
    "claude": {"x-claude-code-session-id": "s", "user-agent": "claude-cli/2.1.358 (external, cli)"},
    "codex": {"session-id": "s", "thread-id": "s", "originator": "codex_exec"},
    "opencode": {"x-foldctl-agent": "opencode", "x-opencode-session-id": "s"},
    "pi": {"x-foldctl-agent": "pi", "x-foldctl-session": "s", "user-agent": "claude-cli/2.1.75"},
    "dsh": {"x-foldctl-agent": "dsh", "x-deepseek-harness-session-id": "s"},
    "copilot": {"x-foldctl-agent": "copilot", "user-agent": "Anthropic/JS 0.94.0"},
}
SDK = {"user-agent": "Anthropic/Python 1.0.0", "x-foldctl-session": "s"}


@pytest.fixture
def address(server, provider, user):
    return lambda agent: connections.gateway_url(user, server.url, agent, VENDORS["anthropic"])


@pytest.mark.parametrize("name", TITLES)
def test_only_the_agent_is_archived_on_the_address_in_its_connect_script(name, server, provider, user):
    [script] = (guide.script for guide in connections.for_agents(user, server.url) if guide.agent == name)
    url = re.search(rf"{server.url}/g/[\w/~-]+", script)[0]
    protocol = "responses" if name == "codex" else "anthropic"
    for headers in (SDK, *(HEADERS[other] for other in TITLES if other != name)):
        program = Agent(url, protocol, headers=headers)
        program.add("From a program.")
        sent = json.dumps(program.body()).encode()
        program.work()
        assert provider.last.raw == sent
        assert program.received == provider.last.sent
    assert not Content.objects.filter(owner=user).exists()

    Agent(url, protocol, headers=HEADERS[name]).say("From the agent.")
    assert (session_of(user).agent, session_of(user).title) == (name, "From the agent.")


def test_the_agents_side_requests_and_sub_agents_are_still_its_own(address, provider, policy, user):
    policy(**SMALL)
    agent = Agent(address("claude"), headers=HEADERS["claude"])
    turn(agent, provider, steps=8, topic="early")
    settle(user)
    agent.say("Go on.")
    agent.add("How long is this?")
    body = json.dumps(agent.body()).encode()
    for path, headers in (("/count_tokens", {}), ("", {"x-claude-code-request-class": "auxiliary"})):
        agent.post(f"/v1/messages{path}", body, headers)
        assert "[fold-index]" in provider.last.text and not in_results("early0 line 75", provider.last)
    Agent(agent.url, headers=HEADERS["claude"] | {"x-claude-code-agent-id": "a"}).say("A task.")
    assert sorted(session_of(user).branches.values_list("kind", flat=True)) == ["main", "subagent"]

    provider.binds = False  # the thinking in this history was made on a folded one
    Agent(agent.url, headers=SDK).post("/v1/messages", body)
    assert provider.last.raw == body


def test_a_version_that_names_no_session_is_still_the_agent(address, user):
    Agent(address("claude"), headers={"user-agent": "claude-cli/1.0.0 (external, cli)"}).say("Hello.")
    assert Session.objects.filter(owner=user).count() == 1


def test_another_programs_compressed_body_stays_compressed(address, provider):
    program = Agent(address("claude"))
    program.add("Hello.")
    program.post("/v1/messages", gzip.compress(json.dumps(program.body()).encode()), {"content-encoding": "gzip"})
    assert provider.last.headers["content-encoding"] == "gzip"


def test_an_agent_that_inherits_a_gateway_address_gets_it_as_its_own(address, gateway, server, user):
    for inherited in (address("claude"), gateway("anthropic")):
        assert connections.gateway_url(user, server.url, "pi", f"{inherited}/v1") == f"{address('pi')}/v1"
