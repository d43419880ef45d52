"""Splitting, reading, rewriting and assembling requests."""

import json

import pytest

from sessions.engine.history.messages import Block
from sessions.engine.history.surface import Rewrite
from sessions.protocols import WIRES, anthropic, chat, responses, route
from sessions.protocols.jsonbytes import Malformed
from sessions.protocols.wire import Answer, Outgoing, Tool
from tests.standin import PROTOCOLS, Agent

OURS = Tool("context_status", "How full the context is.", {"type": "object", "properties": {}})
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def raw(value):
    return json.dumps(value).encode()


def request(protocol, **fields):
    agent = Agent("", protocol, stream=False, fields=fields)
    agent.add("Fix the parser.")
    return agent.body()


def assembled(wire, body, messages=None, tools=()):
    envelope = wire.split(raw(body))
    messages = messages or [Outgoing(wire.parse(each).role, each) for each in envelope.messages]
    return json.loads(wire.assemble(envelope, messages, tools))


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("/v1/messages", ("anthropic", "generate")),
        ("/messages", ("anthropic", "generate")),
        ("/anthropic/v1/messages/count_tokens", ("anthropic", "view")),
        ("/openai/deployments/x/chat/completions", ("chat", "generate")),
        ("/responses", ("responses", "generate")),
        ("/v1/responses/compact", ("responses", "view")),
        ("/responses/input_tokens", ("responses", "view")),
        ("/threads/t1/messages", None),
        ("/v1/messages/batches", None),
        ("/responses/resp_1/cancel", None),
    ],
)
def test_the_path_names_the_protocol(path, found):
    routed = route(path)
    assert (routed and (routed[0].NAME, routed[1])) == found


@each_protocol
def test_unknown_fields_pass_and_dshs_log_does_not(protocol):
    body = request(protocol, future={"a": [1]})
    assert assembled(WIRES[protocol], body | {"dsh_session_log": {"events": []}, "dsh_plugin_packages": []}) == body


@each_protocol
def test_the_head_holds_the_system_prompt_and_tools(protocol):
    wire = WIRES[protocol]
    envelope = wire.split(raw(request(protocol)))
    assert [b.tool or b.text for b in wire.parse_head(envelope.head)] == ["You are a careful coding agent.", "run"]
    assert [wire.parse(message).role for message in envelope.messages] == ["user"]


@each_protocol
def test_half_a_surrogate_pair_survives(protocol):
    body = request(protocol, note="cut \ud83d")
    assert assembled(WIRES[protocol], body) == body


@each_protocol
@pytest.mark.parametrize("body", [b"", b"[]", b'{"model":1}', b'{"model":"m"}', b'{"model":"m","input":3}'])
def test_a_body_that_is_no_request_is_named(protocol, body):
    with pytest.raises(Malformed):
        WIRES[protocol].split(body)


@each_protocol
@pytest.mark.parametrize(
    "message", [3, {}, {"role": 7, "content": "x"}, {"role": "user", "content": [{"type": "text", "text": 1}]}]
)
def test_a_message_of_the_wrong_shape_is_named(protocol, message):
    with pytest.raises(Malformed):
        WIRES[protocol].parse(raw(message))


@each_protocol
def test_an_answers_image_is_read_back_and_can_be_released(protocol):
    wire = WIRES[protocol]
    image = Block("image", data="aGk=", media_type="image/png")
    last = wire.answer([Answer("c1", [Block("text", "Here."), image])])[-1]
    found = wire.parse(last).blocks[-1]
    assert (found.kind, found.data, found.media_type) == ("image", "aGk=", "image/png")
    released = wire.rewrite(last, Rewrite(attachments=((found.call, 0, "[gone]"),)))
    assert b"aGk=" not in released
    assert "[gone]" in wire.parse(released).blocks[0].text


def test_our_results_and_the_clients_share_one_message():
    ours, theirs = (anthropic.answer([Answer(call, [Block("text", "ok")])])[0] for call in "ab")
    sent = assembled(anthropic, request("anthropic"), [Outgoing("user", ours), Outgoing("user", theirs)])
    assert [[block["tool_use_id"] for block in message["content"]] for message in sent["messages"]] == [["a", "b"]]


def test_chat_puts_every_result_before_our_image():
    answered = chat.answer([Answer("a", [Block("text", "Here."), Block("image", data="aGk=", media_type="image/png")])])
    answered += chat.answer([Answer("b", [Block("text", "The client's.")])])
    sent = assembled(chat, request("chat"), [Outgoing(chat.parse(each).role, each) for each in answered])
    assert [message["role"] for message in sent["messages"]] == ["system", "tool", "tool", "user"]


def test_chat_adds_no_tools_to_a_request_for_several_choices():
    assert len(assembled(chat, request("chat", n=2), tools=[chat.declare(OURS)])["tools"]) == 1


def test_claude_codes_session_is_found_in_the_body_too():
    session = "03e25459-4cdf-435e-8feb-48e37a1c0e0e"
    metadata = {"user_id": json.dumps({"device_id": "d", "session_id": session}, separators=(",", ":"))}
    assert anthropic.split(raw(request("anthropic", metadata=metadata))).session_hint == session


@pytest.mark.parametrize(
    ("part", "fields", "seconds"),
    [
        ({"cache_control": {"type": "ephemeral"}}, {}, 300),
        ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, {}, 3600),
        ({}, {"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 3600),
        ({}, {"prompt_cache_options": {"ttl": "12h"}}, 43_200),
        ({"prompt_cache_breakpoint": {"mode": "explicit", "ttl": "12h"}}, {}, 43_200),
        ({"text": '"ttl": "1h"'}, {}, 300),
    ],
)
def test_a_chat_request_says_how_long_its_cache_lasts(part, fields, seconds):
    message = {"role": "user", "content": [{"type": "text", "text": "Go."} | part]}
    assert chat.split(raw({"model": "anthropic/claude-opus-5-5", "messages": [message]} | fields)).cache_ttl == seconds


@pytest.mark.parametrize("prewarm", [True, False])
def test_a_prewarm_is_no_turn(prewarm):
    body = request("responses", prompt_cache_options={"prewarm": prewarm})
    assert responses.split(raw(body)).warms_cache is prewarm


def test_a_string_input_is_one_user_message():
    assert assembled(responses, {"model": "m", "input": "Hello"})["input"] == [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    "fields",
    [{"previous_response_id": "resp_1"}, {"conversation": "c"}, {"input": [{"type": "item_reference", "id": "msg_1"}]}],
)
def test_history_that_the_provider_holds_is_recognised(fields):
    assert responses.split(raw({"model": "m"} | fields)).server_held
    assert not responses.split(raw({"model": "m", "input": f"What is {json.dumps(fields)}?"})).server_held


def test_our_tools_join_the_clients_additional_tools():
    listing = {"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "exec"}]}
    body = {"model": "m", "input": [listing, {"role": "user", "content": "go"}]}
    sent = assembled(responses, body, tools=[responses.declare(OURS)])
    assert "tools" not in sent
    assert [tool["name"] for tool in sent["input"][0]["tools"]] == ["exec", "context_status"]


@pytest.mark.parametrize(
    ("item", "role", "kind", "standing"),
    [
        ({"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "ls"}, "assistant", "call", ""),
        ({"type": "custom_tool_call_output", "call_id": "c", "output": "a"}, "tool", "result", ""),
        ({"type": "web_search_call", "id": "ws", "action": {"query": "x"}}, "assistant", "other", ""),
        ({"type": "not_invented_yet"}, "assistant", "other", ""),
        ({"type": "tool_search_output", "call_id": "c", "tools": [{"name": "a"}]}, "tool", "result", "tools:a"),
        (
            {"type": "tool_search_output", "execution": "server", "tools": [{"name": "a"}]},
            "assistant",
            "other",
            "tools:a",
        ),
        ({"type": "additional_tools", "role": "developer", "tools": [{"name": "a"}]}, "system", "other", "tools:a"),
        ({"type": "compaction", "encrypted_content": "x"}, "user", "other", "compaction"),
    ],
)
def test_each_kind_of_item_has_its_place(item, role, kind, standing):
    parsed = responses.parse(raw(item))
    assert (parsed.role, parsed.blocks[0].kind, parsed.blocks[0].standing) == (role, kind, standing)


def test_a_released_shell_output_keeps_its_shape():
    outcome = {"type": "exit", "exit_code": 2}
    item = {
        "type": "shell_call_output",
        "call_id": "c",
        "output": [{"stdout": "long", "stderr": "", "outcome": outcome}],
    }
    released = json.loads(responses.rewrite(raw(item), Rewrite(results=(("c", "[gone]"),))))
    assert released["output"] == [{"stdout": "[gone]", "stderr": "", "outcome": outcome}]


@pytest.mark.parametrize(
    ("status", "said", "found"),
    [
        (400, "maximum context length is 4096 tokens and your request has 3800 input tokens", ("overflow", 3596, 3800)),
        (400, "This model's maximum context length is 400 tokens.", None),
        (
            400,
            "input length and `max_tokens` exceed context limit: 199000 + 8000 > 200000",
            ("overflow", 192000, 199000),
        ),
        (400, r"prompt is too long: 210,000 tokens \u003e 200,000 maximum", ("overflow", 200000, 210000)),
        (400, "invalid_encrypted_content", ("thinking", None, None)),
        (413, "<html>Too large</html>", ("too_large", None, None)),
        (429, "Rate limit: the prompt is too long for your tier this minute", None),
        (400, "Unknown parameter", ("unknown", None, None)),
        (500, "Unknown parameter", None),
        (400, "prompt token count of 9000 exceeds the limit of 8000", ("overflow", 8000, 9000)),
        (400, "Your request exceeded model token limit: 8000 (requested: 9000)", ("overflow", 7500, None)),
        (400, "Prompt contains 9000 tokens, too large for model with 8000 maximum context", ("overflow", 7500, 9000)),
        (400, "Range of input length should be [1, 8000]", ("overflow", 8000, None)),
        (
            400,
            "The input (9000 tokens) is longer than the model's context length (8000 tokens)",
            ("overflow", 7500, 9000),
        ),
        (400, "Prompt has 9000 tokens, but the configured context size is 8000 tokens", ("overflow", 7500, 9000)),
        (400, "Requested token count exceeds the model's maximum context length of 8000", ("overflow", 7500, None)),
        (400, "invalid params, context window exceeds limit", ("overflow", None, None)),
        (400, "Please reduce the length of the messages or completion", ("overflow", None, None)),
        (400, "decoded body exceeds 50331648 bytes", ("too_large", None, None)),
        (400, "image dimensions exceed max allowed size for many-image requests", ("images", 20, None)),
    ],
)
def test_refusals_are_told_from_other_errors(status, said, found):
    refusal = chat.refusal(status, said.encode(), 500)
    assert (refusal and (refusal.kind, refusal.limit, refusal.size)) == found
