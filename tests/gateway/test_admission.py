"""Who gets in, what passes through, and what bad input gets."""

import gzip
import http.client
import json
import stat
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from django.utils import timezone

from sessions.models import Request, Token
from sessions.services.accounts import tokens
from sessions.services.archive import snapshots
from sessions.services.tools import search_tool
from sessions.services.transfer import verification
from sessions.services.upstreams import registry
from tests.server import until
from tests.standin import Agent, Call, Refused, Reply, Stall
from tests.work import SMALL, session_of, settle, turn


def refusal(act):
    with pytest.raises(Refused) as refused:
        act()
    error = json.loads(refused.value.body)
    assert error["type"] == "error"
    return refused.value.status, error["error"]["message"]


def connect(url):
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=20))


def test_a_wrong_revoked_or_api_token_is_refused(agent, server, provider, user):
    api = tokens.text_of(tokens.create(user, Token.Kind.API, "api"))
    agent.say("Hello.")
    user.tokens.filter(kind="gateway").update(revoked_at=timezone.now())
    for url in (agent.url, f"{server.url}/g/{api}/anthropic", f"{server.url}/g/nonsense/anthropic"):
        assert refusal(lambda url=url: Agent(url).say("Hello."))[0] == 401
    assert len(provider.requests) == 1


def test_a_foreign_host_name_is_refused(make_agent, provider):
    assert refusal(lambda: make_agent(headers={"host": "rebound.example"}).say("Hello."))[0] == 403
    assert provider.requests == []


def test_an_unknown_upstream_is_named(agent):
    agent.url = agent.url.replace("/anthropic", "/elsewhere")
    status, message = refusal(lambda: agent.say("Hello."))
    assert status == 404
    assert "FOLDCTL_UPSTREAM_ELSEWHERE" in message


def test_the_data_folder_is_private(server):
    assert stat.S_IMODE(server.home.stat().st_mode) == 0o700


def test_keys_headers_and_unknown_fields_pass_and_the_key_is_not_kept(make_agent, provider, server):
    headers = {"anthropic-beta": "a-beta,another"}
    agent = make_agent(key="sk-never-stored-4711", headers=headers, fields={"a_new_field": {"x": [1.50, None]}})
    agent.say("Hello.")
    assert provider.last.headers["anthropic-beta"] == "a-beta,another"
    assert "sk-never-stored-4711" in str(provider.last.headers)
    assert provider.last.body["a_new_field"] == {"x": [1.5, None]}
    assert not any(b"sk-never-stored" in path.read_bytes() for path in server.home.rglob("*") if path.is_file())


@pytest.mark.parametrize("stream", [True, False])
def test_a_reply_arrives_byte_for_byte(make_agent, provider, stream):
    agent = make_agent(stream=stream)
    provider.script(Reply("Hello, 世界.", thinking="Hm."))
    agent.say("Hello.")
    assert agent.received == provider.last.sent


def test_other_endpoints_pass_through(gateway, provider):
    with connect(gateway()) as connection:
        connection.request("GET", urlsplit(gateway()).path + "/v1/models?limit=2")
        assert connection.getresponse().read() == provider.last.sent
    assert provider.last.path == "/v1/models?limit=2"


def test_a_client_that_leaves_cancels_the_call(agent, provider, user):
    provider.script(Stall(seconds=30))
    agent.add("Hello.")
    with connect(agent.url) as connection:
        connection.request("POST", urlsplit(agent.url).path + "/v1/messages", json.dumps(agent.body()), agent.headers)
        with connection.getresponse() as response:
            assert b"message_start" in response.read1()
    until(lambda: provider.last.left, 5)
    until(lambda: session_of(user).requests.get().status == Request.CLIENT_LEFT)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"model": "m", "messages": [', "JSON"),
        (b"[1, 2]", "JSON object"),
        (b"", "JSON"),
        (b'{"model": "m"}', "messages"),
        (b'{"model": "m", "messages": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested"),
    ],
    ids=["cut", "list", "empty", "no messages", "deep"],
)
def test_a_malformed_body_gets_an_error_that_names_the_cause(agent, provider, body, cause):
    status, message = refusal(lambda: agent.post("/v1/messages", body))
    assert (status, provider.requests) == (400, [])
    assert cause in message


def test_a_body_over_the_limit_is_refused_before_it_is_read(agent):
    status, message = refusal(lambda: agent.post("/v1/messages", b"", {"content-length": str(257 * 2**20)}))
    assert status == 413
    assert "256 MB" in message


def test_so_is_one_that_unpacks_past_it(agent):
    bomb = gzip.compress(b" " * 2**20) * 257
    assert refusal(lambda: agent.post("/v1/messages", bomb, {"content-encoding": "gzip"}))[0] == 413


def test_an_unreachable_upstream_is_a_502_and_the_message_is_archived(agent, server, user):
    agent.url = server.url + registry.gateway_path(user, registry.register(user, "http://127.0.0.1:0"))
    status, message = refusal(lambda: agent.say("Keep this."))
    assert status == 502
    assert "could not be reached" in message
    assert session_of(user).title == "Keep this."


@pytest.mark.parametrize(
    "text",
    ["half \ud83d a pair", "a\0b", "<|endoftext|>", "x" + " " * 2**20 + "y", "\\ud83d is no escape"],
    ids=range(5),
)
def test_awkward_text_is_forwarded_folded_and_given_back(agent, provider, user, policy, text):
    policy(**SMALL)
    provider.script(Reply(text[:99], calls=[Call("run", {"output": f"needle {text}"})]), "Done.")
    agent.say(text)
    [result] = provider.last.results.values()
    assert result.removesuffix("\n\n[foldctl] ids: §T3§ run.") == f"needle {text}"
    for _ in range(3):
        turn(agent, provider)
        settle(user)
    agent.say("Next.")
    assert "[fold-index]" in provider.last.text
    assert provider.refusals == []
    session = session_of(user)
    assert search_tool.context_search(snapshots.snapshot(session.pk), search_tool.Search("NEEDLE"))["hits"]
    assert verification.verify(session).problems == []
    assert not session.events.filter(kind="error").exists()


@pytest.mark.parametrize("odd", [{"role": "narrator", "content": 7}, ["a", "list"]])
def test_a_message_that_we_cannot_read_is_left_to_the_provider(agent, provider, odd):
    messages = [odd, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "b"}]}]
    status, _ = refusal(lambda: agent.post("/v1/messages", json.dumps({"model": "m", "messages": messages}).encode()))
    assert (status, provider.last.body["messages"]) == (400, messages)
