"""OpenAI Chat Completions, also as DeepSeek and local servers speak it: requests, messages and errors."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from sessions.engine.history.messages import ATTACHMENTS, Block, Parsed
from sessions.engine.history.surface import Rewrite
from sessions.protocols import bodies, openai, refusals
from sessions.protocols.bodies import parts, text, value, without
from sessions.protocols.body_splitter import Splitter
from sessions.protocols.chat_relay import SEALED_THOUGHTS, THOUGHTS, ChatRelay
from sessions.protocols.jsonbytes import Bytes, Json, Malformed, canonical, dumps, join_object, loads
from sessions.protocols.wire import Answer, Envelope, Outgoing, Question, Tool

NAME = "chat"
MAX_BYTES: int | None = None
SYSTEM_NEEDS_REPLY = False
PATH = re.compile(r"(?:^|/)chat/completions$")
ATTACHED = ("image_url", "file", "input_audio")
_splitter = Splitter("messages")
binds = openai.binds
max_images = openai.max_images
user_text = openai.user_text
error = openai.error
relay = ChatRelay
refusal = refusals.refusal


def split(body: bytes) -> Envelope:
    fields, messages, fingerprints, model = bodies.open_body(_splitter, body)
    if messages is None:
        raise Malformed("The request needs `messages`, a list.")
    envelope = openai.envelope(fields, messages, fingerprints, model, "max_completion_tokens", "max_tokens")
    options = value(fields, "stream_options")
    envelope.usage_chunk = isinstance(options, dict) and bool(options.get("include_usage"))
    return envelope


def parse(raw: Bytes) -> Parsed:
    message = loads(raw)
    with bodies.expecting("a message in the Chat Completions format"):
        return Parsed(bodies.role_of(message), list(_blocks(message)))


def _blocks(message: Json) -> Iterator[Block]:
    call = text(message["tool_call_id"]) if message["role"] == "tool" else ""
    content = [_part(part, call) for part in parts(message.get("content"))]
    if message["role"] == "tool":
        yield Block("result", "\n".join(block.text for block in content if block.kind not in ATTACHMENTS), call)
        yield from (block for block in content if block.kind in ATTACHMENTS)
        return
    if thought := next(filter(None, map(message.get, THOUGHTS)), None):
        yield Block("thinking", text(thought))
    yield from content
    if refused := message.get("refusal"):
        yield Block("text", text(refused))
    for made in message.get("tool_calls") or ():
        tool = made.get("function") or made["custom"]
        given = text(tool["input"]) if "input" in tool else openai.arguments(tool.get("arguments"))
        yield Block("call", given, text(made["id"]), text(tool["name"]))
    if unpaired := message.get("function_call"):  # the older form, which has no ids
        yield Block("other", canonical(unpaired))


def _part(part: Json, call: str) -> Block:
    inner = part.get(part["type"])
    match part["type"]:
        case "text" | "refusal":
            return Block("text", text(inner))
        case "image_url":
            return openai.attachment("image", inner["url"] if isinstance(inner, dict) else text(inner), call=call)
        case "file":
            file = part["file"]
            return openai.attachment("file", file.get("file_data") or file["file_id"], file.get("filename") or "", call)
        case "input_audio":
            audio = part["input_audio"]
            return Block("file", call=call, data=text(audio["data"]), media_type=f"audio/{audio['format']}")
    return Block("other", canonical(without(part)))


def parse_head(head: bytes) -> list[Block]:
    fields = loads(head)
    with bodies.expecting("system messages and `tools` in the Chat Completions format"):
        blocks = [block for message in fields["preamble"] for block in _blocks(message)]
        names = [(tool, text(tool.get(tool["type"], {}).get("name") or tool["type"])) for tool in fields["tools"] or ()]
        return blocks + [Block("other", canonical(without(tool)), tool=name) for tool, name in names]


def rewrite(raw: Bytes, rewrite: Rewrite) -> bytes | None:
    message = loads(raw)
    results = dict(rewrite.results)
    call = message.get("tool_call_id") or ""
    if rewrite.drop_thinking:
        # DeepSeek refuses a reply that lacks the field, but takes an empty one.
        emptied = {"reasoning_content": ""} if "reasoning_content" in message else {}
        message = without(message, *THOUGHTS, *SEALED_THOUGHTS) | emptied
    if call in results:
        message["content"] = results[call]
    elif isinstance(message.get("content"), list):
        bodies.detach(message["content"], ATTACHED, call, rewrite)
    return dumps(message)


def reply_text(text: str) -> bytes:
    return dumps({"role": "assistant", "content": text})


def declare(tool: Tool) -> bytes:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return dumps({"type": "function", "function": function})


def answer(answers: Sequence[Answer]) -> list[bytes]:
    """A tool message holds only text, so attachments follow in a user message."""
    said = [(each.call, [block.text for block in each.blocks if block.kind not in ATTACHMENTS]) for each in answers]
    messages = [dumps({"role": "tool", "tool_call_id": call, "content": "\n\n".join(texts)}) for call, texts in said]
    attached = [_written(block) for each in answers for block in each.blocks if block.kind in ATTACHMENTS]
    return [*messages, dumps({"role": "user", "content": attached})] if attached else messages


def _written(block: Block) -> Json:
    if block.kind == "image":
        return {"type": "image_url", "image_url": {"url": openai.data_url(block)}}
    if block.kind == "file":
        return {"type": "file", "file": {"filename": block.text or "file", "file_data": openai.data_url(block)}}
    return {"type": "text", "text": block.text}


def assemble(envelope: Envelope, messages: Sequence[Outgoing], tools: Sequence[bytes], no_calls: bool = False) -> bytes:
    fields = dict(envelope.fields)
    if tools and value(fields, "n") in (None, 1):  # only one choice can be answered and continued
        fields["tools"] = bodies.with_tools(fields.get("tools", b""), tools)
    if no_calls and "tools" in fields:
        fields["tool_choice"] = b'"none"'
    if envelope.stream and not envelope.usage_chunk and not envelope.no_options:
        options = value(fields, "stream_options")
        fields["stream_options"] = dumps((options if isinstance(options, dict) else {}) | {"include_usage": True})
    messages = openai.with_breakpoints(envelope, messages, "text")
    return join_object(fields, "messages", [*envelope.preamble, *arrange(messages, False)])


def arrange(messages: Sequence[Outgoing], stored: bool) -> list[Bytes]:
    raws: list[Bytes] = []
    for _, run in groupby(messages, key=lambda message: message.role == "assistant"):
        # Nothing may stand between calls and their results.
        raws += (message.raw for message in sorted(_without_extra_turns(run), key=lambda each: each.role != "tool"))
    return raws


def _without_extra_turns(messages: Iterator[Outgoing]) -> list[Outgoing]:
    """Our texts join their neighbours.

    Many chat templates refuse two user messages in a row, and others discard all reasoning before the last one.
    """
    turns: list[Outgoing] = []
    folded = False
    for message in messages:
        folded |= message.index
        before = turns[-1].role if turns else ""
        if (message.note and before in ("user", "tool")) or (folded and message.role == before == "user"):
            turns[-1] = Outgoing(turns[-1].role, openai.joined(turns[-1].raw, message.raw))
        else:
            turns.append(message)
    return turns


def ask(model: str, key: str, system: str, blocks: Sequence[Block], max_tokens: int) -> Question:
    content = openai.only_text(blocks) or list(map(_written, blocks))
    messages = [{"role": "system", "content": system}, {"role": "user", "content": content}]
    # Reasoning models refuse `max_tokens`, the only name that some others know.
    allowance = "max_completion_tokens" if openai.REASONING_MODEL.match(model) else "max_tokens"
    return openai.question("/chat/completions", key, {"model": model, allowance: max_tokens, "messages": messages})


def as_agent(model: str) -> Json:
    return {"stream": True}
