"""Each item is charged for every request that carried it, and the parts add up to the bill."""

import pytest
from pytest import approx

from sessions.engine.history.messages import Block
from sessions.engine.insights.causes import command_name, definitions
from sessions.models import Request
from sessions.services.revisions import reviews
from tests.costs.scripts import HOUR_WRITE, MODEL, OUTPUT, READ, WRITE, Billed, part, report, words
from tests.logs.samples import text
from tests.standin import PROTOCOLS, Broken, Call, Cut, Reply, Status
from tests.standin import Refused as ProviderRefused
from tests.work import SMALL, fold, session_of, settle, turn


def adds_up(user):
    found = report(user)
    requests = Request.objects.filter(session__owner=user, status=200)
    bill = sum(session.cost for session in user.agent_sessions.all())
    assert found.total.dollars == approx(bill) and bill > 0
    for shares in (found.by_cause, found.by_project, found.by_agent, found.by_model, found.by_day):
        assert sum(each.dollars for each in shares) == approx(bill)
        assert sum(each.tokens for each in shares) == approx(sum(r.prompt + r.output for r in requests), abs=20)
    for cause in found.by_cause:
        assert cause.dollars >= 0
        assert not cause.parts or sum(each.dollars for each in cause.parts) == approx(cause.dollars)
    return found


@pytest.mark.parametrize(("hour", "write"), [(False, WRITE), (True, HOUR_WRITE)])
def test_an_item_is_written_once_and_read_by_every_later_request(user, load, hour, write):
    log = Billed(hour=hour)
    log.say(100)
    log.call("Grep", words(2_000), pattern="x")
    log.answer(text(words(300)))
    log.chat(2)
    load(log.records)
    found = adds_up(user)
    assert part(found, "results", "Grep").dollars == approx(2_000 * (write + 2 * READ))
    assert part(found, "results", "Grep").tokens == 2_000 * 3
    assert part(found, "user").dollars == approx(100 * (3 * write + (3 + 1 + 0) * READ))
    assert part(found, "output", "").dollars == approx((300 + 50 + 50) * OUTPUT)
    assert part(found, "replies", "").dollars == approx(300 * (write + READ) + 50 * write)
    assert part(found, "unrecorded").dollars == approx(10_000 * (write + 3 * READ))
    assert part(found, "system") is None


def test_a_providers_larger_counts_are_not_taken_for_what_the_log_lacks(user, load):
    log = Billed(scale=1.5)
    log.say()
    for _ in range(3):
        log.call("Grep", words(4_000), pattern="x")
    log.answer()
    load(log.records)
    found = adds_up(user)
    assert part(found, "results").tokens == approx(6_000 * (3 + 2 + 1), rel=0.001)
    assert part(found, "unrecorded").tokens == approx(10_000 * 4, rel=0.001)


@pytest.mark.parametrize("kept", [True, False])
def test_hidden_thinking_is_charged_as_written_and_for_as_long_as_the_provider_keeps_it(user, load, kept):
    log = Billed()
    log.say()
    log.answer({"type": "thinking", "thinking": "", "signature": "sealed"}, text(words(50)), hidden=2_996)
    log.call("Grep", "none", pattern="x")
    log.answer()
    if not kept:
        log.prompt -= 3_000
        log.cached -= 3_000
    log.chat(2)
    load(log.records)
    found = adds_up(user)
    assert part(found, "thinking", "written").dollars == approx(3_000 * OUTPUT)
    assert part(found, "thinking", "carried").tokens == 3_000 * (4 if kept else 2)
    assert part(found, "unrecorded").tokens == 10_000 * 5


def test_what_a_rewind_a_compaction_or_a_pruning_removed_is_charged_no_more(user, load):
    log = Billed()
    log.say()
    point = log.answer()
    before = log.prompt, log.cached
    log.say()
    log.call("Rewound", words(1_000))
    log.answer()
    log.last = point
    log.prompt, log.cached = before
    log.say(200)
    log.call("Pruned", words(2_000))
    pruned = log.last_call
    log.call("Compacted", words(3_000))
    log.answer()
    log.add("system", subtype="microcompact_boundary", microcompactMetadata={"compactedToolIds": [pruned]})
    log.prompt -= 2_000
    log.cached = log.head
    log.chat()
    log.compact(words(500))
    log.prompt = log.head + 500
    log.cached = log.head
    log.chat(3)
    load(log.records)
    found = adds_up(user)
    assert {each.name: each.tokens for each in part(found, "results").parts} == {
        "Rewound": 1_000,
        "Pruned": 2_000 * 2,
        "Compacted": 3_000 * 2,
    }
    assert part(found, "notices").tokens == 500 * 3
    assert part(found, "unrecorded").tokens == 10_000 * 10
    assert [each.name for each in part(found, "rebuilds").parts] == ["client"]


def test_a_sub_agents_results_are_charged_to_its_own_requests_only(user, load):
    log = Billed()
    log.chat()
    helper = Billed(head=5_000, isSidechain=True, agentId="helper", sessionId=log.session)
    helper.say()
    helper.call("Grep", words(2_000), pattern="x")
    helper.answer()
    log.chat(4)
    load(log.records + helper.records)
    found = adds_up(user)
    assert found.sessions == 1
    assert part(found, "results").dollars == approx(2_000 * WRITE)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_live_session_has_nothing_unrecorded_and_pays_no_more_for_what_is_folded(
    make_agent, provider, policy, user, protocol
):
    policy(**SMALL)
    agent = make_agent(protocol, system=words(1_000))
    fold(agent, provider, user)
    provider.script(Reply(calls=[Call("context_status")]), "Fine.")
    agent.say("How full is it?")
    settle(user)
    found = adds_up(user)
    on_the_wire = provider.requests
    results = sum(provider._tokens(p) for r in on_the_wire for p in r.of("result") if "all is well" in p.text)
    assert part(found, "results", "run").tokens == approx(results, rel=0.05)
    assert part(found, "system").tokens == approx(1_000 * len(on_the_wire), rel=0.05)
    assert {each.name for each in part(found, "foldctl").parts} >= {"tools", "folds", "rounds"}
    assert part(found, "unrecorded") is None


def test_a_hidden_rounds_output_is_not_taken_for_the_reply_that_the_client_was_shown(agent, provider, policy, user):
    policy(**SMALL)
    fold(agent, provider, user)
    before = part(report(user), "output").tokens
    provider.script(Reply(calls=[Call("context_search", {"query": words(300)})]), "Fine.")
    agent.say("Look it up.")
    assert session_of(user).requests.latest("pk").purpose == "round"
    assert part(adds_up(user), "output").tokens - before == approx(provider.last.usage.output, abs=1)


def test_failures_retries_forks_and_sub_agents_are_each_billed_once(make_agent, provider, policy, user):
    policy(mode="off")
    agent = make_agent(model=MODEL, system=words(2_000))
    turn(agent, provider, steps=1)
    for failure in (Status(529), Cut()):
        provider.script(failure)
        with pytest.raises((ProviderRefused, Broken)):
            agent.say("Next.")
    answered = provider.requests[:2]
    agent.work()
    agent.history.pop()
    agent.work()  # the same request again
    make_agent(model=MODEL, session=agent.headers["x-foldctl-session"], system="You search.").say("Find it.")
    agent.fork("fork").say("Another way.")
    answered += provider.requests[4:]
    found = adds_up(user)
    assert (found.sessions, found.total.calls, len(answered)) == (2, 6, 6)
    usages = [request.usage for request in answered]
    plain = sum(each.prompt - each.read - each.written for each in usages) * WRITE / 1.25
    assert found.total.dollars == approx(
        plain + sum(u.read * READ + u.written * WRITE + u.output * OUTPUT for u in usages)
    )
    tokens = provider._tokens(provider.last.of("result")[0])
    assert part(found, "results").dollars == approx(tokens * (WRITE + 3 * READ), rel=0.02)
    assert part(found, "rebuilds") is None


def test_the_parts_add_up_after_a_policy_has_made_the_model_free(agent, provider, policy, user):
    turn(agent, provider)
    policy(price_input=0, price_output=0, price_cache_read=0, price_cache_write=0)
    adds_up(user)


def test_a_released_result_is_charged_until_it_goes(agent, provider, user, client):
    turn(agent, provider, steps=1, lines=300)
    turn(agent, provider, steps=0)
    before = part(report(user), "results").tokens
    session_id = session_of(user).pk
    client.post(f"/sessions/{session_id}/release/", {"item": "T3"})
    reviews.approve(reviews.propose_releases(session_id, user), user)
    turn(agent, provider, steps=0)
    turn(agent, provider, steps=0)
    assert "line 299" not in provider.last.text
    assert part(adds_up(user), "results").tokens == approx(before, abs=1)


def test_our_summary_calls_are_on_the_bill_and_a_refused_request_is_not(agent, provider, summarizer, policy, user):
    policy(preset="fold-context", trigger_tokens=12_000, target_tokens=6_000, retain_tokens=2_000, reminders=False)
    turn(agent, provider, steps=5)
    turn(agent, provider, steps=1, lines=500)
    settle(user)
    provider.script(Status(401))
    with pytest.raises(ProviderRefused):
        agent.say("Next.")
    settle(user)
    summaries = session_of(user).requests.filter(purpose="summary")
    assert summaries
    ours = sum(each.cost for each in summaries)
    assert part(adds_up(user), "foldctl", "summaries").dollars == approx(ours)
    user.agent_sessions.update(subscription="claude")
    assert report(user).subscription_dollars == approx(session_of(user).cost - ours)


def test_a_shells_output_is_divided_among_its_dearest_commands(user, load):
    log = Billed()
    log.say()
    for n in range(25):
        log.call("Bash", words(1_000), command=f"tool{n}")
    log.answer()
    load(log.records)
    commands = {each.label: each.tokens for each in part(adds_up(user), "results", "Bash").parts}
    assert commands == {f"tool{n}": 1_000 * (25 - n) for n in range(20)} | {
        "Other commands": 1_000 * (5 + 4 + 3 + 2 + 1)
    }


def test_a_model_without_prices_counts_as_tokens(user, load):
    log = Billed()
    log.say()
    log.answer(model="qwen3:8b")
    log.say()
    log.answer(model=MODEL)
    load(log.records)
    found = adds_up(user)
    assert found.total.unpriced == 1
    assert [(each.name, each.dollars > 0) for each in found.by_model] == [(MODEL, True), ("qwen3:8b", False)]
    assert report(user, model="qwen3:8b").total.tokens == 10_150


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("cd /app && go test ./... 2>&1 | tail -50", "go test"),
        ("bash -lc 'CI=1 timeout 60 npm run test:unit -- --watch=false'", "npm run test:unit"),
        ("git -C ../other --no-pager diff main", "git diff"),
        (".venv/bin/python -m pytest -q tests/test_a.py", "python -m pytest"),
        ('rg -n "a && b; c" src', "rg"),
        ("# look first\necho ---; make lint && make test", "make lint; make test"),
        ("python3 - <<'E'\nimport os; print(1)\nE", "python3"),
        ("", ""),
    ],
)
def test_a_command_is_named_by_its_programs(line, name):
    assert command_name(line) == name


def test_a_server_is_known_by_each_agents_way_of_naming_its_tools():
    def servers(*names, prefixed=False, namespace=""):
        blocks = [Block("other", tool=name, namespace=namespace) for name in names]
        return {account[:2] for account in definitions(blocks, prefixed)}

    assert servers("mcp__my_jira__get_issue") == servers("search", namespace="mcp__my_jira") == {("mcp", "my_jira")}
    assert servers("jira_get", "jira_put", "jira_list", "plan_exit", prefixed=True) == {
        ("mcp", "jira"),
        ("definitions", "plan_exit"),
    }
    assert {cause for cause, _ in servers("get_a", "get_b", "get_c")} == {"definitions"}
    assert servers("mcp__fold__context_expand", "fold_context_search") == {("foldctl", "tools")}
