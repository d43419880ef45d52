"""Small logs in each agent's format, written record by record."""

import json
from datetime import UTC, datetime

from sessions.agents.log_files import opened, read_logs

START = 1_780_000_000


def iso(second):
    return datetime.fromtimestamp(START + second, UTC).isoformat().replace("+00:00", "Z")


def lines(records):
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in records)


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(lines(records))
    return path


def read(path):
    with opened(path) as source:
        return list(read_logs(source, source.records()))


def said(branch):
    """Each message as its role and its blocks' texts."""
    return [f"{e.parsed.role}: " + "|".join(block.text for block in e.parsed.blocks) for e in branch.entries]


def calls(log):
    return [call for branch in log.branches for call in branch.calls]


def text(words):
    return {"type": "text", "text": words}


def use(call):
    return {"type": "tool_use", "id": call, "name": "Read", "input": {}}


def result(call, output):
    return {"type": "tool_result", "tool_use_id": call, "content": output}


class Claude:
    """Each method adds a record after the last, or after `parentUuid`, and returns its uuid."""

    def __init__(self, session="claude-session", **fields):
        self.session = session
        self.fields = fields
        self.records = []
        self.last = None

    def add(self, kind, **fields):
        n = len(self.records)
        own = {"type": kind, "uuid": f"{self.session}-{n}", "parentUuid": self.last, "timestamp": iso(n)}
        self.records.append(own | {"sessionId": self.session, "cwd": "/projects/shop"} | self.fields | fields)
        self.last = self.records[-1]["uuid"]
        return self.last

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def reply(self, name, *content, output=7, model="claude-opus-4-5", **fields):
        usage = {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
        message = {"id": f"msg_{name:_>20}", "role": "assistant", "model": model, "content": list(content)}
        return self.add("assistant", message=message | {"usage": usage | {"output_tokens": output}}, **fields)

    def step(self, name, output="fine"):
        self.reply(name, use(f"toolu_{name:_>20}"))
        return self.user([result(f"toolu_{name:_>20}", output)])

    def compact(self, summary, **fields):
        self.add("system", subtype="compact_boundary", parentUuid=None, **{"logicalParentUuid": self.last} | fields)
        return self.user(summary, isCompactSummary=True)


class Codex:
    def __init__(self, thread="codex-thread", **header):
        self.records = []
        self.total = 0
        self.add("session_meta", id=thread, cwd="/projects/shop", base_instructions={"text": "Be exact."}, **header)
        self.add("turn_context", model="gpt-5.5")

    def add(self, kind, **payload):
        self.records.append({"timestamp": iso(len(self.records)), "type": kind, "payload": payload})

    def say(self, role, words):
        kind = "output_text" if role == "assistant" else "input_text"
        self.add("response_item", type="message", role=role, content=[{"type": kind, "text": words}])
        self.add("event_msg", type="user_message" if role == "user" else "agent_message", message=words)

    def call(self, name):
        self.add("response_item", type="function_call", name="shell", arguments="{}", call_id=name)

    def output(self, name, words):
        self.add("response_item", type="function_call_output", call_id=name, output=words)

    def count(self, prompt):
        self.total += prompt
        last = {"input_tokens": prompt, "cached_input_tokens": prompt // 2, "output_tokens": 5}
        info = {"last_token_usage": last, "total_token_usage": {"input_tokens": self.total}}
        self.add("event_msg", type="token_count", info=info)


class Opencode:
    """An export of version 1, or of version 2. `created` is the session's own time."""

    def __init__(self, session="ses_one", version=1, created=None, **info):
        self.version = version
        self.messages = []
        self.info = {"id": session, "title": "Prices"} | info
        if created is not None:
            self.info["time"] = {"created": (START + created) * 1000}

    @property
    def records(self):
        return [{"info": self.info, "messages": self.messages}]

    def add(self, kind, *parts, **fields):
        n = len(self.messages)
        own = {"id": f"msg_{self.info['id']}_{n}", "time": {"created": (START + n) * 1000}} | fields
        whole = {"info": own | {"role": kind}, "parts": list(parts)} if self.version == 1 else own | {"type": kind}
        self.messages.append(whole)

    def user(self, words):
        self.add("user", text(words), text=words)

    def reply(self, prompt, *parts):
        tokens = {"input": prompt, "output": prompt and 5, "reasoning": 0, "cache": {"read": 0, "write": 0}}
        model = "claude-opus-4-5"
        self.add("assistant", *parts, content=list(parts), modelID=model, model={"id": model}, tokens=tokens)


def eventful():
    """A Claude Code session with a reply of several lines, parallel calls, a rewind and a compaction."""
    claude = Claude()
    claude.user("Fix the prices")
    claude.reply("a", text("Looking."), output=1)
    claude.reply("a", use("x"), output=20)
    claude.user([result("x", "The needle")])
    claude.reply("a", use("y"), output=30)
    claude.user([result("y", "Hay")])
    point = claude.reply("b", text("Which?"))
    claude.user("Left")
    claude.step("c")
    claude.user("Right", parentUuid=point)
    claude.step("d")
    claude.compact("So far")
    claude.step("e")
    return claude
