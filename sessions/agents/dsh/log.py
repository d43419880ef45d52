"""DeepSeek Harness, versions 0 and 4: events that append to the agent's own surface or replace a span of it."""

import base64
import re

from sessions.agents.base import blocks
from sessions.agents.base.blocks import LogStep
from sessions.agents.base.log import Log, LogCall, LogEntry, Pruning, made_id, seconds, tokens, word
from sessions.agents.base.source import Source
from sessions.protocols import usages
from sessions.protocols.jsonbytes import Json, dumps

ATTACHMENT_ID = re.compile(r"sha256:([0-9a-f]{64})")
USAGE = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
MESSAGES = ("user/message", "assistant/message", "tool/result", "system/message", "developer/message")
WITHOUT_USAGE = ("session/title-llm-request", "web/deepseek-search-llm-request")  # each is a model call
# The harness's other events, which hold neither usage nor anything that the model was sent.
BOOKKEEPING = re.compile(
    r"(?:agent|agent-preset|approval|bash|command|deliverables|feedback|goal|hook|job|model|permission|plan|sandbox"
    r"|schedule|session-log-deepseek|step|subagent|team|todo|tool|tool-workflow|turn|working-directory|workspace)/.*"
    r"|assistant/chunk|.*-chunks|compaction/(?:start|prune|end)|image/offload|llm/retry(?:-started)?"
    r"|request/(?:context|header-delta)|session/end-seed"
)


def claims(record: Json) -> bool:
    if record.get("type") == "session":
        return "createdAt" in record
    return record.get("type") in MESSAGES and "data" in record


class DshReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.log = Log(format="dsh", agent="dsh")
        self.place = self.log.start()
        self.header: Json | None = None
        self.nodes: list[tuple[int, tuple[LogEntry, ...]]] = []  # the agent's surface: each seq, and what it added
        self.steps: dict[str, LogStep] = {}  # by call id
        self.seq = 0
        self.at = 0.0
        self.stamped = False  # whether any event has had a time of its own
        self.seeded = False  # whether this event is among those that a fork took over from its parent
        self.model = ""
        self.provider = ""
        self.head: Json = {}

    def ends_before(self, record: Json) -> bool:
        return record.get("type") == "session" and self.header is not None

    def take(self, record: Json, line: int) -> None:
        kind = word(record, "type")
        data = record.get("data") or {}
        if kind == "session":
            self._start(record)
            return
        # Test snapshots leave out `seq`, and a packed row of chunks stands for several events.
        seq: int = next((record[name] for name in ("seq", "seq0") if name in record), self.seq)
        self.seq = seq + (len(data.get("texts") or data.get("args") or "-") if kind.endswith("-chunks") else 1)
        self.at = seconds(record.get("time")) or self.at
        self.stamped |= bool(record.get("time"))
        self.seeded = self._is_seed(seq)
        if operation := record.get("surfaceOp") or (kind in MESSAGES and "append"):
            self._surface(kind, data, operation, seq, line)
        elif kind == "request/header":
            self._request(data["header"])
        elif kind == "request/header-delta" and (delta := data.get("system")):
            lines = self.head.get("system", "").split("\n")
            lines[delta["keepStart"] : len(lines) - delta["keepEnd"]] = delta["insert"]
            self.head = self.head | {"system": "\n".join(lines)}
        elif kind == "session/title":
            self._title(data)
        elif kind in ("compaction/summary", "assistant/attempt") and _figures(data):
            call = self._call(data, word(data, "model"), data.get("compactionId") or seq)
            call.aside = True
            call.failed = kind == "assistant/attempt"
            self.place = self.log.add(self.place, LogEntry(None, self.at, line, call))
        elif kind in ("compaction/summary", *WITHOUT_USAGE):
            self.log.unbilled += not self.seeded
        elif kind != "assistant/attempt" and not BOOKKEEPING.fullmatch(kind):
            self.log.unknown[kind] += 1

    def _start(self, header: Json) -> None:
        self.header = header
        self.at = seconds(header.get("createdAt"))
        # On the wire a sub-agent has an id of its own and names no parent, so here too it is a session.
        self.log.session = _filled(header, "id")
        self.log.project = _filled(header, "cwd")

    def _is_seed(self, seq: int) -> bool:
        header = self.header or {}
        earlier = seq < tokens(header, "seedLength") or self.at < seconds(header.get("createdAt"))
        return bool(header.get("parentSession")) and earlier

    def _title(self, data: Json) -> None:
        """The harness's fallback is the start of the first message, whoever wrote that."""
        title = word(data, "title")
        self.log.other_titles.append(title)
        if word(data.get("source") or {}, "kind") != "fallback":
            self.log.title = title

    def _request(self, header: Json) -> None:
        self.model = word(header.get("config") or {}, "model")
        self.provider = word(header.get("config") or {}, "provider")
        declared = header.get("tools")  # a test snapshot has a placeholder here
        tools = list(map(blocks.tool, declared if isinstance(declared, list) else ()))
        self.head = {"system": word(header, "system") or self.head.get("system", ""), "tools": tools}

    def _surface(self, kind: str, data: Json, operation: str | Json, seq: int, line: int) -> None:
        message = data.get("message") or data
        if kind not in (*MESSAGES, "context/message"):
            raise ValueError(f"a message in an event of the unknown type {kind!r}")
        if kind == "system/message":
            self.head = self.head | {"system": "\n".join(block["text"] for block in blocks.listed(message["content"]))}
            return
        if isinstance(operation, str):
            entries = self._entries(kind, data, message, line)
            self.place = self.log.add(self.place, *entries)
            self.nodes.append((seq, entries))
            return
        seqs = [node[0] for node in self.nodes]
        ends = [operation[f"{end}Seq" if f"{end}Seq" in operation else end] for end in ("start", "end")]
        if not set(ends) <= set(seqs):
            raise ValueError(f"it replaces events {ends[0]} to {ends[1]}, which the log does not hold")
        first, last = map(seqs.index, ends)
        if kind == "tool/result" and first == last:
            calls = [block["tool_use_id"] for block in self._results(message, line)]
            self.log.prunings.append(Pruning(self.place.branch, self.at, calls))
            self.nodes[first] = seq, self.nodes[first][1]
            return
        self.nodes[first : last + 1] = [(seq, self._entries(kind, data, message, line))]
        self.place = self.log.leave(self.place.branch, "compaction", [e for _, added in self.nodes for e in added])

    def _entries(self, kind: str, data: Json, message: Json, line: int) -> tuple[LogEntry, ...]:
        source = message.get("source") or {}
        if kind == "tool/result":
            results = self._results(message, line)
            if not (step := self.steps.get(results[0]["tool_use_id"])):
                return (blocks.user(results, self.at, line),)
            step.answer(results, self.at)
            return ()
        content = self._content(message, line)
        if kind == "assistant/message":
            replayed = (source.get("replayState") or {}).get("blocks") or ()
            for block, state in zip(content, replayed, strict=False):
                if block["type"] == "thinking":
                    block["signature"] = word(state, "signature")
            step = LogStep(self._call(data, word(source, "model"), message.get("id") or content), self.at, line)
            self.steps |= dict.fromkeys(step.say(content), step)
            return step.reply, step.results
        if kind == "developer/message":
            return (LogEntry({"role": "system", "content": content}, self.at, line),)
        return (blocks.user(content, self.at, line, injected=source.get("kind", "user") != "user"),)

    def _call(self, data: Json, model: str, name: object) -> LogCall:
        usage = usages.cache_apart(_figures(data), USAGE, tokens)
        facts = data.get("turn"), data.get("step"), data.get("usage")
        call = LogCall(id=made_id(name, self.at, *facts), model=model or self.model, usage=usage, fields=self.head)
        call.provider = self.provider
        call.copied = self.seeded
        if not self.stamped:  # the time is then the header's, which differs in a fork
            call.former_ids = (call.id,)
            call.id = made_id(name, *facts)
        return call

    def _results(self, message: Json, line: int) -> list[Json]:
        holders = [message] if "toolCallId" in message or "callId" in message else message["content"]
        return [
            blocks.tool_result(word(each, "toolCallId", "callId"), self._content(each, line), each.get("isError"))
            for each in holders
        ]

    def _content(self, holder: Json, line: int) -> list[Json]:
        return [self._block(block, line) for block in blocks.listed(holder["content"])]

    def _block(self, block: Json, line: int) -> Json:
        match block["type"]:
            case "text":
                return blocks.text(block["text"])
            case "reasoning":
                return blocks.thinking(block["text"], None)
            case "tool-call":
                return blocks.tool_use(block["id"], block["name"], block["arguments"])
            case "image" | "file" if "attachment" in block:
                return self._attachment(block, line)
        return block

    def _attachment(self, block: Json, line: int) -> Json:
        """The bytes lie in the harness's home folder, some levels above the log."""
        facts = block["attachment"]
        name = word(facts, "name")
        media_type = word(facts, "mediaType") or "application/octet-stream"
        if (found := ATTACHMENT_ID.fullmatch(facts["attachmentId"])) and (folder := self.source.folder):
            for home in (folder, *folder.parents[:3]):
                if (path := home / "attachments/v1/objects" / found[1][:2] / found[1]).is_file():
                    return blocks.attachment(media_type, base64.b64encode(path.read_bytes()).decode(), name)
        self.source.report(
            line, f"The attachment {name!r} is not in an `attachments` folder above the log.", dumps(block)
        )
        return blocks.text(f"[{block['type']} {name} ({media_type}, {facts['attachmentId']}) was not found]")

    def finish(self) -> Log:
        return self.log


def _filled(header: Json, name: str) -> str:
    """Returns a field's text, unless it is a test snapshot's placeholder."""
    return "" if "{{" in word(header, name) else word(header, name)


def _figures(data: Json) -> Json | None:
    """An event's usage. That of an attempt which failed is only in its stream."""
    chunks = (record["chunk"] for record in reversed(data.get("stream") or ()) if record.get("type") == "chunk")
    return data.get("usage") or next((chunk["usage"] for chunk in chunks if chunk["type"] == "usage"), None)
