"""The provider's side of Chat Completions, in the flavours of OpenAI, DeepSeek and three local servers."""

import json

from tests.standin.script import Piece, event, fingerprint, new_id, require, slices, spelled

NAME = "chat"
THOUGHT = {"vllm": "reasoning", "ollama": "reasoning"}  # the others say reasoning_content


def read(provider, body):
    require(isinstance(body["model"], str) and body["messages"], "'messages' must hold at least one message")
    require(not any(key.startswith("dsh_") for key in body) or provider.flavour == "deepseek", "Unknown parameter")
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' is only allowed with 'stream'")
    require(body.get("tools") or "tool_choice" not in body, "'tool_choice' is only allowed when 'tools' are specified")
    tools = [Piece("head", "tool", spelled(t), name=t[t["type"]]["name"]) for t in body.get("tools") or ()]
    require(len({tool.name for tool in tools}) == len(tools), "Tool names must be unique.")
    yield from tools
    if provider.alternation:
        _check_alternation(body["messages"])
    waiting = []
    for message in body["messages"]:
        role = message["role"]
        content = list(_content(message))
        if role == "tool":
            call = message["tool_call_id"]
            require(call in waiting, "A message with role 'tool' must answer a preceding message with 'tool_calls'.")
            require(all(piece.kind == "text" for piece in content), "A 'tool' message can hold only text.")
            waiting.remove(call)
            yield Piece("user", "result", "\n".join(piece.text for piece in content), call)
            continue
        require(not waiting, "An assistant message with 'tool_calls' must be followed by tool messages.")
        require(role in ("system", "developer", "user", "assistant"), f"Invalid role {role}")
        require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
        require(message.get("content") is not None or message.get("tool_calls"), "Invalid value for 'content': null.")
        if role == "assistant" and provider.flavour == "deepseek" and tools:
            require(message.get("reasoning_content") is not None, "The `reasoning_content` must be passed back.")
        if thought := message.get("reasoning_content") or message.get("reasoning"):
            yield Piece(role, "thinking", thought)
        yield from content
        for call in message.get("tool_calls") or ():
            require("index" not in call, "Unknown parameter: 'index'.")
            waiting.append(call["id"])
            arguments = spelled(json.loads(call["function"]["arguments"]))
            yield Piece(role, "call", arguments, call["id"], call["function"]["name"])
    require(not waiting, "An assistant message with 'tool_calls' must be followed by tool messages.")


def _content(message):
    role = message["role"].replace("developer", "system")
    content = message.get("content") or []
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        kind = {"text": "text", "image_url": "image", "file": "file"}[part["type"]]
        yield Piece(role, kind, part["text"] if kind == "text" else fingerprint(spelled(part[part["type"]])))


def _check_alternation(messages):
    """As Mistral's and Gemma's templates do: tool rounds aside, user and assistant take turns."""
    messages = messages[messages[0]["role"] == "system" :]
    roles = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
    in_turn = all(role == ("user", "assistant")[n % 2] for n, role in enumerate(roles))
    require(in_turn, "Conversation roles must alternate user/assistant/user/assistant/...")


def reply(provider, request, reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.thinking or provider.flavour == "deepseek":
        message[THOUGHT.get(provider.flavour, "reasoning_content")] = reply.thinking
    for n, call in enumerate(reply.calls):
        call_id = call.id or (f"call_{n}" if provider.flavour == "ollama" else new_id("call_"))
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
    used = request.usage
    usage = {"prompt_tokens": used.prompt, "completion_tokens": used.output, "total_tokens": used.prompt + used.output}
    if provider.flavour == "deepseek":
        usage |= {"prompt_cache_hit_tokens": used.read, "prompt_cache_miss_tokens": used.prompt - used.read}
    elif provider.flavour != "ollama":
        usage["prompt_tokens_details"] = {"cached_tokens": used.read}
    reason = "length" if reply.cut_short else "tool_calls" if reply.calls else "stop"
    return {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": request.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": usage,
    }


def events(provider, request, made):
    choice = made["choices"][0]
    asked = (request.body.get("stream_options") or {}).get("include_usage")
    frame = {key: made[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    frame |= {"usage": None} if asked else {}
    deltas = [{"role": "assistant", "content": ""}]
    for key in ("reasoning_content", "reasoning", "content"):
        deltas += [{key: piece} for piece in slices(choice["message"].get(key) or "")]
    if choice["message"].get("reasoning_content") == "":
        deltas[0]["reasoning_content"] = ""
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        pieces = [call]  # Ollama sends each call whole
        if provider.flavour != "ollama":
            pieces = [call | {"function": call["function"] | {"arguments": ""}}]
            pieces += [{"function": {"arguments": piece}} for piece in slices(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index} | piece]} for piece in pieces]
    for delta in deltas:
        yield event(frame | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}, named=False)
    last = frame | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if provider.flavour == "deepseek":  # always, and on the last choice
        yield event(last | {"usage": made["usage"]}, named=False)
    else:
        yield event(last, named=False)
        if asked:
            yield event(frame | {"choices": [], "usage": made["usage"]}, named=False)
    yield b"data: [DONE]\n\n"


def error(status, message, code=None):
    kind = "invalid_request_error" if status < 429 else "rate_limit_error" if status == 429 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def stream_error(made):
    return event(error(500, "Overloaded"), named=False)


def overflow(provider, request):
    size = request.tokens
    window = provider.window
    output = request.body.get("max_tokens") or 0
    if provider.flavour in ("deepseek", "vllm"):  # these count the output allowance too
        return error(
            400,
            f"This model's maximum context length is {window + output} tokens. However, you requested {size + output} "
            f"tokens ({size} in the messages, {output} in the completion).",
            "invalid_request_error",
        )
    if provider.flavour == "llama.cpp":
        message = f"request ({size} tokens) exceeds the available context size ({window} tokens), try increasing it"
        counts = {"n_prompt_tokens": size, "n_ctx": window}
        return {"error": {"code": 400, "message": message, "type": "exceed_context_size_error"} | counts}
    if provider.flavour == "ollama":
        return error(400, f"prompt too long; exceeded max context length by {size - window} tokens")
    message = f"Input tokens exceed the configured limit of {window} tokens. Your messages resulted in {size} tokens."
    return error(400, message, "context_length_exceeded")
