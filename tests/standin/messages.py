"""The provider's side of Anthropic Messages."""

import json
from itertools import groupby

from tests.standin import chat
from tests.standin.script import Piece, event, fingerprint, new_id, require, slices, spelled

NAME = "anthropic"
ERRORS = {400: "invalid_request_error", 413: "request_too_large", 429: "rate_limit_error", 529: "overloaded_error"}
STREAMED = {"text": "text", "thinking": "thinking", "tool_use": "input"}


def read(provider, body):
    require(isinstance(body["model"], str) and body["messages"], "messages: at least one message is required")
    require(not any(key.startswith("dsh_") for key in body) or provider.flavour == "deepseek", "Extra inputs")
    tools = body.get("tools") or []
    names = [tool.get("name") for tool in tools]
    require(len(set(names)) == len(names), "tools: Tool names must be unique.")
    pieces = [
        Piece("head", "tool", spelled(_bare(tool)), name=tool.get("name"), marked="cache_control" in tool)
        for tool in tools
        if not tool.get("defer_loading")
    ]
    system = [b for b in _blocks(body.get("system") or []) if not b["text"].startswith("x-anthropic-billing-header")]
    pieces += [piece for block in system for piece in _pieces("head", block, names)]
    turns = []
    for role, run in groupby(_history(provider, body), key=lambda message: message["role"]):
        run = list(run)
        require(role in ("user", "assistant", "system"), f"Unexpected role {role}")
        require(role == "system" or all(m["content"] for m in run), "all messages must have non-empty content")
        turns.append((role, [block for message in run for block in _blocks(message.get("content") or [])]))
    _check_order(turns)
    _check_marks(body, [*tools, *system, *(block for _, blocks in turns for block in blocks)])
    pieces += [piece for role, blocks in turns for block in blocks for piece in _pieces(role, block, names)]
    pieces[-1].marked |= "cache_control" in body
    if provider.binds and provider.flavour != "llama.cpp":
        _check_thinking(pieces)
    return pieces


def _history(provider, body):
    previous = body.get("thread", {}).get("previous_message_id")
    return [*(provider.held[previous] if previous else ()), *body["messages"]]


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _bare(block):
    return {key: value for key, value in block.items() if key != "cache_control"}


def _pieces(role, block, tools):
    kind = block["type"]
    inner = []
    if kind == "text":
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        piece = Piece(role, "text", block["text"])
    elif kind == "thinking":
        piece = Piece(role, "thinking", block["thinking"], signature=block["signature"])
    elif kind == "tool_use":
        require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
        piece = Piece(role, "call", spelled(block["input"]), block["id"], block["name"])
    elif kind == "tool_result":
        content = _blocks(block.get("content") or [])
        for name in (member["tool_name"] for member in content if member["type"] == "tool_reference"):
            require(name in tools, f"Tool reference '{name}' not found in available tools")
        inner = [piece for member in content for piece in _pieces(role, member, tools)]
        text = "\n".join(piece.text for piece in inner if piece.kind in ("text", "other"))
        piece = Piece(role, "result", text, block["tool_use_id"])
    elif kind in ("image", "document"):
        piece = Piece(role, "image" if kind == "image" else "file", fingerprint(spelled(block["source"])))
    else:
        piece = Piece(role, "other", spelled(_bare(block)))
    pieces = [piece, *(each for each in inner if each.kind in ("image", "file"))]
    pieces[-1].marked = "cache_control" in block or any(each.marked for each in inner)
    return pieces


def _check_order(turns):
    require(turns[0][0] == "user", "messages: the first message must use the user role")
    waiting = []
    used = set()
    for n, (role, blocks) in enumerate(turns):
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(set(answered) <= set(waiting), "unexpected `tool_use_id` found in `tool_result` blocks")
        require(sorted(answered) == sorted(waiting), "`tool_use` ids were found without one `tool_result` block after")
        require(all(block["type"] == "tool_result" for block in blocks[: len(answered)]), "results must come first")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(used.isdisjoint(waiting), "`tool_use` ids must be unique")
        require(role == "assistant" or not waiting, "`tool_use` blocks can only be in `assistant` messages")
        used.update(waiting)
        if role == "system":
            before = turns[n - 1][0]
            after = turns[n + 1][0] if n + 1 < len(turns) else "assistant"
            require((before, after) == ("user", "assistant"), "a system message stands between a user turn and a reply")
    require(not waiting, "`tool_use` ids were found without `tool_result` blocks immediately after")


def _check_marks(body, blocks):
    nested = [m for b in blocks for m in (*(b["content"] if isinstance(b.get("content"), list) else ()), b)]
    lifetimes = [each["cache_control"].get("ttl", "5m") for each in (*nested, body) if each.get("cache_control")]
    require(len(lifetimes) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lifetimes)}.")
    require(lifetimes == sorted(lifetimes), "a ttl='1h' cache_control block must not come after a ttl='5m' block")


def _check_thinking(pieces):
    """A signature names its prefix and the thought before it, so the oldest may go but none in the middle."""
    chain = ""
    before = None
    for piece in pieces:
        if piece.kind != "thinking":
            chain = _extend(chain, piece)
            continue
        own, made_on, after = piece.signature.split(".")
        require(own == fingerprint(piece.text, made_on), "Invalid `signature` in `thinking` block")
        bound = made_on == chain and before in (None, after)
        require(bound, "Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
        before = own


def _extend(chain, piece):
    return fingerprint(chain, piece.role, piece.kind, piece.text, piece.call, piece.name)


def reply(provider, request, reply):
    content = []
    chain = ""
    before = ""
    if reply.thinking:
        for piece in request.pieces:
            if piece.kind == "thinking":
                before = piece.signature.split(".")[0]
            else:
                chain = _extend(chain, piece)
        signature = f"{fingerprint(reply.thinking, chain)}.{chain}.{before}" * (provider.flavour != "llama.cpp")
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": signature})
    content += reply.extra + [{"type": "text", "text": reply.text}] * bool(reply.text)
    for call in reply.calls:
        content.append({"type": "tool_use", "id": call.id or new_id("toolu_"), "name": call.name})
        content[-1]["input"] = call.arguments
    usage = request.usage
    name = new_id("msg_")
    if "thread" in request.body:
        thread = [*_history(provider, request.body), {"role": "assistant", "content": content}]
        provider.held[name] = [each | {"content": list(map(_bare, _blocks(each["content"])))} for each in thread]
    return {
        "id": name,
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": content,
        "stop_reason": "max_tokens" if reply.cut_short else "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.prompt - usage.read - usage.written,
            "cache_creation_input_tokens": usage.written,
            "cache_read_input_tokens": usage.read,
            **({"cache_creation": {"ephemeral_5m_input_tokens": usage.written}} if provider.long_lives else {}),
            "output_tokens": usage.output,
        },
    }


def events(provider, request, made):
    opening = made | {"content": [], "stop_reason": None, "usage": made["usage"] | {"output_tokens": 1}}
    yield event({"type": "message_start", "message": opening})
    yield event({"type": "ping"})
    for index, block in enumerate(made["content"]):
        kind = block["type"]
        key = STREAMED.get(block["type"])
        deltas = []
        start = block
        if kind == "tool_use":
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in ["", *slices(json.dumps(block[key]))]]
        elif key:
            start = {"type": kind, key: ""}
            deltas = [{"type": f"{kind}_delta", key: piece} for piece in slices(block[key])]
        if kind == "thinking":
            start["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield event({"type": "content_block_start", "index": index, "content_block": start})
        yield from (event({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas)
        yield event({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": made["stop_reason"], "stop_sequence": None}
    yield event({"type": "message_delta", "delta": ending, "usage": {"output_tokens": made["usage"]["output_tokens"]}})
    yield event({"type": "message_stop"})


def error(status, message, code=None):
    return {"type": "error", "error": {"type": ERRORS.get(status, "api_error"), "message": message}}


def stream_error(made):
    return event(error(529, "Overloaded"))


def overflow(provider, request):
    if provider.flavour == "deepseek":
        return chat.overflow(provider, request)
    return error(400, f"prompt is too long: {request.tokens} tokens > {provider.window} maximum")
