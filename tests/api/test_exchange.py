"""A program that calls its provider itself."""

import http.client
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sessions.models import Request
from sessions.services.proxy import recovery
from sessions.services.transfer import verification
from tests.api.clients import Api, Program, token_of
from tests.server import Server, until
from tests.standin import PROTOCOLS, Call, Refused, Reply, Status
from tests.work import SMALL, events, extends, fold, in_results, revisions, session_of, turn

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "own_client.py"


@pytest.mark.parametrize(("protocol", "stream"), [*((each, True) for each in PROTOCOLS), ("chat", False)])
def test_history_is_folded_and_the_model_gets_it_back(api, provider, policy, user, protocol, stream):
    policy(**SMALL)
    program = Program(api, provider, protocol, stream=stream)
    turn(program, provider, steps=1, topic="parser")
    fold(program, provider, user)
    provider.script(Reply(calls=[Call("context_search", {"query": "parser0 line 77:"})]), "Found.")
    program.say("What was line 77?")
    assert not in_results("parser0 line 77:", provider.requests[-2])
    assert "parser0 line 77: all is well" in provider.last.results_of("context_search")[0]
    session = session_of(user)
    assert provider.refusals == [] and revisions(user, state="applied")
    assert [r.prompt for r in session.requests.order_by("pk")] == [r.tokens for r in provider.requests]
    assert (session.branches.count(), session.messages.count()) == (1, len(program.history))
    assert [event.reason for event in events(user, "tool")] == ["context_search"]
    assert verification.verify(session).problems == []


def test_another_process_takes_the_report_and_keeps_the_thinking(api, provider, user):
    from sessions.services.proxy import tickets

    program = Program(api, provider)
    for text in ("One.", "Two."):
        provider.script(Reply("Yes.", thinking=f"About {text}"))
        program.add(text)
        ticket = program.prepare()["ticket"]
        program.received = program.call_provider()
        assert tickets.report(user, ticket, 200, program.received, True, print).recorded
        events_ = [json.loads(line[5:]) for line in program.received.splitlines() if line.startswith(b"data:")]
        program.history += program.voice.read(program.voice.gather(events_))[0]
    program.say("Three.")
    assert len(provider.last.of("thinking")) == 2 and extends(provider.last, provider.requests[-2])
    assert session_of(user).calls == 3


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_overflow_is_worth_preparing_again(api, provider, user, protocol):
    program = Program(api, provider, protocol)
    provider.window = 9_000
    assert turn(program, provider, steps=7) == "Done."
    assert events(user, "overflow") and revisions(user, state="applied", cause="overflow")


def test_refused_reasoning_is_dropped_for_the_next_try(api, provider):
    program = Program(api, provider, "responses")
    turn(program, provider, steps=1)
    provider.secret = "another"
    program.say("Go on.")
    assert len(provider.refusals) == 1 and not provider.last.of("thinking")


def test_a_late_report_leaves_the_conversation_where_it_is(api, provider, user):
    program = Program(api, provider, stream=False)
    program.add("One.")
    late = program.prepare()
    reply = program.call_provider()
    program.history += program.voice.read(json.loads(reply))[0]
    program.say("Two.")
    program.prepared = late
    assert program.report(reply).json()["recorded"]
    assert api("GET", f"/sessions/{program.session}/messages")["count"] == 4
    assert (session_of(user).calls, session_of(user).branches.count()) == (2, 1)
    assert session_of(user).prompt == provider.last.tokens


def test_errors_that_cannot_be_mended_are_recorded_and_not_retried(program, provider, policy, user):
    policy(mode="off")
    provider.script(Status(429))
    with pytest.raises(Refused):
        program.say("Hello.")
    provider.window = 5
    with pytest.raises(Refused):
        program.work()
    assert list(session_of(user).requests.order_by("pk").values_list("status", flat=True)) == [429, 400]


def test_a_body_refused_for_no_named_cause_is_prepared_once_more_as_sent(api, provider):
    program = Program(api, provider, "chat")
    provider.objects_to = lambda request: True
    with pytest.raises(Refused):
        program.say("Hello.")
    assert [len(request.tools) for request in provider.requests] == [6, 6, 1]
    provider.objects_to = lambda request: len(request.tools) > 1
    program.work()
    program.say("Again.")
    program.say("Now it is confirmed.")
    assert [len(request.tools) for request in provider.requests[3:]] == [6, 1, 6, 6, 1, 1]


@pytest.mark.parametrize("words", ["Something went wrong.", "context_length_exceeded", "request_too_large"])
def test_a_passing_error_changes_nothing(program, provider, user, words):
    turn(program, provider, steps=4)
    provider.script(Status(400, body=words.encode()))
    program.say("Go on.")
    assert provider.last.raw == provider.requests[-2].raw
    assert not revisions(user) and not recovery.guesses(session_of(user).pk)


def test_a_policy_refusal_is_not_worth_preparing_again(program, provider):
    provider.objects_to = lambda request: "Output blocked by content filtering policy"
    with pytest.raises(Refused):
        program.say("Hello.")
    assert len(provider.requests) == 1


def test_a_report_counts_once_and_a_bad_one_spends_nothing(api, provider, user):
    program = Program(api, provider, stream=False)
    program.add("Hello.")
    program.prepare()
    reply = program.call_provider()
    wrong = program.report(b'{"usage": {}}')
    assert wrong.status_code == 400 and "not a whole reply" in wrong.json()["detail"]
    assert [program.report(reply).status_code for _ in range(2)] == [200, 409]
    assert (session_of(user).calls, session_of(user).messages.count()) == (1, 2)


def test_a_stream_that_broke_off_archives_no_reply(program, user):
    program.add("Hello.")
    program.prepare()
    assert program.report(program.call_provider()[:-120]).json() == {"recorded": True, "retry": False, "calls": []}
    assert (session_of(user).requests.get().status, session_of(user).messages.count()) == (Request.BROKEN, 1)


def test_a_ticket_serves_only_its_owner(server, program, make_user):
    program.add("Hello.")
    program.prepare()
    reply = program.call_provider()
    with Api(server.url, token_of(make_user())) as program.reporter:
        assert program.report(reply).status_code == 404
    program.reporter = program.api
    program.prepared["ticket"] = program.prepared["ticket"][:-1]
    assert program.report(reply).status_code == 400


def test_a_view_stores_nothing(program, user):
    program.add("Hello.")
    assert program.prepare(view=True)["body"]["messages"] == program.body()["messages"]
    assert program.report(b"{}").json()["recorded"] is False
    assert not user.agent_sessions.exists()


def test_large_and_odd_text_passes_byte_for_byte(api, user):
    message = b'{"role": "user",  "content": "\\ud83d \\u0000 <|endoftext|> %s"}' % (b"word " * 700_000)
    body = b'{"model": "local", "max_tokens": 9, "messages": [%s]}' % message
    response = api.post("/prepare/anthropic", content=body, headers={"content-type": "application/json"})
    assert message in response.content
    assert api.get(f"/sessions/{response.json()['session']}/messages/0").content == message


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"model": "m"}', b'{"messages":' + b"[" * 100_000])
def test_a_malformed_body_is_refused(api, user, body):
    response = api.post("/prepare/chat", content=body)
    assert response.status_code == 400 and response.json()["detail"]
    assert not user.agent_sessions.exists()


@pytest.mark.parametrize("path", ["/api/prepare/chat", "/import/"])
def test_a_body_over_the_limit_is_refused_unread(server, path):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)
    connection.request("POST", path, headers={"content-length": str(257 * 2**20)})
    response = connection.getresponse()
    assert response.status == 413 and b"256 MB" in response.read()
    connection.close()


@pytest.mark.slow
def test_the_limit_holds_without_a_length_and_an_idle_session_is_folded(tmp_path, provider):
    with Server(tmp_path, FOLDCTL_MAX_BODY_MB="1", FOLDCTL_CACHE_TTL="1", **provider.env) as own:
        api = Api(own.url, own.command("token", "create", "test").stdout.strip())
        assert api.post("/prepare/chat", content=iter([b" " * 2**19] * 3)).status_code == 413
        api(
            "PUT",
            "/policy",
            {"short_session_steps": 0, "revision_cost_tokens": 12_000, "min_fold_tokens": 1_000, "index_tokens": 200},
        )
        turn(Program(api, provider), provider, steps=6, lines=400)
        until(lambda: "cold" in [revision["cause"] for revision in api("GET", "/revisions")["items"]])
        api.close()


@pytest.mark.slow
def test_the_example_runs(server, provider, user, tmp_path):
    for name in "abcdef":
        (tmp_path / name).write_text("".join(f"{name} line {n}: all is well here\n" for n in range(200)))
    provider.window = 9_000
    reads = [Reply(thinking="Next.", calls=[Call("read", {"path": name})]) for name in "abcdef"]
    both = Reply(calls=[Call("context_expand", {"id": "T2"}), Call("read", {"path": "."})])
    provider.script(*reads, "All read.", both, "It began with a.")
    env = {"FOLDCTL_URL": server.url, "FOLDCTL_TOKEN": token_of(user), "HOME": str(tmp_path), "PATH": os.defpath}
    env |= {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "dummy-key"}
    done = subprocess.run([sys.executable, EXAMPLE, "Read.", "And?"], env=env, cwd=tmp_path, capture_output=True)
    assert done.stdout == b"All read.\nIt began with a.\n", done.stderr
    assert "a line 99:" in provider.last.results_of("context_expand")[0]
    assert revisions(user, state="applied") and session_of(user).branches.count() == 1
