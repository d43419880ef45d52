"""Sessions whose bills can be worked out by hand, on Opus 4.5."""

import itertools
import json
import uuid

from sessions.engine.history.items import FRAMING
from sessions.services.archive.contents import count
from sessions.services.reports.costs import bills
from sessions.services.reports.costs.cost_scopes import Scope
from tests.logs.samples import Claude, iso, result, text

MODEL = "claude-opus-4-5"
# Dollars a token.
READ = 0.5e-6
WRITE = 6.25e-6
HOUR_WRITE = 10e-6
OUTPUT = 25e-6
_calls = itertools.count()


def words(tokens):
    """A text that takes so many tokens as a block of its own."""
    said = " a" * (tokens - FRAMING)
    assert count(said) == tokens - FRAMING
    return said


def listing(lines, topic="price"):
    return "\n".join(f"{topic}_{n} = lookup({n}, 'a line of the file')" for n in range(lines))


def size(block):
    if block["type"] == "tool_use":
        return FRAMING + count(json.dumps(block["input"], separators=(",", ":"))) + count(block["name"])
    return FRAMING + count(block.get("text") or block.get("content") or block.get("thinking") or "")


class Billed(Claude):
    """A Claude Code log whose usage is what a provider with our tokenizer would bill. `head` is not in the log."""

    def __init__(self, head=10_000, hour=False, scale=1, **fields):
        super().__init__(uuid.uuid4().hex, **fields)
        self.head = head
        self.hour = hour
        self.scale = scale
        self.prompt = head
        self.cached = 0
        self.clock = 0
        self.prompts = []

    def add(self, kind, **fields):
        self.clock += 1
        return super().add(kind, timestamp=iso(self.clock), **fields)

    def say(self, tokens=100, **fields):
        self.prompt += round(tokens * self.scale)
        return self.user(words(tokens), **fields)

    def answer(self, *content, model=MODEL, hidden=0):
        content = content or [text(words(50))]
        output = round(sum(map(size, content)) * self.scale) + hidden
        written = self.prompt - self.cached
        usage = {"input_tokens": 0, "cache_read_input_tokens": self.cached, "cache_creation_input_tokens": written}
        usage |= {"output_tokens": output, "cache_creation": {"ephemeral_1h_input_tokens": written * self.hour}}
        message = {"id": f"msg_{next(_calls):020}", "role": "assistant", "model": model, "content": list(content)}
        self.prompts.append(self.prompt)
        self.cached = self.prompt
        self.prompt += output
        return self.add("assistant", message=message | {"usage": usage})

    def call(self, tool, output, **arguments):
        self.last_call = f"toolu_{next(_calls):020}"
        self.answer({"type": "tool_use", "id": self.last_call, "name": tool, "input": arguments})
        self.prompt += round(size(result(self.last_call, output)) * self.scale)
        self.user([result(self.last_call, output)])

    def chat(self, turns=1):
        for _ in range(turns):
            self.say()
            self.answer()

    def miss(self, minutes=0):
        self.clock += minutes * 60
        self.cached = 0


def report(user, **scope):
    return bills.report(user, Scope(**scope))


def part(found, *names):
    """A cause, or a part within it. None if it has nothing."""
    parts = found.by_cause
    for name in names:
        if not (each := next((each for each in parts if each.name == name), None)):
            return None
        parts = each.parts
    return each


def tool(name, tokens=20):
    return {"name": name, "description": words(tokens), "input_schema": {"type": "object", "properties": {}}}
