"""The provider's side of OpenAI Responses."""

import json

from tests.standin.chat import error
from tests.standin.script import Piece, event, fingerprint, new_id, require, slices, spelled

NAME = "responses"
TOO_LONG = "Your input exceeds the context window of this model. Please adjust your input and try again."
PARTS = {"input_text": "text", "output_text": "text", "input_image": "image", "input_file": "file"}


def read(provider, body):
    require(isinstance(body["model"], str), "Missing required parameter: 'model'.")
    require(not any(key.startswith("dsh_") for key in body), "Unknown parameter")
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    items = [provider.held.get(item["id"], item) if item.get("type") == "item_reference" else item for item in items]
    tools = list(_tools("head", body.get("tools") or ()))
    require(len({tool.name for tool in tools}) == len(tools), "Tool names must be unique.")
    yield from tools
    if body.get("instructions"):
        yield Piece("head", "text", body["instructions"])
    _check_items(provider, items, held=body.get("previous_response_id") or body.get("conversation"))
    for item in items:
        yield from _pieces(provider, item)


def _tools(role, tools):
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _tools(role, tool["tools"])
        else:
            yield Piece(role, "tool", spelled(tool), name=tool.get("name", tool["type"]))


def _check_items(provider, items, held):
    waiting = set()
    thought = None
    ids = [item["id"] for item in items if item.get("id")]
    require(len(set(ids)) == len(ids), "Duplicate item found.")
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        kind = item.get("type", "message")
        if kind in ("function_call", "custom_tool_call"):
            waiting.add(item["call_id"])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            require(held or item["call_id"] in waiting, f"No tool call found for output {item['call_id']}.")
            waiting.discard(item["call_id"])
        elif kind == "reasoning":
            thought = item.get("id")
            followed = following.get("role", "assistant") == "assistant" and "output" not in following
            require(followed, f"Item '{thought}' of type 'reasoning' was provided without its required following item.")
        if needed := provider.followers.get(item.get("id")):
            require(thought == needed, f"Item '{item['id']}' was provided without its required 'reasoning' item.")
    require(not waiting, f"No tool output found for function call {waiting}.")


def _pieces(provider, item):
    match item.get("type", "message"):
        case "message":
            role = item["role"].replace("developer", "system")
            yield from _content(role, item["content"])
        case "function_call":
            yield Piece("assistant", "call", spelled(json.loads(item["arguments"])), item["call_id"], item["name"])
        case "custom_tool_call":
            yield Piece("assistant", "call", item["input"], item["call_id"], item["name"])
        case "function_call_output" | "custom_tool_call_output":
            content = list(_content("user", item["output"]))
            yield Piece("user", "result", "\n".join(p.text for p in content if p.kind == "text"), item["call_id"])
            yield from (piece for piece in content if piece.kind != "text")
        case "reasoning":
            readable = (item.get("encrypted_content") or provider.secret).startswith(provider.secret)
            require(readable, "The encrypted content could not be verified.", "invalid_encrypted_content")
            yield Piece("assistant", "thinking", "".join(part["text"] for part in item["summary"]))
        case "additional_tools" | "tool_search_output":
            yield from _tools("system", item["tools"])
        case _:
            yield Piece("assistant", "other", spelled(item))


def _content(role, content):
    wanted = "output_text" if role == "assistant" else "input_text"
    for part in [{"type": wanted, "text": content}] if isinstance(content, str) else content:
        kind = PARTS[part["type"]]
        require(kind != "text" or part["type"] == wanted, f"Invalid value: '{part['type']}'.")
        yield Piece(role, kind, part["text"] if kind == "text" else fingerprint(spelled(part)))


def reply(provider, request, reply):
    output = [*reply.extra]
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": content})
        output[-1] |= {"status": "completed", "phase": "commentary" if reply.calls else "final_answer"}
    for call in reply.calls:
        item = {"type": "custom_tool_call", "id": new_id("ctc_"), "input": call.arguments}
        if isinstance(call.arguments, dict):
            item = {"type": "function_call", "id": new_id("fc_"), "arguments": json.dumps(call.arguments)}
        output.append(item | {"call_id": call.id or new_id("call_"), "name": call.name, "status": "completed"})
    if reply.thinking:
        thought = {"type": "reasoning", "id": new_id("rs_"), "encrypted_content": new_id(provider.secret)}
        provider.followers |= {item["id"]: thought["id"] for item in output}
        output.insert(0, thought | {"summary": [{"type": "summary_text", "text": reply.thinking}]})
    provider.held |= {item["id"]: item for item in output if "id" in item}
    ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}} if reply.cut_short else {}
    return _response(request, output) | ending


def _response(request, output):
    used = request.usage
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": 1_800_000_000,
        "model": request.body["model"],
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": request.body.get("tool_choice", "auto"),
        "tools": request.body.get("tools", []),
        "usage": {
            "input_tokens": used.prompt,
            "input_tokens_details": {"cached_tokens": used.read, "cache_write_tokens": 0},
            "output_tokens": used.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": used.prompt + used.output,
        },
    }


def compacted(request):
    item = {"type": "compaction", "id": new_id("cmp_"), "encrypted_content": new_id("compacted")}
    return _response(request, [item]) | {"object": "response.compaction"}


def events(provider, request, made):
    inner = [data | {"output_index": n} for n, item in enumerate(made["output"]) for data in _item_events(item)]
    if provider.flavour == "ollama":  # a call has the index of the text before it
        last = max(0, sum(item["type"] != "function_call" for item in made["output"]) - 1)
        inner = [data | {"output_index": min(data["output_index"], last)} for data in inner]
    if provider.flavour == "llama.cpp":  # it gives no index, and ends every item after the last has begun
        inner.sort(key=lambda data: data["type"].endswith(".done"))
        inner = [{key: value for key, value in data.items() if key != "output_index"} for data in inner]
    return _numbered([*_opening(made), *inner, {"type": f"response.{made['status']}", "response": made}])


def _opening(made):
    begun = made | {"status": "in_progress", "output": [], "usage": None}
    return [{"type": f"response.{stage}", "response": begun} for stage in ("created", "in_progress")]


def _numbered(stream):
    return [event(data | {"sequence_number": n}) for n, data in enumerate(stream)]


def _item_events(item):
    def text(name, key, value, **place):
        place["item_id"] = item["id"]
        yield from ({"type": f"response.{name}.delta", "delta": piece, **place} for piece in slices(value))
        yield {"type": f"response.{name}.done", key: value, **place}

    def parts(name, inner, part, **place):
        yield {"type": f"response.{name}.added", "part": part | {"text": ""}, "item_id": item["id"], **place}
        yield from text(inner, "text", part["text"], **place)
        yield {"type": f"response.{name}.done", "part": part, "item_id": item["id"], **place}

    empty = {}
    middle = ()
    if item["type"] == "message":
        empty = {"content": []}
        middle = parts("content_part", "output_text", item["content"][0], content_index=0)
    elif item["type"] == "reasoning":
        empty = {"summary": [], "encrypted_content": None}
        middle = parts("reasoning_summary_part", "reasoning_summary_text", item["summary"][0], summary_index=0)
    elif item["type"] == "function_call":
        empty = {"arguments": ""}
        middle = text("function_call_arguments", "arguments", item["arguments"])
    elif item["type"] == "custom_tool_call":
        empty = {"input": ""}
        middle = text("custom_tool_call_input", "input", item["input"])
    yield {"type": "response.output_item.added", "item": item | empty}
    yield from middle
    yield {"type": "response.output_item.done", "item": item}


def _failed(made, code, message):
    failure = {"status": "failed", "output": [], "usage": None, "error": {"code": code, "message": message}}
    return {"type": "response.failed", "response": made | failure}


def stream_error(made):
    return event(_failed(made, "server_error", "Overloaded") | {"sequence_number": 999})


def overflow(provider, request):
    return error(400, TOO_LONG, "context_length_exceeded")


def overflow_events(request):
    made = _response(request, [])
    return b"".join(_numbered([*_opening(made), _failed(made, "context_length_exceeded", TOO_LONG)]))
