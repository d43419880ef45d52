"""Who is taken for a subscriber, and which of the client's own tools the model can call."""

import pytest

from sessions import old_formats
from sessions.agents import subscriptions
from sessions.services.archive import snapshots
from tests.standin import Call, Reply
from tests.work import LOW_TRIGGER, fold, session_of

LOGIN = {"authorization": "Bearer sk-ant-oat01-dummy", "anthropic-beta": "oauth-2025-04-20"}
EXPAND = "mcp__fold__context_expand"
RUN = {"name": "run", "input_schema": {"type": "object"}}
DECLARED = RUN | {"name": EXPAND}
DEFERRED = DECLARED | {"defer_loading": True}
REFERENCE = {"type": "tool_reference", "name": EXPAND}


@pytest.mark.parametrize(
    ("headers", "payer"),
    [
        (LOGIN, "claude"),
        (LOGIN | {"x-api-key": "sk-ant-api03-of-a-proxy"}, "claude"),
        ({"authorization": "Bearer unknown", "anthropic-beta": "oauth-2025-04-20"}, "claude"),
        ({"x-api-key": "sk-ant-api03-dummy", "anthropic-beta": "oauth-2025-04-20"}, ""),
        ({"authorization": "Bearer eyJdummy", "chatgpt-account-id": "account"}, "chatgpt"),
        ({"authorization": "Bearer sk-proj-dummy", "chatgpt-account-id": "account"}, ""),
        ({"authorization": "Bearer tid=1;exp=2", "x-initiator": "agent"}, "copilot"),
        ({"authorization": "Bearer unknown", "copilot-integration-id": "vscode-chat"}, "copilot"),
        ({"x-api-key": "sk-ant-api03-dummy", "x-initiator": "user"}, ""),
        ({"authorization": "Bearer gsk_dummy", "x-initiator": "user"}, ""),
        ({"x-initiator": "user"}, ""),
        (LOGIN | {"x-foldctl-billing": "api"}, ""),
        (LOGIN | {"x-foldctl-billing": "misspelled"}, "claude"),
        (LOGIN | {"x-foldctl-billing": "subscription"}, "claude"),
        ({"x-api-key": "of-a-proxy", "x-foldctl-billing": "subscription"}, "other"),
    ],
)
def test_a_subscription_is_told_from_a_key(headers, payer):
    assert subscriptions.of_request(headers) == payer


@pytest.mark.parametrize(("billing", "added"), [("api", True), ("subscription", False)])
def test_the_users_word_decides_whether_tools_are_added(make_agent, provider, billing, added):
    make_agent(headers=(LOGIN if added else {}) | {"x-foldctl-billing": billing}).say("Begin.")
    assert ("context_expand" in provider.last.tools) == added
    assert "x-foldctl-billing" not in provider.last.headers


def can_fetch(user):
    return snapshots.snapshot(session_of(user).pk).situation.can_fetch


def change_tools(agent, kind, tool):
    agent.add("Go on.")
    agent.history.append({"role": "system", "content": [{"type": kind, "tool": tool}]})
    agent.work()


def test_a_session_folds_when_the_mcp_server_connects_late(make_agent, provider, user, policy):
    policy(**LOW_TRIGGER)
    agent = make_agent(headers=LOGIN)
    agent.say("Begin.")
    agent.fields["tools"] = [RUN, DEFERRED]
    agent.say("It is declared, but not yet offered.")
    assert not can_fetch(user)
    change_tools(agent, "tool_addition", REFERENCE)
    fold(agent, provider, user)
    assert can_fetch(user)
    agent.rewind(len(agent.turns) - 2)
    agent.say("Back before it was offered.")
    assert not can_fetch(user)


def test_a_tool_can_be_defined_in_a_message_and_removed_by_another(make_agent, user):
    agent = make_agent(headers=LOGIN)
    change_tools(agent, "tool_addition", {"type": "tool_definition", "definition": DECLARED})
    assert can_fetch(user)
    change_tools(agent, "tool_removal", REFERENCE)
    assert not can_fetch(user)


def test_a_tool_that_a_search_has_loaded_counts(make_agent, provider, user):
    agent = make_agent(headers=LOGIN, fields={"tools": [RUN, DEFERRED]})
    provider.script(Reply(calls=[Call("run")]))
    agent.add("Find the tool.")
    agent.step()
    agent.history[-1]["content"][0]["content"] = [{"type": "tool_reference", "tool_name": EXPAND}]
    agent.work()
    assert can_fetch(user)


def test_a_tool_that_an_item_brings_counts(make_agent, user):
    agent = make_agent("responses", headers={"chatgpt-account-id": "account"})
    agent.say("Begin.")
    tools = [{"type": "namespace", "name": "mcp__fold", "tools": [{"type": "function", "name": "context_expand"}]}]
    agent.history.append({"type": "additional_tools", "role": "developer", "tools": tools})
    agent.say("Go on.")
    assert can_fetch(user)


@pytest.mark.parametrize(
    ("flags", "state"),
    [("", None), ("context_tools", "own"), ("context_tools served", "mcp"), ("served", "partial"),
     ("context_tools served denied", "denied")],
)  # fmt: skip
def test_the_flags_of_a_released_version_become_one_state(flags, state):
    upgraded = old_formats.upgrade_route({"model": "m"} | dict.fromkeys(flags.split(), True))
    assert (upgraded.pop("client_tools", None), upgraded) == (state, {"model": "m"})
