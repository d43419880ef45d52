"""Relays, fed with the stand-in's streams and read by the scripted agent."""

import json

import pytest

from sessions.protocols import WIRES, route, sse
from tests.standin import PROTOCOLS, Agent, Broken, Call, Provider, Refused, Reply, StreamError

HIDDEN = ("context_status",)
everywhere = pytest.mark.parametrize(("protocol", "stream"), [(p, s) for p in PROTOCOLS for s in (True, False)])


@pytest.fixture(scope="module")
def running():
    with Provider() as provider:
        yield provider


@pytest.fixture
def standin(running):
    running.reset()
    return running


class Relayed(Agent):
    """An agent whose reply is several of the provider's, put through one relay."""

    rounds = 1

    def post(self, path, body, headers=None):
        self.wire = route(path).wire
        envelope = self.wire.split(body)
        self.relay = self.wire.relay(envelope.expected, HIDDEN)
        self.replies = []
        sent = b""
        for _ in range(self.rounds):
            received = super().post(path, body)
            reader = sse.Reader()
            if self.stream:
                events = [event for at in range(0, len(received), 7) for event in reader.feed(received[at : at + 7])]
                sent += b"".join(map(self.relay.feed, events))
            else:
                self.relay.take(received)
            self.replies.append(self.relay.end_round())
        return sent + self.relay.finish()

    def keys(self, raws):
        return [self.wire.parse(raw).identity(self.wire.NAME).key for raw in raws]

    def calls_in(self, reply):
        return [block.tool for raw in reply.messages for block in self.wire.parse(raw).blocks if block.kind == "call"]


@everywhere
def test_a_round_without_our_calls_passes_byte_for_byte(standin, protocol, stream):
    standin.script(Reply("Let me look.", "hm", [Call("run", {"lines": 2}), Call("run")]))
    agent = Relayed(standin.url, protocol, stream=stream)
    agent.add("go")
    agent.step()
    assert agent.received == standin.last.sent
    assert agent.replies[0].complete
    assert agent.calls_in(agent.replies[0]) == ["run", "run"]


@everywhere
@pytest.mark.parametrize("flavour", ["openai", "deepseek", "ollama", "llama.cpp"])
def test_rounds_reach_the_client_as_one_reply_that_comes_back_the_same(standin, protocol, stream, flavour):
    standin.flavour = flavour
    standin.script(
        Reply("Checking. 你好", "first", [Call("context_status")]),
        Reply("Now the work.", "second", [Call("context_status"), Call("run", {"topic": "a", "lines": 1})]),
    )
    agent = Relayed(standin.url, protocol, stream=stream, drift=True)
    agent.rounds = 2
    agent.add("go")
    text, calls = agent.step()
    assert text.replace("\n", "") == "Checking. 你好Now the work."
    assert [name for _, name, _ in calls] == ["run"]
    assert b"context_status" not in agent.received
    assert agent.prompt in (standin.last.tokens, None)
    assert list(map(agent.calls_in, agent.replies)) == [["context_status"], ["context_status", "run"]]
    sent_back = agent.wire.split(json.dumps(agent.body()).encode()).messages[1:-1]
    assert agent.keys(sent_back) == agent.keys(agent.relay.visible())


def test_responses_events_without_an_index_pass_as_they_come(standin):
    standin.flavour = "llama.cpp"
    standin.script(Reply("Let me look.", calls=[Call("run")]))
    agent = Relayed(standin.url, "responses")
    agent.add("go")
    agent.step()
    assert agent.received == standin.last.sent
    assert [event.json()["type"] for event in agent.relay.held] == ["response.completed"]


def test_a_responses_item_that_never_ends_keeps_its_index_from_later_rounds():
    """As Ollama streams a text that a call follows. SDKs find an item by counting those that began."""
    text = {"type": "message", "role": "assistant", "content": []}
    call = {"type": "function_call", "id": "fc", "call_id": "call", "name": "context_status", "arguments": "{}"}
    rounds = [[("added", text | {"id": "first"}), ("added", call), ("done", call)], [("added", text | {"id": "next"})]]
    wire = WIRES["responses"]
    relay = wire.relay(wire.split(b'{"model": "m", "input": "go", "stream": true}').expected, HIDDEN)
    sent = b""
    for items in rounds:
        stream = [{"type": f"response.output_item.{stage}", "output_index": 0, "item": item} for stage, item in items]
        stream.append({"type": "response.completed", "response": {"output": []}})
        sent += b"".join(map(relay.feed, sse.Reader().feed(b"".join(map(sse.encode, stream)))))
        relay.end_round()
    begun = [event.json() for event in sse.Reader().feed(sent)]
    assert [(data["item"]["id"], data["output_index"]) for data in begun] == [("first", 0), ("next", 1)]


@everywhere
def test_a_reply_of_our_calls_alone_ends_the_turn(standin, protocol, stream):
    standin.script(Reply("Only ours.", calls=[Call("context_status")]))
    assert Relayed(standin.url, protocol, stream=stream).say("go") == "Only ours."


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_error_in_a_later_round_is_not_followed_by_the_first_rounds_ending(standin, protocol):
    standin.script(Reply(calls=[Call("context_status")]), StreamError(after=0))
    agent = Relayed(standin.url, protocol)
    agent.rounds = 2
    with pytest.raises(Broken, match="Overloaded"):
        agent.say("go")
    assert [reply.complete for reply in agent.replies] == [True, False]


@everywhere
def test_usage_counts_the_cache(standin, protocol, stream):
    agent = Relayed(standin.url, protocol, stream=stream)
    standin.flavour = "deepseek" if protocol == "chat" else "openai"
    agent.say("one")
    agent.say("two")
    usage = agent.replies[0].usage
    true = standin.last.usage
    assert (usage.prompt, usage.cache_read, usage.output) == (true.prompt, true.read, true.output)
    assert usage.cache_read > 0


@everywhere
def test_a_length_limit_is_noticed(standin, protocol, stream):
    standin.script(Reply("Too lo", cut_short=True))
    agent = Relayed(standin.url, protocol, stream=stream)
    agent.say("go")
    assert agent.replies[0].cut_short


def test_an_overflow_inside_a_stream_is_held_back(standin):
    standin.reset(window=1, overflow_in_stream=True)
    agent = Relayed(standin.url, "responses")
    with pytest.raises(Broken):
        agent.say("go")
    assert agent.replies[0].refusal.kind == "overflow"
    assert agent.relay.finish() == standin.last.sent


@pytest.mark.parametrize(
    ("protocol", "flavour", "limit"),
    [
        ("anthropic", "openai", 10),
        ("anthropic", "deepseek", 10),
        ("chat", "openai", 10),
        ("chat", "deepseek", 10),
        ("chat", "vllm", 10),
        ("chat", "llama.cpp", 10),
        ("chat", "ollama", None),
        ("responses", "openai", None),
    ],
)
def test_each_servers_overflow_gives_its_limit(standin, protocol, flavour, limit):
    standin.reset(window=10, flavour=flavour)
    with pytest.raises(Refused) as caught:
        Agent(standin.url, protocol, fields={"max_tokens": 500}).say("go")
    refusal = WIRES[protocol].refusal(400, caught.value.body, WIRES[protocol].split(standin.last.raw).max_output)
    assert (refusal.kind, refusal.limit, refusal.size) == ("overflow", limit, limit and standin.last.tokens)


def relay_for(protocol):
    return WIRES[protocol].relay(WIRES[protocol].split(b'{"model":"m","messages":[],"input":[]}').expected, HIDDEN)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"[]", b'{"content":[1],"choices":[1],"output":[1]}'])
def test_a_body_of_the_wrong_shape_passes_as_it_is(protocol, body):
    relay = relay_for(protocol)
    relay.take(body)
    assert not relay.end_round().complete
    assert relay.finish() == body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_proxys_error_page_becomes_an_error_event(protocol):
    (event,) = sse.Reader().feed(relay_for(protocol).fail(b"<html>\n\nBad gateway</html>"))
    assert "Bad gateway" in event.json().get("response", event.json())["error"]["message"]


def test_chat_calls_that_share_an_index_stay_apart():
    def call(id, name):
        piece = {"index": 0, "id": id, "function": {"name": name, "arguments": "{}"}}
        return sse.encode({"id": "c", "choices": [{"index": 0, "delta": {"tool_calls": [piece]}}]}, named=False)

    relay = relay_for("chat")
    events = sse.Reader().feed(call("a", "context_status") + call("b", "run") + call("c", "run") + b"data: [DONE]\n\n")
    sent = sse.Reader().feed(b"".join(map(relay.feed, events)))
    pieces = [event.json()["choices"][0]["delta"]["tool_calls"][0] for event in sent]
    assert [(piece["id"], piece["index"]) for piece in pieces] == [("b", 0), ("c", 1)]
    assert [call["id"] for call in json.loads(relay.end_round().messages[0])["tool_calls"]] == ["a", "b", "c"]
