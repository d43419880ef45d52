"""Claude through each cloud's route, and Copilot CLI's way of naming its session."""

import json
import uuid

import pytest

from sessions.models import Session
from sessions.protocols import event_stream
from sessions.services.archive import snapshots
from sessions.services.proxy import provider_keys
from sessions.services.revisions import reviews
from sessions.services.upstreams import registry
from tests.standin import Broken, Call, Reply, Status, StreamError
from tests.standin.clouds import ROUTES, Cloud, CloudAgent, frame, frames
from tests.work import in_results, session_of, turn

SEARCH = Reply("Let me look.", "It was folded.", [Call("context_search", {"query": "early0 line 7:"})])


@pytest.fixture
def connect(gateway, user):
    """Gives a route's stand-in, and an agent that reaches it through the gateway."""
    clouds = []

    def make(name, **options):
        clouds.append(cloud := Cloud(name).__enter__())
        return cloud, CloudAgent(gateway(registry.register(user, cloud.base)), name, session="s", **options)

    yield make
    for cloud in clouds:
        cloud.__exit__()
        assert cloud.refusals == []


def fold(agent, cloud, user):
    turn(agent, cloud, steps=6, topic="early")
    reviews.approve(reviews.dry_run(session_of(user).pk, user), user)


@pytest.mark.parametrize(
    ("name", "stream"), [*((name, True) for name in ROUTES), ("vertex", False), ("bedrock", False)]
)
def test_a_session_folds_and_a_context_call_stays_hidden(connect, user, name, stream):
    cloud, agent = connect(name, stream=stream)
    fold(agent, cloud, user)
    cloud.script(SEARCH, Reply("Found it.", "There it is."))
    assert "Found it." in agent.say("What was in the first?")
    assert not in_results("early0 line 99:", cloud.requests[-2])
    assert "early0 line 7:" in cloud.last.results_of("context_search")[0]
    assert {tool for _, tool, _ in agent.calls} == {"run"}
    assert agent.prompt == cloud.last.tokens
    agent.say("Go on.")
    assert cloud.last.results_of("context_search")
    session = session_of(user)
    assert (session.model, session.branches.count()) == (ROUTES[name].model, 1)
    assert session.cost > 0


def test_frames_that_need_no_change_arrive_byte_for_byte(connect):
    cloud, agent = connect("bedrock")
    agent.say("Hello.")
    assert agent.received == cloud.last.sent
    cloud.script(StreamError())
    with pytest.raises(Broken):
        agent.say("Again.")
    assert agent.received == cloud.last.sent


def test_a_failure_after_a_hidden_round_ends_the_stream_with_an_exception(connect):
    cloud, agent = connect("bedrock")
    cloud.script(SEARCH, Status(403, body=b'{"message": "The key has expired."}'))
    with pytest.raises(Broken):
        agent.say("Hello.")
    last = frames(agent.received)[-1]
    assert last.headers[":message-type"] == "exception"
    assert "The key has expired." in json.loads(last.payload)["message"]


def test_a_damaged_frame_and_all_after_it_are_passed_on_unread():
    whole = frame({":event-type": "chunk", ":message-type": "event"}, {"bytes": "e30="})
    sent = whole + whole.replace(b"e30=", b"e31=") + whole
    reader = event_stream.Reader()
    events = [event for byte in sent for event in reader.feed(bytes([byte]))] + reader.rest()
    assert b"".join(event.raw for event in events) == sent
    assert [event.data for event in events if event.data] == [b"{}"]


@pytest.mark.parametrize(("model", "has_hour"), [("claude-opus-5-5", True), ("claude-opus-4-1-20250805-v1:0", False)])
def test_the_hour_is_asked_for_only_where_the_route_offers_it(connect, user, model, has_hour):
    cloud, agent = connect("bedrock", model=f"us.anthropic.{model}")
    cloud.long_lives = True
    cloud.binds = False
    fold(agent, cloud, user)
    agent.say("Go on.")
    assert (b'"ttl":"1h"' in cloud.last.raw) == has_hour


def test_claude_codes_long_window_is_read_from_the_body_on_bedrock(connect, user):
    _, agent = connect("bedrock", model="arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-6")
    agent.headers["x-claude-code-session-id"] = "s"
    limits = []
    for betas in ([], ["context-1m-2025-08-07"]):
        agent.fields = {"anthropic_beta": betas}
        agent.say("Hello.")
        limits.append(session_of(user).limit)
    assert limits[0] < 200_000 < limits[1]
    assert snapshots.snapshot(session_of(user).pk).route.model == agent.model


def test_a_token_count_on_vertex_sees_the_surface(connect, user):
    cloud, agent = connect("vertex")
    fold(agent, cloud, user)
    agent.say("Go on.")
    calls = session_of(user).calls
    body = agent.body() | {"anthropic_version": cloud.route.version}
    agent.post(cloud.route.path.format(model="count-tokens"), json.dumps(body).encode())
    assert cloud.last.endpoint == "count"
    assert not in_results("early0 line 99:", cloud.last)
    assert session_of(user).calls == calls


def test_another_vendors_model_on_bedrock_passes_through(agent, provider, user):
    body = b'{"prompt": "Hello."}'
    with pytest.raises(Exception, match="404"):
        agent.post("/model/meta.llama3-70b-instruct-v1:0/invoke", body)
    assert provider.last.raw == body


def test_a_signed_request_is_not_sent_to_aws_where_it_could_only_fail():
    signed = {"authorization": "AWS4-HMAC-SHA256 Credential=A/20270101/us-east-1/bedrock/aws4_request, Signature=0"}
    for base in (
        "https://bedrock-runtime.us-east-1.amazonaws.com",
        "https://bedrock-mantle.us-east-1.api.aws/anthropic",
    ):
        assert "AWS_BEARER_TOKEN_BEDROCK" in provider_keys.refusal(base, signed)
        assert not provider_keys.refusal(base, {"authorization": "Bearer ABSKdummy"})
    assert not provider_keys.refusal("https://llm.example.com", signed)


def copilot(make_agent, *sessions, **headers):
    folders = (f"<session_context>\nSession folder: C:\\me\\.copilot\\session-state\\{each}\n" for each in sessions)
    return make_agent(
        "chat", session=None, system="Help.\n" + "".join(folders), headers={"x-foldctl-agent": "copilot"} | headers
    )


def test_copilots_session_comes_from_its_system_prompt_and_each_sub_agent_has_a_thread(make_agent, user):
    key = str(uuid.uuid4())
    copilot(make_agent, key).say("<current_datetime>2027-01-04T10:00:00.000Z</current_datetime>\n\nFix the parser.")
    for task in ("Read the tests.", "Read the docs."):
        helper = copilot(make_agent, key, **{"x-interaction-type": "conversation-subagent"})
        helper.say(task)
        helper.say("Go on.")
    session = session_of(user)
    assert (session.agent, session.key, session.title) == ("copilot", key, "Fix the parser.")
    assert sorted(session.branches.values_list("kind", flat=True)) == ["main", "subagent", "subagent"]


def test_a_prompt_that_names_two_of_copilots_sessions_joins_neither(make_agent, user):
    keys = [str(uuid.uuid4()), str(uuid.uuid4())]
    copilot(make_agent, keys[0]).say("Fix the parser.")
    copilot(make_agent, *keys).say("Fix the lexer.")
    assert sorted(Session.objects.filter(owner=user).values_list("key", flat=True)) == ["", keys[0]]
