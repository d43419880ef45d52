"""On a subscription login the gateway adds no tools. The agent gets them from our MCP server."""

import threading
from functools import partial

import pytest
from django.db.models import F
from msgspec import structs, to_builtins

from sessions.agents import subscriptions
from sessions.agents.subscriptions import Window
from sessions.models import Token
from sessions.services import database
from sessions.services.accounts import tokens
from sessions.services.archive import snapshots, store
from sessions.services.reports.activity import status
from sessions.services.tools import toolbox
from tests.api.clients import token_of
from tests.api.test_mcp import connected
from tests.server import until
from tests.standin import Call, Refused, Reply, Stall, Status
from tests.work import LOW_TRIGGER, SMALL, events, in_results, revisions, session_of, settle, turn

LOGINS = {
    "claude": ("anthropic", {"authorization": "Bearer sk-ant-oat01-dummy"}),
    "chatgpt": ("responses", {"chatgpt-account-id": "account"}),
    "copilot": ("chat", {"x-initiator": "user", "authorization": "Bearer gho_dummy"}),
}
CLAUDE = LOGINS["claude"][1]
EXPAND = "mcp__fold__context_expand"
FIRST_RESULT = {"id": "T3"}


@pytest.fixture
def mcp(server, user):
    """The text of a tool's result."""

    def call(name, arguments, token=None, **meta):
        token = token or tokens.tools_token(user)
        result = connected(
            f"{server.url}/mcp/context", token, lambda client: client.call_tool(name, arguments, meta=meta)
        )
        return "".join(each.text for each in result.content)

    return call


@pytest.fixture
def subscriber(make_agent, mcp):
    """An agent that declares the served tools, and names each call to them by its id, as Claude Code does."""

    def make(**options):
        def served(name):
            return lambda arguments: mcp(name, arguments, **{"claudecode/toolUseId": agent.calls[-1][0]})

        agent = make_agent(headers=CLAUDE, **options)
        agent.tools |= {f"mcp__fold__{name}": served(name) for name in toolbox.TOOLS}
        return agent

    return make


@pytest.mark.parametrize("login", LOGINS)
def test_no_tool_is_added_and_nothing_is_folded_to_save_money(make_agent, provider, policy, user, login):
    protocol, headers = LOGINS[login]
    policy(**LOW_TRIGGER)  # a limit would bring a fold all the same
    turn(make_agent(protocol, headers=headers), provider, steps=10)
    settle(user)
    assert {tuple(request.tools) for request in provider.requests} == {("run",)}
    assert provider.last.headers.items() >= headers.items()
    assert (session_of(user).subscription, revisions(user)) == (login, [])


def test_the_tools_leave_when_a_session_moves_to_a_subscription(agent, provider):
    provider.script(Reply(calls=[Call("context_status")]), "Looked.")
    agent.say("Look.")
    agent.headers |= CLAUDE
    agent.say("Again.")
    assert (provider.last.tools, provider.last.results, provider.refusals) == (["run"], {}, [])


def test_a_served_call_reads_what_was_folded(subscriber, provider, policy, user):
    policy(**SMALL)
    agent = subscriber()
    turn(agent, provider, steps=10, topic="crate")
    settle(user)
    provider.script(Reply(calls=[Call(EXPAND, FIRST_RESULT)]), "Read.")
    agent.say("Read the first again.")
    before, after = provider.requests[-2:]
    assert not in_results("crate0 line 99:", before) and "call context_expand" in before.text
    assert "crate0 line 99:" in after.results_of(EXPAND)[0]
    assert after.tools == list(agent.tools)
    assert [event.reason for event in events(user, "tool")] == ["context_expand"]


def test_each_call_reads_only_its_own_conversation(subscriber, provider, mcp, make_user):
    for topic in ("apple", "pear"):
        turn(subscriber(session=topic), provider, steps=1, topic=topic)
    assert "apple0 line" in mcp("context_expand", FIRST_RESULT, threadId="apple")
    assert "pear0 line" in mcp("context_expand", FIRST_RESULT, threadId="pear")
    stranger = tokens.tools_token(make_user())
    for said in (
        mcp("context_expand", FIRST_RESULT),
        mcp("context_expand", FIRST_RESULT | {"foldctl_thread": "apple"}),
        mcp("context_expand", FIRST_RESULT, **{"claudecode/toolUseId": "toolu_unknown"}),
        mcp("context_expand", FIRST_RESULT, stranger, threadId="apple"),
    ):
        assert "cannot tell which conversation" in said


def test_a_call_id_that_two_conversations_share_opens_neither(subscriber, provider, mcp):
    for agent in (subscriber(), subscriber()):
        agent.add("Look.")
        provider.script(Reply(calls=[Call(EXPAND, {"id": "U1"}, "call_0")]))
        agent.send(agent.body())
    assert "cannot tell" in mcp("context_expand", {"id": "U1"}, **{"claudecode/toolUseId": "call_0"})


def test_among_conversations_with_one_id_a_call_opens_only_the_one_that_made_it(subscriber, provider, mcp):
    def calls(agent, word):
        agent.add(f"The word is {word}.")
        provider.script(Reply(calls=[Call(EXPAND, {"id": "U1"})]))
        agent.send(agent.body())

    calls(subscriber(session="shared"), "heron")
    subscriber(session="shared").say("The word is zebra.")
    said = mcp("context_search", {"query": "The word"}, threadId="shared")
    assert "heron" in said and "zebra" not in said
    calls(subscriber(session="shared"), "otter")
    assert "cannot tell" in mcp("context_search", {"query": "The word"}, threadId="shared")


def test_a_call_made_before_its_reply_has_ended_waits_for_it(subscriber, provider, mcp):
    agent = subscriber()
    agent.add("The word is heron.")
    provider.script(Stall(Reply(calls=[Call(EXPAND, {"id": "U1"}, "toolu_early")]), after=3, seconds=1))
    sending = threading.Thread(target=agent.send, args=[agent.body()])
    sending.start()
    until(lambda: provider.requests)
    assert "heron" in mcp("context_expand", {"id": "U1"}, **{"claudecode/toolUseId": "toolu_early"})
    sending.join()


def test_an_early_call_does_not_take_another_conversations_call_of_the_same_id(subscriber, provider, mcp):
    first, second = subscriber(), subscriber()
    first.add("The secret is heron.")
    second.add("Mine is otter.")
    looking = Reply(calls=[Call(EXPAND, {"id": "U1"}, "call_0")])
    provider.script(looking, Stall(looking, after=3, seconds=1))
    first.send(first.body())
    sending = threading.Thread(target=second.send, args=[second.body()])
    sending.start()
    until(lambda: len(provider.requests) == 2)
    assert "cannot tell" in mcp("context_expand", {"id": "U1"}, **{"claudecode/toolUseId": "call_0"})
    sending.join()


def test_calls_that_fail_twice_running_are_no_way_to_fetch_for_a_while(subscriber, provider, user, mcp):
    def can_fetch_after(tool):
        agent.tools[EXPAND] = tool
        provider.script(Reply(calls=[Call(EXPAND, {"id": "U1"})]), "So be it.")
        agent.say("Look.")
        return snapshots.snapshot(session_of(user).pk).situation.can_fetch

    agent = subscriber()
    working = agent.tools[EXPAND]
    unmatched = partial(mcp, "context_expand")
    tools = [unmatched, working, lambda arguments: "MCP error -32000: Connection closed", unmatched]
    assert list(map(can_fetch_after, tools)) == [True, True, True, False]
    with store.editing(session_of(user).pk) as state:
        branch = state.touch(state.branch())
        branch.route = structs.replace(branch.route, denied_until=branch.route.denied_until - 1_200)
    agent.say("Twenty minutes later.")
    assert snapshots.snapshot(session_of(user).pk).situation.can_fetch
    assert not can_fetch_after(unmatched)


def test_a_denied_tool_is_no_way_to_fetch_until_a_call_gets_through(subscriber, provider, policy, user):
    policy(**LOW_TRIGGER)
    agent = subscriber()
    working = agent.tools[EXPAND]
    agent.tools[EXPAND] = lambda arguments: "Permission to use this tool has been denied."
    provider.script(Reply(calls=[Call(EXPAND, {"id": "U1"})]), "I may not.")
    agent.say("Look.")
    turn(agent, provider, steps=10)
    settle(user)
    assert (revisions(user), events(user, "tool")) == ([], [])
    agent.tools[EXPAND] = working
    provider.script(Reply(calls=[Call(EXPAND, {"id": "U1"})]), "Now I may.")
    agent.say("Try again.")
    assert snapshots.snapshot(session_of(user).pk).situation.can_fetch


def test_the_tools_token_opens_only_the_tools(server, user, mcp, make_agent):
    def answer(path, token):
        with pytest.raises(Refused) as refused:
            client = make_agent()
            client.url = server.url
            client.post(path, b"{}", {"authorization": f"Bearer {token}"})
        return refused.value.status

    ours = tokens.tools_token(user)
    gateway = tokens.gateway_token(user)
    assert [answer(path, ours) for path in ("/mcp", "/api/report", f"/g/{ours}/anthropic/v1/messages")] == [401] * 3
    assert [answer("/mcp/context", other) for other in (tokens.text_of(gateway), token_of(user))] == [401] * 2
    listed = connected(f"{server.url}/mcp/context", ours, lambda client: client.list_tools())
    assert [tool.name for tool in listed.tools] == list(toolbox.TOOLS)
    tokens.revoke(user, gateway.pk)
    assert answer("/mcp/context", ours) == 401
    assert not Token.objects.filter(user=user, kind=tokens.TOOLS).exists()


def test_the_quota_is_kept_even_from_a_refusal(make_agent, provider, user):
    headers = {
        "anthropic-ratelimit-unified-5h-utilization": "1.0",
        "anthropic-ratelimit-unified-5h-reset": "1900000000",
    }
    provider.script(Status(429, headers))
    with pytest.raises(Refused):
        make_agent(headers=CLAUDE).say("Hello.")
    assert session_of(user).quota == [{"minutes": 300, "used": 1.0, "resets_at": 1_900_000_000, "scope": ""}]


def test_windows_are_read_from_both_providers_headers():
    claude = {"7d-utilization": "0.2", "7d_opus-utilization": "0.5", "5h-utilization": "nan", "status": "allowed"}
    assert subscriptions.windows({f"Anthropic-Ratelimit-Unified-{name}": value for name, value in claude.items()}) == (
        Window(10_080, 0.2),
        Window(10_080, 0.5, scope="opus"),
    )
    codex = {"primary-used-percent": "35.5", "primary-window-minutes": "300", "primary-reset-at": "17"}
    codex |= {"secondary-used-percent": "0", "secondary-window-minutes": "0"}
    assert subscriptions.windows({f"x-codex-{name}": value for name, value in codex.items()}) == (
        Window(300, 0.355, 17),
    )


def test_the_status_line_gives_tokens_and_the_quota_in_place_of_dollars(make_agent, provider, user):
    make_agent(headers=CLAUDE).say("Hello.")
    quota = [Window(300, 0.42, 4e9), Window(10_080, 0.9, 1e9), Window(10_080, 0.5, 4e9, "opus")]
    user.agent_sessions.update(quota=to_builtins(quota), baseline_cost=9, baseline_sent=F("sent") + 2_500_000)
    assert status.line(database.fetch, user.pk, None).endswith(" · est. 2.5M fewer tokens sent · 5h 42% used")


def test_the_pages_lead_with_the_quota_and_tokens(make_agent, provider, user, client):
    make_agent(headers=CLAUDE).say("Hello.")
    user.agent_sessions.update(quota=to_builtins([Window(300, 0.42, 4e9), Window(10_080, 0.9, 1e9)]))
    client.force_login(user)
    page = " ".join(client.get("/").text.split())
    assert "5-hour limit" in page and "42% used" in page and "7-day limit" not in page
    assert page.index("Tokens not sent") < page.index("Net saved")
    profile = " ".join(client.get(f"/sessions/{session_of(user).pk}/").text.split())
    assert "42% used" in profile and "Tokens not sent" in profile and "Net saved" not in profile
