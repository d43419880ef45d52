"""Anthropic Messages: requests, messages and errors."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sessions.engine.messages import ATTACHMENTS, Block, Parsed
from sessions.engine.surface import Rewrite
from sessions.protocols.anthropic_relay import MessagesRelay
from sessions.protocols.jsonbytes import Bytes, Json, Malformed, Splitter, array, canonical, dumps, join_object, loads
from sessions.protocols.wire import Answer, Endpoint, Envelope, Outgoing, Question, Refusal, Relay, Tool

NAME = "anthropic"
MAX_BYTES: int | None = 32_000_000
MAX_IMAGES: int | None = 100
MAX_MARKS = 4
MARK = b'"cache_control"'
HOUR = re.compile(rb'"ttl":\s*"1h"')
MODEL_VERSION = re.compile(r"(fable|mythos|opus|sonnet|haiku)-(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?")
TOO_LONG = re.compile(r"prompt is too long(?:: (\d+) tokens > (\d+))?")
WITH_OUTPUT = re.compile(r"exceed context limit: (\d+) \+ (\d+) > (\d+)")
ELSEWHERE = re.compile(r"maximum context length is (\d+)")  # DeepSeek and others that serve this protocol
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    415: "invalid_request_error",
    426: "invalid_request_error",
}
THINKING = ("thinking", "redacted_thinking")
_splitter = Splitter("messages")


def endpoint(path: str) -> Endpoint | None:
    if path.endswith("/v1/messages"):
        return "generate"
    return "view" if path.endswith("/v1/messages/count_tokens") else None


def split(body: bytes) -> Envelope:
    fields, messages = _splitter(body)
    model, max_tokens = loads(fields.get("model", b"null")), loads(fields.get("max_tokens", b"0"))
    if messages is None or not isinstance(model, str):
        raise Malformed("The request needs `model`, a string, and `messages`, a list.")
    head = b'{"system":%s,"tools":%s}' % (fields.get("system", b"null"), fields.get("tools", b"null"))
    marked = (fields.get("cache_control", b""), *messages[-2:]) if messages else ()
    return Envelope(
        fields=fields,
        messages=messages,
        head=head,
        model=model,
        stream=loads(fields.get("stream", b"false")) is True,
        max_output=max_tokens if isinstance(max_tokens, int) else 0,
        server_held=bytes(fields.get("thread", b"null")) != b"null",
        cache_ttl=3600 if any(HOUR.search(raw) for raw in marked) else 300,
    )


def parse(raw: Bytes) -> Parsed:
    message = loads(raw)
    try:
        if (role := message["role"]) not in ("user", "assistant", "system"):
            raise Malformed(f"Unknown role {role!r}.")
        blocks = [block for content in _content(message) for block in _blocks(content)]
        if role == "system" and (rest := _unmarked(message, "role", "content")):
            blocks.append(Block("other", canonical(rest)))  # such as an effort level
    except (AttributeError, KeyError, TypeError) as error:
        raise Malformed(f"A message is not in the Messages format: {error!r}") from None
    return Parsed(role, blocks)


def _content(holder: Json, key: str = "content") -> list[Json]:
    content = holder.get(key) or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(value: Json, *without: str) -> Json:
    return {key: member for key, member in value.items() if key != "cache_control" and key not in without}


def _blocks(block: Json) -> Iterator[Block]:
    match block["type"]:
        case "text":
            yield Block("text", "" + block["text"])
        case "thinking" | "redacted_thinking":
            yield Block("thinking", block.get("thinking") or "", data=block.get("signature") or block.get("data") or "")
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            yield Block("call", canonical(block.get("input")), "" + block["id"], "" + block["name"])
        case "tool_result":
            yield from _result(block)
        case "image" | "document":
            yield _attachment(block)
        case kind if "tool_use_id" in block:  # the result of a tool that the provider runs
            loaded = f"tools:{block['tool_use_id']}" if kind.startswith("tool_search") else ""
            yield Block("result", canonical(block.get("content")), "" + block["tool_use_id"], standing=loaded)
        case _:
            yield Block("other", canonical(_unmarked(block)))


def _result(block: Json) -> Iterator[Block]:
    call, inner = "" + block["tool_use_id"], _content(block)
    attached = [member for member in inner if member["type"] in ("image", "document")]
    said = [m["text"] if m["type"] == "text" else canonical(_unmarked(m)) for m in inner if m not in attached]
    loaded = sorted(member["tool_name"] for member in inner if member["type"] == "tool_reference")
    standing = "tools:" + ",".join(loaded) if loaded else ""
    yield Block("result", "\n".join(said), call, error=bool(block.get("is_error")), standing=standing)
    yield from (_attachment(member, call) for member in attached)


def _attachment(block: Json, call: str = "") -> Block:
    kind: Any = "image" if block["type"] == "image" else "file"
    source = block["source"]
    if source.get("type") == "base64":
        return Block(kind, block.get("title") or "", call, data=source["data"], media_type=source["media_type"])
    if source.get("type") == "text":
        return Block(kind, source["data"], call, media_type="text/plain")
    return Block(kind, canonical(source), call)


def parse_head(head: bytes) -> list[Block]:
    fields = loads(head)
    try:
        texts = [block["text"] for block in _content(fields, "system")]
        tools = [tool for tool in fields["tools"] or () if not tool.get("defer_loading")]
        # The provider strips Claude Code's billing line before the model or the cache sees it.
        blocks = [Block("text", text) for text in texts if not text.startswith("x-anthropic-billing-header:")]
        return blocks + [Block("other", canonical(_unmarked(t)), tool=t.get("name") or t["type"]) for t in tools]
    except (AttributeError, KeyError, TypeError) as error:
        raise Malformed(f"`system` or `tools` is not in the Messages format: {error!r}") from None


def binds(model: str) -> bool:
    if not (found := MODEL_VERSION.search(model)):
        return False
    return (int(found[2]), int(found[3] or 0)) >= ((5, 1) if found[1] in ("fable", "mythos") else (5, 5))


def rewrite(raw: Bytes, rewrite: Rewrite) -> bytes | None:
    message = loads(raw)
    results, attachments = dict(rewrite.results), {(call, nth): text for call, nth, text in rewrite.attachments}
    content = [b for b in _content(message) if not (rewrite.drop_thinking and b["type"] in THINKING)]
    for block in content:
        if block["type"] == "tool_result":
            call = block["tool_use_id"]
            if call in results:
                block["content"] = results[call]
            elif isinstance(block.get("content"), list):
                block["content"] = _detach(block["content"], call, attachments)
    return dumps(message | {"content": _detach(content, "", attachments)}) if content else None


def _detach(content: list[Json], call: str, placeholders: dict[tuple[str, int], str]) -> list[Json]:
    places = [n for n, block in enumerate(content) if block["type"] in ("image", "document")]
    for nth, place in enumerate(places):
        if text := placeholders.get((call, nth)):
            mark = {key: value for key, value in content[place].items() if key == "cache_control"}
            content[place] = {"type": "text", "text": text} | mark
    return content


def user_text(text: str) -> bytes:
    return dumps({"role": "user", "content": [{"type": "text", "text": text}]})


def declare(tool: Tool) -> bytes:
    return dumps({"name": tool.name, "description": tool.description, "input_schema": tool.schema})


def answer(answers: Sequence[Answer]) -> list[bytes]:
    results = [
        {"type": "tool_result", "tool_use_id": each.call, "content": list(map(_written, each.blocks))}
        | ({"is_error": True} if each.error else {})
        for each in answers
    ]
    return [dumps({"role": "user", "content": results})]


def _written(block: Block) -> Json:
    if block.kind not in ATTACHMENTS:
        return {"type": "text", "text": block.text}
    source = {"type": "base64", "media_type": block.media_type, "data": block.data}
    return {"type": "image" if block.kind == "image" else "document", "source": source}


def assemble(envelope: Envelope, messages: Sequence[Outgoing], tools: Sequence[bytes], no_calls: bool = False) -> bytes:
    fields = dict(envelope.fields)
    if tools:
        own = bytes(fields.get("tools", b"")).strip()
        fields["tools"] = array([*filter(None, [own[1:-1].strip()] if own[:1] == b"[" else []), *tools])
    if no_calls:
        fields["tool_choice"] = b'{"type":"none"}'
    raws: list[Bytes] = []
    waiting: list[Bytes] = []  # a system message is legal only just before a reply, or last
    for message in _with_index_mark(envelope, messages):
        if message.role == "assistant" and waiting:
            raws += waiting
            waiting = []
        (waiting if message.role == "system" else raws).append(message.raw)
    return join_object(fields, "messages", raws + waiting)


def _with_index_mark(envelope: Envelope, messages: Sequence[Outgoing]) -> Sequence[Outgoing]:
    """Mark the newest index for the cache, so that a rewind or a release in the tail rebuilds only the tail."""
    places = [n for n, message in enumerate(messages) if message.index]
    if not places:
        return messages
    # Inside a string the quotes would be escaped, so this finds keys only: at worst, one in a tool's arguments.
    raws = [envelope.head, *(bytes(message.raw) for message in messages)]
    marks = sum(raw.count(MARK) for raw in raws) + ("cache_control" in envelope.fields)
    if not 0 < marks < MAX_MARKS:
        return messages
    # Marks with the longer lifetime must come first.
    later = (*raws[places[-1] + 2 :], envelope.fields.get("cache_control", b""))
    index = loads(messages[places[-1]].raw)
    index["content"][-1]["cache_control"] = {"type": "ephemeral"} | (
        {"ttl": "1h"} if any(map(HOUR.search, later)) else {}
    )
    return [*messages[: places[-1]], Outgoing("user", dumps(index)), *messages[places[-1] + 1 :]]


def relay(envelope: Envelope, hidden: Collection[str]) -> Relay:
    return MessagesRelay(hidden)


def refusal(status: int, body: bytes, envelope: Envelope) -> Refusal | None:
    if status == 413:
        return Refusal("too_large")
    text = body.decode(errors="replace") if status == 400 else ""
    if "bound to a different conversation" in text:
        return Refusal("thinking")
    if found := TOO_LONG.search(text):
        return Refusal("overflow", int(found[2]), int(found[1])) if found[1] else Refusal("overflow")
    if found := WITH_OUTPUT.search(text):
        return Refusal("overflow", int(found[3]) - int(found[2]), int(found[1]))
    if found := ELSEWHERE.search(text):
        return Refusal("overflow", int(found[1]) - envelope.max_output)
    return None


def error(status: int, message: str) -> bytes:
    return dumps({"type": "error", "error": {"type": ERROR_TYPES.get(status, "api_error"), "message": message}})


def ask(model: str, key: str, system: str, blocks: Sequence[Block], max_tokens: int) -> Question:
    message = {"role": "user", "content": list(map(_written, blocks))}
    body = {"model": model, "max_tokens": max_tokens, "system": system, "messages": [message]}
    return Question("/v1/messages", {"x-api-key": key, "anthropic-version": "2023-06-01"}, dumps(body))
