"""What a call is billed, and which of its counts is the prompt's size: live, and in a log."""

import json
from datetime import UTC, datetime

import pytest
from django.urls import reverse

from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.policy import Policy
from sessions.models import Request, Upstream
from sessions.protocols import WIRES, sse, usages
from sessions.protocols.wire import Expected
from sessions.services.accounts import callers
from sessions.services.archive import snapshots
from sessions.services.policy import catalog
from sessions.services.policy.providers import Model
from sessions.services.reports.costs import tallies
from sessions.services.transfer import imports, verification
from tests.logs.samples import Claude, Codex, text, write
from tests.server import until
from tests.standin import Agent, Status
from tests.work import session_of

OPENROUTER = "https://openrouter.ai/api/v1"
PROXY = "http://127.0.0.1:4000/v1"


def counts(fresh, output, **others):
    return {"input_tokens": fresh, "output_tokens": output} | others


def dollars(model, usage, **policy):
    return catalog.cost(model, Policy(**policy), usage, datetime(2026, 12, 15, tzinfo=UTC).timestamp())


def imported(user, tmp_path, records):
    report = imports.ImportReport()
    path = write(tmp_path / "log.jsonl", records)
    imports.import_files(user.pk, imports.find([path], report), report, lambda done, total: None)
    return session_of(user)


def answer(usage):
    message = {"id": "msg_1", "role": "assistant", "content": [text("Found.")], "stop_reason": "end_turn"}
    return Status(200, body=json.dumps(message | {"usage": usage}).encode())


# Sonnet 4.5 costs $3 and $15 for a million tokens, Haiku 4.5 $1 and $5, and Opus 4.5 to 4.8 $5 and $25.
FIRST = counts(10_000, 100, type="message")
LAST = counts(30_000, 300, type="message")
ADVICE = counts(20_000, 2_000, type="advisor_message", model="claude-opus-4-8")
COMPACTION = counts(100_000, 1_000, type="compaction")
DECLINED = counts(10_000, 0, type="message", model="claude-sonnet-4-5")
SERVED = counts(9_000, 200, type="fallback_message", model="claude-haiku-4-5")
REPORTS = {
    "tool loop": (counts(40_000, 400, iterations=[FIRST, LAST]), 30_000, 400, 0.126),
    "advisor": (counts(40_000, 400, iterations=[FIRST, ADVICE, LAST]), 30_000, 400, 0.276),
    "compaction first": (counts(10_000, 100, iterations=[COMPACTION, FIRST]), 10_000, 100, 0.3465),
    "compaction last": (counts(10_000, 100, iterations=[FIRST, COMPACTION]), 10_000, 100, 0.3465),
    "only a compaction": (counts(0, 0, iterations=[COMPACTION]), 0, 0, 0.315),
    "fallback": (counts(9_000, 200, iterations=[DECLINED, SERVED]), 9_000, 200, 0.01),
    "one pass": (counts(10_000, 100, iterations=[FIRST]), 10_000, 100, 0.0315),
    "empty passes": (counts(10_000, 100, iterations=[{"type": "message"}] * 2), 10_000, 100, 0.0315),
    "misshapen": (counts(10_000, 100, iterations=[None, 3], speed=[]), 10_000, 100, 0.0315),
}


@pytest.mark.parametrize("name", REPORTS)
def test_the_last_own_pass_is_the_prompt_and_every_pass_is_billed(name):
    reported, prompt, output, cost = REPORTS[name]
    usage = usages.anthropic(reported)
    assert (usage.prompt, usage.output) == (prompt, output)
    assert dollars(Model("claude-sonnet-4-5"), usage) == pytest.approx(cost)


def test_a_price_in_the_policy_is_not_the_advisors():
    usage = usages.anthropic(REPORTS["advisor"][0])
    assert dollars(Model("claude-sonnet-4-5"), usage, price_input=0, price_output=0) == pytest.approx(0.15)


def test_the_providers_own_passes_neither_distort_the_scale_nor_count_as_a_loss(make_agent, provider, user, policy):
    policy(tools="never")
    agent = make_agent(model="claude-sonnet-4-5", stream=False)
    provider.script(answer(REPORTS["advisor"][0]))
    agent.say("word " * 10_000)
    request = Request.objects.get(session__owner=user)
    assert (request.prompt, request.baseline) == (30_000, 30_000)
    assert (request.cost, request.baseline_cost) == pytest.approx((0.276, 0.276))
    assert snapshots.snapshot(request.session_id).situation.meter.scale == pytest.approx(1, abs=0.05)


def test_a_reply_that_only_compacts_costs_the_compaction(make_agent, provider, user):
    provider.script(answer(REPORTS["only a compaction"][0]))
    make_agent(model="claude-sonnet-4-5", stream=False).say("word " * 10_000)
    session = session_of(user)
    assert (session.cost, session.baseline_cost) == pytest.approx((0.315, 0.315))


def test_web_searches_cost_a_cent_each_with_or_without_foldctl(make_agent, provider, user, policy):
    policy(tools="never")
    provider.script(answer(counts(10_000, 1_000, server_tool_use={"web_search_requests": 8})))
    make_agent(model="claude-sonnet-4-5", stream=False).say("Search.")
    session = session_of(user)
    assert (session.cost, session.baseline_cost) == pytest.approx((0.125, 0.125))


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_beside_the_conversation_is_billed_but_not_archived(make_agent, provider, user, client, stream):
    agent = make_agent(session=None, stream=stream, headers={"x-claude-code-session-id": "abc"})
    agent.say("Go.")
    before = session_of(user)
    searching = agent.fork()
    searching.headers["x-claude-code-request-class"] = "auxiliary"
    searching.say("Search the web.")
    until(lambda: before.requests.count() == 2)
    side = before.requests.get(purpose="side")
    after = session_of(user)
    assert (side.prompt, after.messages.count()) == (provider.last.tokens, 2)
    assert side.cost > 0
    assert (after.cost, after.saved) == pytest.approx((before.cost + side.cost, before.saved))
    assert tallies.take(after.pk)[0].totals.dollars == pytest.approx(after.cost)
    assert verification.verify(after).problems == []
    client.force_login(user)
    assert b"Only its usage is kept" in client.get(reverse("request", args=[after.pk, side.pk])).content


def test_a_compaction_by_the_provider_is_billed_and_a_count_is_not(make_agent, provider, user):
    agent = make_agent("responses", stream=False)
    agent.say("Go.")
    for path in ("/input_tokens", "/compact"):
        agent.post(agent.voice.path + path, json.dumps(agent.body()).encode())
    sides = session_of(user).requests.filter(purpose="side")
    until(sides.exists)
    assert sides.get().prompt == provider.last.tokens


@pytest.mark.parametrize("headers, tier", [({"chatgpt-account-id": "dummy"}, "priority"), ({}, "")])
def test_only_on_a_chatgpt_login_does_the_request_name_the_tier(make_agent, user, headers, tier):
    make_agent("responses", model="gpt-5.5", headers=headers, fields={"service_tier": "priority"}).say("Hurry.")
    request = session_of(user).requests.get()
    standard = dollars(Model("gpt-5.5"), Usage(request.prompt, output=request.output))
    assert (request.tier, request.cost) == (tier, pytest.approx(standard * (2.5 if tier else 1)))


def test_openais_searches_are_counted_in_a_stream_whose_last_event_lists_nothing():
    search = {"type": "web_search_call", "status": "completed", "action": {"type": "search"}}
    relay = WIRES["responses"].relay(Expected(), ())
    for data in (
        {"type": "response.output_item.done", "output_index": 0, "item": search},
        {"type": "response.completed", "response": {"output": [], "usage": counts(10_000, 1_000)}},
    ):
        relay.feed(*sse.Reader().feed(sse.encode(data)))
    assert dollars(Model("gpt-5.5"), relay.end_round().usage) == pytest.approx(0.09)


@pytest.mark.parametrize("name", ["deepseek-v4-flash-free", "gpt-5.5-free", "deepseek/deepseek-v4-flash:free"])
def test_a_free_model_is_not_priced_as_the_one_that_it_is_named_for(name):
    assert not dollars(Model(name, "opencode"), usages.anthropic(counts(10_000, 1_000)))


def test_fast_mode_prices_the_call_its_baseline_and_the_next_fold(make_agent, provider, user, policy):
    policy(tools="never")
    provider.script(answer(counts(10_000, 1_000, speed="fast")))
    make_agent(model="claude-opus-5-5", stream=False).say("Hurry.")
    session = session_of(user)
    assert (session.cost, session.baseline_cost) == pytest.approx((0.12, 0.12))
    assert snapshots.snapshot(session.pk).situation.prices.input == pytest.approx(8)


@pytest.mark.parametrize(
    "model, terms, multiple",
    [
        ("claude-opus-4-6", {"speed": "fast"}, 6),
        ("claude-opus-5", {"speed": "fast"}, 2),
        ("claude-opus-5", {"speed": "standard", "service_tier": "priority"}, 1),
        ("claude-opus-5", {"service_tier": "batch"}, 0.5),
        ("claude-opus-5", {"speed": "fast", "inference_geo": "us"}, 2.2),
    ],
)
def test_anthropics_tiers(model, terms, multiple):
    reported = counts(1_000, 1_000, cache_read_input_tokens=10_000, cache_creation_input_tokens=4_000)
    assert dollars(Model(model), usages.anthropic(reported | terms)) == pytest.approx(0.06 * multiple)


@pytest.mark.parametrize("tier, multiple", [("default", 1), ("priority", 2.5), ("flex", 0.5), (None, 1)])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_openais_tiers_are_read_from_a_stream(protocol, tier, multiple):
    chunk = {"service_tier": tier, "choices": [], "usage": {"prompt_tokens": 10_000, "completion_tokens": 1_000}}
    ending = {"type": "response.completed", "response": {"service_tier": tier, "usage": counts(10_000, 1_000)}}
    relay = WIRES[protocol].relay(Expected(), ())
    for event in sse.Reader().feed(sse.encode({"type": "chunk"} | (chunk if protocol == "chat" else ending))):
        relay.feed(event)
    assert dollars(Model("gpt-5.5"), relay.end_round().usage) == pytest.approx(0.08 * multiple)


def test_a_claude_code_log_is_billed_by_its_passes(user, tmp_path):
    claude = Claude()
    claude.user("Ask the advisor.")
    claude.reply("a", text("Done."), model="claude-sonnet-4-5")
    claude.records[-1]["message"]["usage"] = REPORTS["advisor"][0]
    request = imported(user, tmp_path, claude.records).requests.get()
    assert (request.prompt, request.cost) == (30_000, pytest.approx(0.276))


def test_a_codex_log_is_billed_at_the_tier_in_force(user, tmp_path):
    codex = Codex(model_provider="openai")
    for tier in ("priority", None):
        codex.add("event_msg", type="thread_settings_applied", thread_settings={"service_tier": tier})
        codex.say("user", f"Go at {tier}.")
        codex.say("assistant", "Done.")
        codex.count(10_000)
    costs = imported(user, tmp_path, codex.records).requests.order_by("at").values_list("cost", flat=True)
    assert list(costs) == pytest.approx([0.02765 * 2.5, 0.02765])


def test_a_log_of_a_local_model_has_no_price_or_window(user, tmp_path):
    codex = Codex(model_provider="ollama")
    codex.say("user", "Go.")
    codex.say("assistant", "Done.")
    codex.count(10_000)
    session = imported(user, tmp_path, codex.records)
    assert session.requests.get().cost is None
    assert snapshots.snapshot(session.pk).situation.thresholds.window is None


@pytest.mark.parametrize(
    "model, window, price",
    [
        (Model("anthropic/claude-opus-4.6", "router", OPENROUTER), 1_000_000, 5),
        (Model("anthropic/claude-opus-4.6:nitro", "router", OPENROUTER), 1_000_000, 5),
        (Model("anthropic/claude-sonnet-4", "router", OPENROUTER), 200_000, 3),
        (Model("anthropic/claude-opus-4.6", "openai", PROXY), 1_000_000, 5),
        (Model("openrouter/anthropic/claude-opus-4.6", "openai", PROXY), 1_000_000, 5),
        (Model("openai/gpt-5.5"), 1_050_000, 5),
        (Model("claude-haiku-4-5", "anthropic", PROXY), 200_000, 1),
        (Model("openai/gpt-oss-120b", "fast", "https://api.groq.com/openai/v1"), 131_072, 0.33),
        (Model("openai/gpt-oss-120b", "groq", PROXY), 131_072, 0.33),
    ],
)
def test_a_hosted_model_is_found_by_its_upstream_or_its_name(model, window, price):
    assert catalog.window(model) == window
    assert dollars(model, Usage(1_000)) == pytest.approx(price / 1_000)


@pytest.mark.parametrize(
    "model",
    [
        Model("deepseek-r1:8b"),
        Model("deepseek-r1:latest", "deepseek", PROXY),
        Model("deepseek-r1-distill-qwen-7b", "openai", PROXY),
        Model("openai/gpt-oss-120b", "openai", PROXY),
        Model("deepseek-r1", "openai", "http://192.168.1.5:11434/v1"),
        Model("claude-haiku-4-5", "anthropic", "http://localhost:1234"),
        Model("deepseek-r1", "vllm", PROXY),
    ],
)
def test_a_local_model_has_no_price_or_window_but_the_policys(model):
    assert (catalog.window(model), dollars(model, Usage(1_000))) == (None, None)
    assert dollars(model, Usage(1_000, output=1_000), price_input=1) == pytest.approx(0.006)


def test_the_gateway_prices_a_call_by_its_upstream(gateway, provider, user):
    Upstream.objects.create(owner=user, name="groq", url=provider.url + "/v1")
    callers.settings_changed(user.pk)
    Agent(gateway("groq"), "chat", model="openai/gpt-oss-120b").say("Hello.")
    request = Request.objects.get(session__owner=user)
    assert request.cost == pytest.approx((request.prompt * 0.33 + request.output * 0.71) / 1e6)
    assert snapshots.snapshot(request.session_id).situation.thresholds.window == 131_072
