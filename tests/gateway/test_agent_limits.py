"""The size at which each agent compacts by itself: known beforehand, stated by our hook, or learned."""

import json
import urllib.request
import uuid

import pytest

from sessions.agents.clients import identify, usual_window
from sessions.engine.conditions.thresholds import Bounds
from sessions.protocols import WIRES
from sessions.services.archive import snapshots, store
from tests.work import revisions, session_of, turn

SUMMARY = {"x-claude-code-request-class": "compaction"}
AUTO = SUMMARY | {"x-claude-code-compaction": "auto"}


def limit(user):
    return snapshots.snapshot(session_of(user).pk).situation.thresholds.limit


@pytest.fixture
def claude(make_agent):
    headers = {"x-claude-code-session-id": uuid.uuid4().hex}
    return make_agent(model="claude-sonnet-4-6", session=None, headers=headers, fields={"max_tokens": 32_000})


def compact(agent, headers, last_result=""):
    usual = agent.headers
    agent.headers = usual | headers
    agent.say(last_result + "Summarise our work.")
    agent.headers = usual
    agent.history.clear()
    agent.say("Here is a summary of the work so far.")


def fill(agent, provider):
    """Returns the size of the prompt, which is about 60,000 tokens."""
    provider.scale = 4
    agent.say("word " * 15_000)
    return provider.last.tokens


@pytest.mark.parametrize(
    "agent, model, listed, window",
    [
        ("claude", "claude-opus-4-6", 1_000_000, 200_000),
        ("claude", "anthropic/claude-sonnet-4.6", 1_000_000, 200_000),
        ("claude", "claude-opus-4-7", 1_000_000, 1_000_000),
        ("claude", "claude-sonnet-4-6", 128_000, 128_000),
        ("pi", "gpt-5.6-sol", 1_050_000, 272_000),
        ("pi", "gpt-5.4-mini", 400_000, 400_000),
        ("openai", "claude-opus-4-6", 1_000_000, 1_000_000),
        ("pi", "unlisted", None, None),
    ],
)
def test_the_window_that_an_agent_gives_a_model(agent, model, listed, window):
    assert usual_window(agent, model, listed) == window


def test_claude_code_has_the_short_window_until_the_long_one_is_chosen(claude, user):
    claude.say("Hello.")
    assert limit(user) == 150_300
    claude.headers["anthropic-beta"] = "claude-code-20250219,context-1m-2025-08-07"
    claude.say("Go on.")
    assert limit(user) == 342_000


def test_a_limit_that_the_clients_prompts_have_passed_is_dropped(claude, provider, user, policy):
    policy(mode="off")
    provider.scale = 4
    claude.say("word " * 50_000)
    claude.say("Go on.")
    assert limit(user) > provider.last.tokens > 200_000


@pytest.mark.parametrize("stated, expected", [("116384", 90_000), ("", 230_616), ("-1", 230_616), ("1e5", 230_616)])
def test_a_hook_states_the_agents_window(make_agent, user, stated, expected):
    make_agent("responses", model="gpt-5.5", headers={"x-foldctl-agent": "pi", "x-foldctl-window": stated}).say("Hi.")
    assert limit(user) == expected


def test_an_agents_own_compaction_lowers_the_limit_from_the_next_request_on(claude, provider, user):
    size = fill(claude, provider)
    compact(claude, AUTO)
    assert limit(user) == size - size // 10
    assert provider.requests[-2].tokens > size and revisions(user) == []
    claude.model = "claude-opus-4-7"
    claude.say("Go on.")
    assert limit(user) == 342_000


def test_the_request_for_a_summary_is_not_held_to_the_limit_that_it_teaches(claude, provider, user):
    fill(claude, provider)
    claude.headers |= AUTO
    claude.say("Summarise our work.")
    assert limit(user) == 150_300


def test_one_large_result_does_not_teach_the_small_size_before_it(claude, provider, user):
    provider.scale = 4
    claude.say("word " * 6_000)
    compact(claude, AUTO, "more " * 20_000)
    assert limit(user) == pytest.approx(0.9 * 0.8 * provider.requests[-2].tokens, rel=0.02)


@pytest.mark.parametrize("cause", ["manual", "reactive", "idle"])
def test_a_compaction_for_another_reason_teaches_nothing(claude, provider, user, cause):
    fill(claude, provider)
    if cause == "idle":
        with store.editing(session_of(user).pk) as state:
            state.touch(state.branch()).meter.at -= 240
    compact(claude, AUTO if cause == "idle" else SUMMARY | {"x-claude-code-compaction": cause})
    assert limit(user) == 150_300


def test_nothing_is_learned_while_folding_is_off(claude, provider, user, policy):
    policy(mode="off")
    fill(claude, provider)
    compact(claude, AUTO)
    assert limit(user) == 150_300


@pytest.mark.parametrize("largest, kept", [(165_000, 150_300), (180_000, None)])
def test_a_simulation_keeps_the_agents_limit_unless_the_session_passed_it(largest, kept):
    assert snapshots.as_shown(Bounds(1_000_000, client_limit=150_300), largest).client_limit == kept


@pytest.mark.parametrize(
    "reason, phase, full",
    [("context_limit", "mid_turn", True), ("context_limit", "pre_turn", False), ("user_requested", "mid_turn", False)],
)
def test_codex_says_why_it_compacts(reason, phase, full):
    about = {"request_kind": "compaction", "compaction": {"reason": reason, "phase": phase}}
    headers = {"thread-id": "t", "x-codex-turn-metadata": json.dumps(about, separators=(",", ":"))}
    assert identify(headers).full is full


@pytest.mark.parametrize(
    "sender, mode, stream, told",
    [
        ("thread-id", "auto", True, ["true"]),
        ("thread-id", "review", False, ["true"]),
        ("thread-id", "off", True, None),
        ("x-session-id", "auto", True, None),
    ],
)
def test_codex_is_told_to_go_by_the_reported_usage(make_agent, policy, sender, mode, stream, told):
    policy(mode=mode)
    agent = make_agent("responses", stream=stream, session=None, headers={sender: uuid.uuid4().hex})
    agent.add("Hello.")
    request = urllib.request.Request(agent.url + agent.voice.path, json.dumps(agent.body()).encode(), agent.headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        response.read()
        assert response.headers.get_all("x-reasoning-included") == told


@pytest.mark.parametrize(
    "model, retention, seconds",
    [("gpt-5.4", None, 1800), ("gpt-5.1-codex", None, 1800), ("gpt-5.4", "in_memory", 300), ("gpt-4o", None, 300)],
)
def test_openai_keeps_a_cache_long_by_default_where_it_can(model, retention, seconds):
    body = {"model": model, "input": "Hello.", "prompt_cache_retention": retention}
    assert WIRES["responses"].split(json.dumps(body).encode()).cache_ttl == seconds


def test_one_requests_output_allowance_sets_no_limit_for_others(make_agent, provider, user):
    provider.flavour = "vllm"
    provider.window = 12_000
    turn(make_agent("chat", model="house-model", fields={"max_tokens": 100_000}), provider, steps=9)
    assert set(provider.refusals) == {"overflow"}
    provider.reset()
    make_agent("chat", model="house-model", fields={"max_tokens": 2_000}).say("Hello.")
    assert [session.limit for session in user.agent_sessions.order_by("pk")] == [12_000, 110_000]
