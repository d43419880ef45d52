"""A reply with hidden rounds is finished in spite of passing errors, paid for once, and in the format asked for."""

import time
from email.utils import formatdate

import pytest

from sessions.gateway import waits
from sessions.protocols import bodies
from sessions.services.transfer import verification
from tests.standin import PROTOCOLS, Broken, Call, Cut, Refused, Reply, Stale, Status, StreamError
from tests.work import extends, session_of

SCHEMA = {"type": "object", "properties": {"answer": {"type": "string"}}}
FORMATS = {
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "Out", "schema": SCHEMA}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "Out", "schema": SCHEMA}}},
}
LOOK = Reply('{"answer": "Let me look."}', "Where was it?", [Call("context_search", {"query": "port"})])
ANSWER = Reply('{"answer": "8080"}', "There it is.")
SOON = {"retry-after-ms": "1"}
LATER = Status(429, {"retry-after": "3600"})
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
streamed_or_not = pytest.mark.parametrize("stream", [True, False])


@every_protocol
@streamed_or_not
def test_a_rate_limit_in_a_hidden_round_is_waited_out(make_agent, provider, user, protocol, stream):
    provider.script(LOOK, Status(429, SOON), Status(529, SOON), ANSWER)
    assert make_agent(protocol, stream=stream).say("Which port?").endswith(ANSWER.text)
    assert len({request.raw for request in provider.requests[1:]}) == 1
    assert session_of(user).calls == 2


@every_protocol
@pytest.mark.parametrize(
    ("fault", "stream"), [(LATER, True), (LATER, False), (Cut(), True), (StreamError(), True), (Stale(), False)]
)
def test_a_retry_goes_on_from_the_rounds_that_were_paid_for(make_agent, provider, user, protocol, fault, stream):
    agent = make_agent(protocol, stream=stream)
    provider.script(LOOK, fault, ANSWER)
    with pytest.raises((Broken, Refused)):
        agent.say("Which port?")
    assert agent.work() == ANSWER.text
    _, failed, resumed = provider.requests
    assert resumed.raw == failed.raw
    agent.say("Thanks.")
    assert extends(provider.last, resumed) and provider.refusals == []
    assert session_of(user).branches.count() == 1 and not verification.verify(session_of(user)).problems


@pytest.mark.parametrize("change", ["message", "system", "model", "filter"])
def test_another_request_or_a_refused_round_starts_afresh(make_agent, provider, change):
    agent = make_agent(stream=False)
    provider.script(
        LOOK, Status(400, body=b"Output blocked by content filtering policy") if change == "filter" else LATER
    )
    with pytest.raises(Refused):
        agent.say("Which port?")
    if change == "message":
        agent.rewind()
        agent.add("Which host?")
    elif change != "filter":
        setattr(agent, change, "another")
    agent.work()
    assert not provider.last.results


@every_protocol
def test_resumed_rounds_count_towards_the_most_in_a_reply(make_agent, provider, policy, protocol):
    policy(max_tool_rounds=2)
    agent = make_agent(protocol, stream=False)
    provider.default = LOOK
    agent.say("Which port?")
    uninterrupted = len(provider.requests)
    provider.script(LOOK, LOOK, LATER)
    with pytest.raises(Refused):
        agent.say("And now?")
    agent.work()
    assert len(provider.requests) == 2 * uninterrupted + 1


def test_the_waits_end(agent, provider):
    provider.script(LOOK)
    provider.default = Status(429, SOON)
    with pytest.raises(Broken):
        agent.say("Which port?")
    assert len(provider.requests) == 2 + waits.MOST_WAITS


@pytest.mark.parametrize(
    ("status", "headers", "earlier", "seconds"),
    [
        (429, {"retry-after": "7"}, [], 7),
        (429, {"retry-after": "7", "retry-after-ms": "6500"}, [], 6.5),
        (429, {"retry-after": "40"}, [40], None),
        (429, {"retry-after": "3600"}, [], None),
        (429, {"retry-after": "nan"}, [], None),
        (429, {"retry-after": "soon"}, [], 0.5),
        (429, {"retry-after": formatdate(0, usegmt=True)}, [], 0),
        (429, {"retry-after": formatdate(time.time() + 86_400, usegmt=True)}, [], None),
        (503, {}, [0.5, 1], 2),
        (503, {"x-should-retry": "false"}, [], None),
        (401, {"retry-after": "1"}, [], None),
    ],
)
def test_a_wait_is_as_told_and_within_bounds(status, headers, earlier, seconds):
    assert waits.next_wait(status, headers, earlier) == seconds


@every_protocol
@streamed_or_not
def test_a_reply_with_a_schema_is_the_last_round_alone(make_agent, provider, user, protocol, stream):
    agent = make_agent(protocol, stream=stream, fields=FORMATS[protocol])
    provider.script(LOOK, LOOK, ANSWER)
    assert agent.say("Which port?") == ANSWER.text
    last_round = provider.last
    assert b"Let me look" not in agent.received
    agent.say("Thanks.")
    assert extends(provider.last, last_round) and len(provider.last.of("thinking")) == 3
    assert (session_of(user).branches.count(), provider.refusals) == (1, [])
    assert not verification.verify(session_of(user)).problems


@every_protocol
def test_a_held_stream_that_breaks_off_delivers_what_came(make_agent, provider, protocol):
    provider.script(Cut())
    with pytest.raises(Broken) as broken:
        make_agent(protocol, fields=FORMATS[protocol]).say("Which port?")
    assert broken.value.received == provider.last.sent


@pytest.mark.parametrize(
    ("name", "given", "fixed"),
    [
        ("response_format", b'{"type":"json_object"}', True),
        ("output_format", b'{"type":"json_schema"}', True),
        ("response_format", b'{"type":"text"}', False),
        ("response_format", b"null", False),
        ("text", b'{"format":{"type":"text"},"verbosity":"low"}', False),
        ("output_config", b'{"effort":"high"}', False),
        ("text", b'"format"', False),
    ],
)
def test_only_a_fixed_format_holds_a_reply_back(name, given, fixed):
    assert bodies.fixes_reply_format({name: given}) == fixed
