"""The two ends of the gateway benchmark: a provider that does next to nothing, and a client's growing request."""

import asyncio
import json
import random
import sys
import uuid

from aiohttp import web

PATHS = {"anthropic": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}
MODELS = {"anthropic": "claude-opus-5-5", "chat": "gpt-5.5", "responses": "gpt-5.5"}
BYTES_PER_TOKEN = 3.6  # of the text below, in JSON
WORDS = ["return", "self", "value", "import", "config", "request", "error", "result", "index", "for", "in", "if", "not"]
TICK = 0.01


def called(protocol, call):
    """A reply that calls a tool, as a request holds it."""
    if protocol == "anthropic":
        return {"role": "assistant", "content": [{"type": "tool_use", "id": call, "name": "run", "input": {}}]}
    function = {"name": "run", "arguments": "{}"}
    if protocol == "chat":
        return {"role": "assistant", "tool_calls": [{"id": call, "type": "function", "function": function}]}
    return {"type": "function_call", "call_id": call} | function


def answered(protocol, call, text):
    if protocol == "anthropic":
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": text}]}
    if protocol == "chat":
        return {"role": "tool", "tool_call_id": call, "content": text}
    return {"type": "function_call_output", "call_id": call, "output": text}


def events(protocol, call, prompt):
    reply = called(protocol, call)
    read = prompt * 9 // 10
    if protocol == "anthropic":
        usage = {"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": prompt - read}
        return [
            {"type": "message_start", "message": {"id": call, "role": "assistant", "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": reply["content"][0]},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}},
            {"type": "message_stop"},
        ]
    if protocol == "chat":
        delta = reply | {"tool_calls": [reply["tool_calls"][0] | {"index": 0}]}
        usage = {"prompt_tokens": prompt, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": read}}
        return [
            {"id": call, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"id": call, "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]},
            {"id": call, "choices": [], "usage": usage},
            "[DONE]",
        ]
    usage = {"input_tokens": prompt, "output_tokens": 9, "input_tokens_details": {"cached_tokens": read}}
    done = {"id": call, "status": "completed", "output": [reply], "usage": usage}
    return [
        {"type": "response.created", "response": {"id": call, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": reply},
        {"type": "response.output_item.done", "output_index": 0, "item": reply},
        {"type": "response.completed", "response": done},
    ]


async def answer(request):
    """Reads the body and parses none of it. With x-ticks, it first sends that many pings, evenly."""
    size = len(await request.read())
    protocol = next(name for name, path in PATHS.items() if request.path.endswith(path))
    made = events(protocol, request.headers["x-call"], int(size / BYTES_PER_TOKEN))
    text = "".join(f"data: {data if data == '[DONE]' else json.dumps(data)}\n\n" for data in made)
    if not (ticks := int(request.headers.get("x-ticks", 0))):
        return web.Response(text=text, content_type="text/event-stream")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(ticks):
        await response.write(b'event: ping\ndata: {"type": "ping"}\n\n')
        await asyncio.sleep(TICK)
    await response.write(text.encode())
    return response


class Conversation:
    """A history of about that many tokens, in steps of about a thousand, that grows with each request."""

    def __init__(self, protocol, tokens):
        self.protocol = protocol
        self.id = uuid.uuid4().hex
        self.chance = random.Random(tokens)
        self.messages = [json.dumps({"role": "user", "content": f"Task {self.id}."}).encode()]
        self.call = uuid.uuid4().hex
        size = 0
        while size < tokens * BYTES_PER_TOKEN:
            size += self.grow()

    def grow(self):
        lines = (
            f"{' '.join(self.chance.choices(WORDS, k=6))}(item_{self.chance.randrange(10**4)})"
            for _ in range(self.chance.randint(5, 150))
        )
        step = called(self.protocol, self.call), answered(self.protocol, self.call, "\n".join(lines))
        self.messages += [json.dumps(message).encode() for message in step]
        self.call = uuid.uuid4().hex
        return len(self.messages[-1]) + len(self.messages[-2])

    def request(self):
        schema = {"name": "run", "parameters": {"type": "object"}}
        tool = {
            "anthropic": {"name": "run", "input_schema": {"type": "object"}},
            "chat": {"type": "function", "function": schema},
        }
        fields = {
            "model": MODELS[self.protocol],
            "stream": True,
            "tools": [tool.get(self.protocol, {"type": "function"} | schema)],
        }
        key = b"input" if self.protocol == "responses" else b"messages"
        body = b'%s, "%s": [%s]}' % (json.dumps(fields)[:-1].encode(), key, b",".join(self.messages))
        return body, {"content-type": "application/json", "x-foldctl-session": self.id, "x-call": self.call}


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/{path:.*}", answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=lambda _: print(flush=True))
