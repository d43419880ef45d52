"""Anthropic Messages: requests, messages and errors."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sessions.engine.history.messages import ATTACHMENTS, PROVIDERS_SUMMARY, TOOL_CHANGE, Block, Parsed
from sessions.engine.history.surface import Rewrite
from sessions.protocols import bodies, cache_marks, refusals
from sessions.protocols.anthropic_relay import MessagesRelay
from sessions.protocols.bodies import parts, text, value, without
from sessions.protocols.body_splitter import Splitter
from sessions.protocols.jsonbytes import Bytes, Json, Malformed, canonical, dumps, join_object, loads
from sessions.protocols.wire import Answer, Envelope, Outgoing, Question, Tool

NAME = "anthropic"
MAX_BYTES: int | None = 32_000_000
SYSTEM_NEEDS_REPLY = True
MODEL_VERSION = re.compile(r"(fable|mythos|opus|sonnet|haiku)-(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?")
PATH = re.compile(r"(?:^/?|/v\d+/)messages(?P<view>/count_tokens)?$")  # a base URL may hold the version
SESSION = re.compile(rb'session_(?:id\\":\\")?([0-9a-f-]{36})')  # Claude Code's, for a proxy that drops its header
RESULT = re.compile(rb'"tool_result"')
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    415: "invalid_request_error",
    426: "invalid_request_error",
    429: "rate_limit_error",
}
THINKING = ("thinking", "redacted_thinking")
ATTACHED = ("image", "document")
_splitter = Splitter("messages")
relay = MessagesRelay
refusal = refusals.refusal


def split(body: bytes) -> Envelope:
    fields, messages, fingerprints, model = bodies.open_body(_splitter, body)
    if messages is None:
        raise Malformed("The request needs `messages`, a list.")
    ttl = 3600 if cache_marks.end_lasts_an_hour(fields, messages) else 300
    thread = value(fields, "thread")
    return Envelope(
        fields=fields,
        messages=messages,
        fingerprints=fingerprints,
        head=b'{"system":%s,"tools":%s}' % (fields.get("system", b"null"), fields.get("tools", b"null")),
        model=model,
        stream=value(fields, "stream") is True,
        max_output=bodies.allowance(fields, "max_tokens"),
        server_held=thread is not None,
        follows=str(thread.get("previous_message_id", "")) if isinstance(thread, dict) else "",
        safeguards=bool(value(fields, "safeguards")),
        cache_ttl=bodies.DEEPSEEK_TTL if model.startswith("deepseek") else ttl,
        marks=cache_marks.of_client(fields, messages),
        session_hint=found[1].decode() if (found := SESSION.search(bytes(fields.get("metadata", b"")))) else "",
    )


def parse(raw: Bytes) -> Parsed:
    message = loads(raw)
    with bodies.expecting("a message in the Messages format"):
        role = bodies.role_of(message)
        blocks = [block for content in parts(message.get("content")) for block in _blocks(content)]
        if role == "system" and (rest := without(message, "role", "content")):
            blocks.append(Block("other", canonical(rest)))  # such as an effort level
    return Parsed(role, blocks)


def _blocks(block: Json) -> Iterator[Block]:
    match block["type"]:
        case "text":
            yield Block("text", text(block["text"]))
        case "thinking" | "redacted_thinking":
            signature = block.get("signature") or block.get("data") or ""
            yield Block("thinking", text(block.get("thinking") or ""), data=text(signature))
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            yield Block("call", canonical(block.get("input")), text(block["id"]), text(block["name"]))
        case "tool_result":
            yield from _result(block)
        case "image" | "document":
            yield _attachment(block)
        case "compaction":
            yield Block("other", canonical(without(block)), standing=PROVIDERS_SUMMARY)
        case "tool_addition" | "tool_removal":
            tool = block.get("tool") or {}
            names = _names([tool.get("definition") or tool], "name")
            switches = tuple((name, block["type"] == "tool_addition") for name in names)
            yield Block("other", canonical(without(block)), standing=TOOL_CHANGE, switches=switches)
        case kind if "tool_use_id" in block:  # the result of a tool that the provider runs
            loaded = f"tools:{block['tool_use_id']}" if kind.startswith("tool_search") else ""
            content = block.get("content")
            found = content.get("tool_references") if loaded and isinstance(content, dict) else None
            switches = tuple((name, True) for name in _names(found or (), "tool_name"))
            yield Block("result", canonical(content), text(block["tool_use_id"]), standing=loaded, switches=switches)
        case _:
            yield Block("other", canonical(without(block)))


def _names(references: Iterable[Json], key: str) -> list[str]:
    return [text(each[key]) for each in references if key in each]


def _result(block: Json) -> Iterator[Block]:
    call = text(block["tool_use_id"])
    inner = parts(block.get("content"))
    attached = [member for member in inner if member["type"] in ATTACHED]
    said = [m["text"] if m["type"] == "text" else canonical(without(m)) for m in inner if m["type"] not in ATTACHED]
    loaded = sorted(member["tool_name"] for member in inner if member["type"] == "tool_reference")
    standing = "tools:" + ",".join(loaded) if loaded else ""
    switches = tuple((name, True) for name in loaded)
    yield Block(
        "result", "\n".join(said), call, error=bool(block.get("is_error")), standing=standing, switches=switches
    )
    yield from (_attachment(member, call) for member in attached)


def _attachment(block: Json, call: str = "") -> Block:
    kind: Any = "image" if block["type"] == "image" else "file"
    source = block["source"]
    title = text(block.get("title") or "")
    if source.get("type") == "base64":
        return Block(kind, title, call, data=text(source["data"]), media_type=text(source["media_type"]))
    if source.get("type") == "text":
        return Block(kind, text(source["data"]), call, media_type="text/plain")
    return Block(kind, canonical(source), call)


def parse_head(head: bytes) -> list[Block]:
    fields = loads(head)
    with bodies.expecting("`system` and `tools` in the Messages format"):
        said = [block["text"] for block in parts(fields["system"])]
        tools = [tool for tool in fields["tools"] or () if not tool.get("defer_loading")]
        # The provider strips Claude Code's billing line before the model or the cache sees it.
        blocks = [Block("text", each) for each in said if not each.startswith("x-anthropic-billing-header:")]
        return blocks + [Block("other", canonical(without(t)), tool=text(t.get("name") or t["type"])) for t in tools]


def binds(model: str) -> bool:
    """From these releases on, Anthropic signs thinking for the exact prefix that it was made on."""
    family, version = _release(model)
    return version >= ((5, 1) if family in ("fable", "mythos") else (5, 5))


def max_images(window: int | None) -> int | None:
    """Anthropic's limits for one request."""
    return 600 if (window or 0) >= 1_000_000 else 100


def _release(model: str) -> tuple[str, tuple[int, int]]:
    found = MODEL_VERSION.search(model)
    return (found[1], (int(found[2]), int(found[3] or 0))) if found else ("", (0, 0))


def rewrite(raw: Bytes, rewrite: Rewrite) -> bytes | None:
    message = loads(raw)
    results = dict(rewrite.results)
    content = [b for b in parts(message.get("content")) if not (rewrite.drop_thinking and b["type"] in THINKING)]
    if rewrite.unpaired:  # the provider refuses a citation of a result that it is not given
        paired = (block for block in content if block.get("tool_use_id", block.get("id")) not in rewrite.unpaired)
        content = [without(block, "citations") if "citations" in block else block for block in paired]
    for block in (block for block in content if block["type"] == "tool_result"):
        call = block["tool_use_id"]
        inner = block.get("content")
        if call in results:
            block |= {"content": results[call]} | (bodies.cache_mark(parts(inner)[-1]) if inner else {})
        elif isinstance(inner, list):
            bodies.detach(inner, ATTACHED, call, rewrite)
    return dumps(message | {"content": bodies.detach(content, ATTACHED, "", rewrite)}) if content else None


def user_text(text: str) -> bytes:
    return dumps({"role": "user", "content": [{"type": "text", "text": text}]})


def reply_text(text: str) -> bytes:
    return dumps({"role": "assistant", "content": [{"type": "text", "text": text}]})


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
    raws = arrange(messages, False) if envelope.no_options else _with_cache_marks(envelope, fields, messages)
    if tools:
        fields["tools"] = bodies.with_tools(fields.get("tools", b""), tools)
    if no_calls and "tools" in fields:
        fields["tool_choice"] = b'{"type":"none"}'
    return join_object(fields, "messages", raws)


def _with_cache_marks(envelope: Envelope, fields: dict[str, Bytes], messages: Sequence[Outgoing]) -> list[Bytes]:
    """Return the arranged messages with our marks among them. The marks in `fields` may be lengthened."""
    # On a subscription Claude Code asks for the hour itself, and stops when that would be charged for.
    chose_short = envelope.subscribed or not envelope.marks.may_lengthen
    long_cache = envelope.long_cache and not chose_short
    if long_cache:
        cache_marks.lengthen_head(fields)
    raws = arrange(cache_marks.place(fields, messages, long_cache), False)
    if any(message.index for message in messages):
        cache_marks.put_in_order(fields, raws)
    return raws


def arrange(messages: Sequence[Outgoing], stored: bool) -> list[Bytes]:
    raws: list[Bytes] = []
    waiting: list[Bytes] = []  # system messages, for the next reply
    before = ""
    folded = False
    for message in messages:
        folded |= message.joins
        follows_user = message.role == before == "user"
        if message.role == "assistant" and waiting:
            raws += waiting
            waiting = []
        if message.inside and follows_user and (noted := _in_last_result(raws[-1], message.raw)):
            raws[-1] = noted
        elif message.inside and not message.note:
            continue
        elif follows_user and (folded or RESULT.search(message.raw)) and (both := _joined(raws[-1], message.raw)):
            raws[-1] = both
        else:
            (waiting if message.role == "system" else raws).append(message.raw)
        before = message.role
    return raws + waiting


def _joined(first: Bytes, second: Bytes) -> bytes | None:
    """Two user messages as one, results first. Not every server merges neighbours, and chat templates refuse them."""
    try:
        content = [*parts(loads(first)["content"]), *parts((message := loads(second))["content"])]
        return dumps(message | {"content": sorted(content, key=lambda block: block["type"] != "tool_result")})
    except bodies.MISSHAPEN:
        return None


def _in_last_result(results: Bytes, note: Bytes) -> bytes | None:
    """Text after the results would read as a new turn: the model may end its own, or lose its thinking."""
    try:
        message = loads(results)
        result = [block for block in parts(message["content"]) if block["type"] == "tool_result"][-1]
        inner = result.get("content") or ""
        [added] = loads(note)["content"]
        if isinstance(inner, str):
            result["content"] = f"{inner}\n\n{added['text']}"
        elif all(block["type"] in ("text", *ATTACHED) for block in inner):
            inner.append(added)
        else:  # tool references and search results take no text beside them
            return None
        return dumps(message)
    except bodies.MISSHAPEN:
        return None


def error(status: int, message: str) -> bytes:
    return dumps({"type": "error", "error": {"type": ERROR_TYPES.get(status, "api_error"), "message": message}})


def ask(model: str, key: str, system: str, blocks: Sequence[Block], max_tokens: int) -> Question:
    message = {"role": "user", "content": list(map(_written, blocks))}
    body = {"model": model, "max_tokens": max_tokens, "system": system, "messages": [message]}
    return Question("/v1/messages", {"x-api-key": key, "anthropic-version": "2023-06-01"}, dumps(body))


def as_agent(model: str) -> Json:
    thinking = {"type": "adaptive"} if _release(model)[1] >= (4, 6) else {"type": "enabled", "budget_tokens": 1024}
    return {"stream": True, "thinking": thinking, "cache_control": {"type": "ephemeral"}}
