"""OpenAI Responses: requests, items and errors."""

import re
from collections.abc import Iterator, Sequence

from sessions.engine.history.messages import Block, Parsed
from sessions.engine.history.surface import Rewrite
from sessions.protocols import bodies, openai, refusals, responses_items
from sessions.protocols.bodies import value, without
from sessions.protocols.body_splitter import Splitter
from sessions.protocols.jsonbytes import Bytes, Json, Malformed, dumps, join_object, loads
from sessions.protocols.responses_relay import ResponsesRelay
from sessions.protocols.wire import Answer, Envelope, Outgoing, Question, Tool

NAME = "responses"
MAX_BYTES: int | None = None
SYSTEM_NEEDS_REPLY = False
PATH = re.compile(r"(?:^|/)responses(?P<view>/input_tokens|/compact)?$")
HELD_BY_PROVIDER = ("previous_response_id", "conversation", "background", "prompt")
TAKES_TEXT = re.compile(rb'"type":\s*"(?:function_call|custom_tool_call)_output"')
REASONING = re.compile(rb'"type":\s*"reasoning"')
TOOL_ITEM = re.compile(rb'"type":\s*"additional_tools"')
# Stands for reasoning that is gone, until `assemble` has taken the ids off the items that depended on it.
DROPPED = b'{"type":"reasoning","summary":[]}'
_splitter = Splitter("input")
binds = openai.binds
max_images = openai.max_images
user_text = openai.user_text
error = openai.error
relay = ResponsesRelay
refusal = refusals.refusal


def split(body: bytes) -> Envelope:
    fields, items, fingerprints, model = bodies.open_body(_splitter, body)
    held = any(value(fields, name) for name in HELD_BY_PROVIDER) or b'"item_reference"' in body
    if items is None:
        said = value(fields, "input")
        if not isinstance(said, str) and not (held and said is None):
            raise Malformed("The request needs `input`, a string or a list.")
        fields.pop("input", None)
        items = [] if said is None else [user_text(said)]
        fingerprints = list(map(_splitter.fingerprint, items))
    envelope = openai.envelope(fields, items, fingerprints, model, "max_output_tokens")
    envelope.server_held = held
    envelope.may_chain = value(fields, "store") is not False
    if held:
        envelope.follows = _id_of(value(fields, "previous_response_id"))
        envelope.session_hint = _id_of(value(fields, "conversation"))
    return envelope


def _id_of(reference: object) -> str:
    named = reference.get("id") if isinstance(reference, dict) else reference
    return named if isinstance(named, str) else ""


def parse(raw: Bytes) -> Parsed:
    with bodies.expecting("an item in the Responses format"):
        return responses_items.parse(loads(raw))


def parse_head(head: bytes) -> list[Block]:
    fields = loads(head)
    with bodies.expecting("`instructions` and `tools` in the Responses format"):
        blocks = [Block("text", bodies.text(fields["instructions"]))] if fields["instructions"] else []
        for item in fields["preamble"]:
            blocks += responses_items.tools(item["tools"]) if "tools" in item else responses_items.parse(item).blocks
        return [*blocks, *responses_items.tools(fields["tools"] or ())]


def rewrite(raw: Bytes, rewrite: Rewrite) -> bytes | None:
    item = loads(raw)
    if rewrite.drop_thinking:
        return DROPPED if item.get("type") == "reasoning" else bytes(raw)
    return dumps(responses_items.release(item, rewrite))


def reply_text(text: str) -> bytes:
    return dumps({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})


def declare(tool: Tool) -> bytes:
    # Strict mode, the default here, would make every optional argument required.
    described = {"name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": False}
    return dumps({"type": "function"} | described)


def answer(answers: Sequence[Answer]) -> list[bytes]:
    return [dumps({"type": "function_call_output", "call_id": a.call, "output": _content(a.blocks)}) for a in answers]


def _content(blocks: Sequence[Block]) -> str | list[Json]:
    return openai.only_text(blocks) or list(map(_written, blocks))


def _written(block: Block) -> Json:
    if block.kind == "image":
        return {"type": "input_image", "image_url": openai.data_url(block), "detail": "auto"}
    if block.kind == "file":
        return {"type": "input_file", "filename": block.text or "file", "file_data": openai.data_url(block)}
    return {"type": "input_text", "text": block.text}


def assemble(envelope: Envelope, messages: Sequence[Outgoing], tools: Sequence[bytes], no_calls: bool = False) -> bytes:
    fields = dict(envelope.fields)
    raws = list(envelope.preamble)
    listing = next((n for n, raw in enumerate(raws) if TOOL_ITEM.search(raw)), None)
    if tools and listing is not None and not value(fields, "tools"):  # ours go wherever the client puts its own
        item = loads(raws[listing])
        default = (each for each in item["tools"] if (each["type"], each.get("name")) == ("namespace", "functions"))
        next(default, item)["tools"] += map(loads, tools)
        raws[listing] = dumps(item)
    elif tools:
        fields["tools"] = bodies.with_tools(fields.get("tools", b""), tools)
    if no_calls:
        fields["tool_choice"] = b'"none"'
    messages = openai.with_breakpoints(envelope, messages, "input_text")
    return join_object(fields, "input", raws + arrange(messages, envelope.may_chain))


def arrange(messages: Sequence[Outgoing], stored: bool) -> list[Bytes]:
    raws: list[Bytes] = []
    before = ""
    if not stored:
        messages = [_unless_only_an_id(message) if message.hidden else message for message in messages]
    folded = False
    for message in _without_dropped(messages):
        folded |= message.joins
        # A user message would start a new turn, and models before GPT-5.6 read only the current turn's reasoning.
        if message.note and before == "tool" and TAKES_TEXT.search(raws[-1]):
            raws[-1] = openai.joined(raws[-1], message.raw, "output", "input_text")
        elif folded and message.role == before == "user" and (both := _one_turn(raws[-1], message.raw)):
            raws[-1] = both
        else:
            raws.append(message.raw)
            before = message.role
    return raws


def _one_turn(first: Bytes, second: Bytes) -> bytes | None:
    """Many chat templates refuse two user messages in a row. None if either is some other item."""
    try:
        are_messages = loads(first)["role"] == loads(second)["role"] == "user"
        return openai.joined(first, second, "content", "input_text") if are_messages else None
    except bodies.MISSHAPEN:
        return None


def _unless_only_an_id(message: Outgoing) -> Outgoing:
    """Reasoning that the provider did not store, and did not hand over either, cannot be sent back."""
    item = loads(message.raw) if REASONING.search(message.raw) else {}
    only_an_id = item.get("type") == "reasoning" and not (item.get("encrypted_content") or item.get("content"))
    return Outgoing(message.role, DROPPED) if only_an_id else message


def _without_dropped(messages: Sequence[Outgoing]) -> Iterator[Outgoing]:
    """The provider refuses an item that comes with its id but without the reasoning that led to it."""
    orphaned = False
    for message in messages:
        orphaned = message.role == "assistant" and (orphaned or message.raw == DROPPED)
        if not orphaned:
            yield message
        elif message.raw != DROPPED:
            item = loads(message.raw)
            optional = item.get("type") in ("message", "function_call", "custom_tool_call")
            yield Outgoing(message.role, dumps(without(item, "id"))) if optional else message


def ask(model: str, key: str, system: str, blocks: Sequence[Block], max_tokens: int) -> Question:
    body = {"model": model, "max_output_tokens": max_tokens, "store": False, "instructions": system}
    return openai.question("/responses", key, body | {"input": [{"role": "user", "content": _content(blocks)}]})


def as_agent(model: str) -> Json:
    thinks = {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}
    return {"stream": True} | (thinks if openai.REASONING_MODEL.match(model) else {})
