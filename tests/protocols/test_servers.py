"""What is particular to one protocol or one kind of server, through the real gateway."""

import gzip
import json

import pytest
import zstandard

from sessions.engine.history.messages import Block
from sessions.protocols import WIRES
from tests.protocols.sdk import client
from tests.standin import PROTOCOLS, Agent, Call, Refused, Reply
from tests.work import SMALL, extends, fold, in_results, revisions, session_of, turn


@pytest.fixture
def folded(make_agent, provider, user, policy):
    def make(protocol, **options):
        policy(**SMALL)
        agent = make_agent(protocol, **options)
        turn(agent, provider, steps=2, lines=320, topic="early")
        fold(agent, provider, user)
        assert "[fold-index]" in provider.last.text
        agent.add("And then?")
        return agent

    return make


@pytest.mark.parametrize(
    ("protocol", "call"), [("anthropic", "count"), ("responses", "count"), ("responses", "compact")]
)
def test_counting_and_compacting_see_the_surface_and_change_nothing(folded, provider, user, protocol, call):
    agent = folded(protocol)
    sdk = client(agent.url, protocol)
    body = agent.body()
    stored = session_of(user).messages.count()
    if protocol == "anthropic":
        counted = sdk.messages.count_tokens(**{key: body[key] for key in ("model", "system", "tools", "messages")})
    elif call == "count":
        counted = sdk.responses.input_tokens.count(**{k: body[k] for k in ("model", "instructions", "tools", "input")})
    else:
        counted = sdk.responses.compact(**{key: body[key] for key in ("model", "instructions", "input")}).usage
        assert "tools" not in provider.last.body
    assert provider.last.endpoint == call
    assert "[fold-index]" in provider.last.text
    assert not in_results("early0 line 200", provider.last)
    assert session_of(user).messages.count() == stored
    agent.work()
    assert call == "compact" or counted.input_tokens == provider.last.tokens


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_body_is_read_and_dshs_log_stays_here(make_agent, provider, protocol, encoding, pack):
    agent = make_agent(protocol)
    agent.add("Hello.")
    body = agent.body() | {"dsh_session_log": {"events": ["private"]}, "dsh_plugin_packages": []}
    agent.post(agent.voice.path, pack(json.dumps(body).encode()), {"content-encoding": encoding})
    assert "context_search" in provider.last.tools
    assert "content-encoding" not in provider.last.headers
    assert b"dsh_" not in provider.last.raw


def test_a_suggested_prompt_shares_the_surface_and_makes_no_branch(folded, provider, user):
    agent = folded("anthropic", session=None, headers={"x-claude-code-session-id": "abc"})
    agent.work()
    auxiliary = agent.fork()
    auxiliary.headers["x-claude-code-request-class"] = "auxiliary"
    auxiliary.say("Suggest the next prompt.")
    assert extends(provider.last, provider.requests[-2])
    agent.say("Something else.")
    assert session_of(user).branches.count() == 1


def test_a_websocket_upgrade_gets_426(make_agent, provider):
    with pytest.raises(Refused) as refused:
        make_agent("responses").post("/responses", b"", {"connection": "upgrade", "upgrade": "websocket"})
    assert (refused.value.status, provider.requests) == (426, [])


def test_history_that_the_provider_holds_passes_and_is_flagged(make_agent, provider, user):
    agent = make_agent("responses", fields={"previous_response_id": "resp_1"})
    agent.history = agent.voice.results([("call_made_earlier", "Its result.", None)])
    body = agent.body()
    agent.work()
    assert provider.last.body == body
    assert session_of(user).server_held


def test_a_chat_stream_is_metered_without_showing_an_extra_chunk(make_agent, provider, user):
    agent = make_agent("chat")
    agent.say("Hello.")
    assert b"prompt_tokens" in provider.last.sent
    assert b"prompt_tokens" not in agent.received
    assert not session_of(user).requests.get().estimated


@pytest.mark.parametrize("flavour", ["deepseek", "llama.cpp", "vllm", "ollama"])
def test_each_chat_server_gets_through_an_overflow_and_a_hidden_round(make_agent, provider, user, flavour):
    provider.reset(flavour=flavour, window=12_000, alternation=True)
    agent = make_agent("chat", model="deepseek-flash" if flavour == "deepseek" else "local-model")
    turn(agent, provider, steps=5, lines=320)
    provider.script(Reply(calls=[Call("context_status")]), Reply("Both.", calls=[Call("context_status"), Call("run")]))
    agent.say("How full is it?")
    turn(agent, provider, steps=3, lines=320)
    # Ollama names no limit, so its refusal is tried twice. Another may come before the worker's next fold.
    counts = (2, 4) if flavour == "ollama" else (1,)
    assert provider.refusals in [["overflow"] * count for count in counts]
    assert len(revisions(user, state="applied")) >= 2
    assert session_of(user).branches.count() == 1


def test_reasoning_that_cannot_be_decrypted_is_dropped_once(make_agent, provider, user):
    agent = make_agent("responses")
    turn(agent, provider, steps=2, lines=2)
    provider.secret = "another account"
    turn(agent, provider, steps=2, lines=2)
    agent.say("Thanks.")
    assert len(provider.refusals) == 1
    assert len(provider.last.of("thinking")) == 3
    assert not user.model_limits.exists()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_summary_model_can_speak_any_protocol(provider, protocol):
    wire = WIRES[protocol]
    image = Block("image", data="aGk=", media_type="image/png")
    question = wire.ask("some-model", "key", "Summarise.", [Block("text", "The history."), image], 500)
    provider.script("In brief.")
    relay = wire.relay(wire.split(question.body).expected, ())
    relay.take(Agent(provider.url, protocol).post(question.path, question.body, question.headers))
    assert [piece.kind for piece in provider.last.pieces] == ["text", "text", "image"]
    assert [block.text for raw in relay.end_round().messages for block in wire.parse(raw).blocks] == ["In brief."]
