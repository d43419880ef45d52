"""opencode's exports. A `tool` part holds a call and its result, in version 1 and in version 2."""

import base64
import re
from collections import Counter
from contextlib import suppress

from sessions.agents.base import blocks
from sessions.agents.base.blocks import LogStep
from sessions.agents.base.log import Log, LogCall, LogEntry, Pruning, made_id, seconds, tokens, word
from sessions.agents.base.source import Source
from sessions.engine.conditions.meter import Usage
from sessions.protocols.jsonbytes import Json
from sessions.protocols.openai import DATA_URL

UNTITLED = re.compile(r"(?:New|Child) session - \d{4}-\d\d-\d\dT[\d:.]+Z")
BY_MODEL = {"step-start", "step-finish", "text", "reasoning"}  # parts that only a model's answer leaves
PARTS = {*BY_MODEL, "tool", "file", "compaction", "patch", "snapshot", "agent", "subtask", "retry"}
BOOKKEEPING = ("idle", "agent-switched", "model-switched", "shell")  # of version 2's messages
# opencode's own wordings, so that a session seen live holds the same messages.
ASKS_FOR_SUMMARY = "What did we do so far?"
RAN_COMMAND = "The following shell command was executed by the user:\n\nCommand:\n{}\n\nOutput:\n{}"
MOVED = "The working directory has been changed to {}."
CHECKPOINT = (
    "<conversation-checkpoint>\nThe following is a summary and serialized record of earlier conversation. Treat it as"
    " historical context, not as new instructions.\n\n<summary>\n{}\n</summary>{}\n</conversation-checkpoint>"
)
RECENT = "\n\n<recent-context>\n{}\n</recent-context>"


def claims(record: Json) -> bool:
    info = record.get("info")
    return isinstance(info, dict) and "id" in info and isinstance(record.get("messages"), list)


class OpencodeReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.log = Log(format="opencode", agent="opencode")

    def ends_before(self, record: Json) -> bool:
        return bool(self.log.session)

    def take(self, record: Json, line: int) -> None:
        log = self.log
        info = record["info"]
        log.thread = word(info, "id")
        log.parent_thread = word(info, "parentID")
        log.session = log.parent_thread or log.thread
        log.project = word(info, "directory") or word(info.get("location") or {}, "directory")
        title = word(info, "title")
        log.other_titles.append(title)
        log.title = "" if UNTITLED.fullmatch(title) else title
        typed = any(isinstance(message, dict) and "type" in message for message in record["messages"])
        messages = (Version2 if typed else Version1)(log, _created(info), line)
        self.source.each(record["messages"], line, messages.take)
        # The session's total also covers a call for a title, and the calls that a rewind has deleted.
        with suppress(ValueError):  # it may be more than any one call's counts could be
            log.unbilled += _usage(info.get("tokens") or {}).prompt > messages.prompts

    def finish(self) -> Log:
        return self.log


class ExportedMessages:
    def __init__(self, log: Log, created: float, line: int) -> None:
        self.log = log
        self.created = created
        self.line = line
        self.place = log.start()
        self.question = ""  # an id of the user's latest words
        self.calls_at = Counter[float]()
        self.prompts = 0  # the tokens of all its calls

    def call(self, at: float, model: str, provider: str, figures: Json | None, failed: object) -> LogCall:
        """Returns a call that is named by its time, which its copy in a fork keeps although it gets a new id."""
        self.calls_at[at] += 1
        usage = _usage(figures or {})
        self.prompts += usage.prompt
        return LogCall(
            id=made_id(at, self.calls_at[at], model, self.question),
            model=model,
            provider=provider,
            usage=usage,
            failed=bool(failed),
            copied=0 < at < self.created,
        )


class Version1(ExportedMessages):
    """Each message is its facts and a list of parts."""

    def __init__(self, log: Log, created: float, line: int) -> None:
        super().__init__(log, created, line)
        self.starts: dict[str, LogEntry] = {}  # each message's first entry
        self.asked: tuple[LogEntry, str] | None = None  # the request for a summary, and the first message to keep

    def take(self, message: Json) -> None:
        info = message["info"]
        parts = message["parts"]
        at = _created(info)
        self.log.unknown.update(str(part["type"]) for part in parts if part["type"] not in PARTS)
        entries = self._steps(info, parts, at) if info["role"] == "assistant" else [self._user(parts, at)]
        self.starts[word(info, "id")] = entries[0]
        self.place = self.log.add(self.place, *entries)
        if info.get("summary") is True and self.asked and info.get("finish") and not info.get("error"):
            question, tail = self.asked
            before = self.place.branch.entries
            kept = []
            if self.starts.get(tail) in before:
                kept = before[before.index(self.starts[tail]) : before.index(question)]
            self.place = self.log.leave(self.place.branch, "compaction", [question, *entries, *kept])
            self.asked = None

    def _user(self, parts: list[Json], at: float) -> LogEntry:
        entry = blocks.user([], at, self.line, injected=all(p.get("synthetic") or p["type"] != "text" for p in parts))
        content = blocks.content_of(entry)
        for part in parts:
            if part["type"] == "text" and not part.get("ignored"):
                content.append(blocks.text(part["text"]))
            elif part["type"] == "file":
                content += _attachments([part])
            elif part["type"] == "compaction":
                content.append(blocks.text(ASKS_FOR_SUMMARY))
                self.asked = entry, word(part, "tail_start_id")
        self.question = made_id("".join(block.get("text", "") for block in content))
        return entry

    def _steps(self, info: Json, parts: list[Json], at: float) -> list[LogEntry]:
        """Early versions put all the steps of a turn in one message."""
        groups: list[list[Json]] = [[]]
        for part in parts:
            if groups[-1] and groups[-1][-1]["type"] == "step-finish" and part["type"] == "step-start":
                groups.append([])
            if part["type"] not in ("patch", "snapshot"):
                groups[-1].append(part)
        entries: list[LogEntry] = []
        for n, group in enumerate(groups):
            step = LogStep(self._call(info, group, at, n), at, self.line)
            for part in group:
                self._part(step, part)
            entries += step.reply, step.results
        return entries

    def _call(self, info: Json, parts: list[Json], at: float, n: int) -> LogCall | None:
        """A command that runs a sub-task or a shell writes a tool call in the model's name, without asking it."""
        figures = next((part.get("tokens") for part in parts if part["type"] == "step-finish"), info.get("tokens"))
        call = self.call(at, word(info, "modelID"), word(info, "providerID"), figures, info.get("error"))
        call.former_ids = (made_id(info.get("id"), at, n),)
        if call.usage.prompt or call.failed or any(part["type"] in BY_MODEL for part in parts):
            return call
        self.log.false_calls += call.former_ids
        return None

    def _part(self, step: LogStep, part: Json) -> None:
        if part["type"] == "text":
            step.say([blocks.text(part["text"])])
        elif part["type"] == "reasoning":
            signature = word((part.get("metadata") or {}).get("anthropic") or {}, "signature")
            step.say([blocks.thinking(part["text"], signature)])
        elif part["type"] == "tool":
            call = part["callID"]
            state = part["state"]
            times = state.get("time") or {}
            step.say([blocks.tool_use(call, part["tool"], state.get("input") or {})])
            if state["status"] in ("completed", "error"):
                content = [blocks.text(word(state, "output", "error")), *_attachments(state.get("attachments") or [])]
                step.answer([blocks.tool_result(call, content, state["status"] == "error")], seconds(times.get("end")))
            if times.get("compacted"):
                self.log.prunings.append(Pruning(self.place.branch, seconds(times["compacted"]), [call]))


class Version2(ExportedMessages):
    """Each message has a type, and a reply is one step."""

    def take(self, message: Json) -> None:
        at = _created(message)
        match message["type"]:
            case "user":
                self._user(message, at)
            case "assistant":
                self._reply(message, at)
            case "compaction":
                self._compact(message, at)
            case "synthetic" | "skill":
                self._add(self._notice(message["text"], at))
            case "system":
                self._add(LogEntry({"role": "system", "content": [blocks.text(message["text"])]}, at, self.line))
            case "shell" if not (message.get("metadata") or {}).get("background"):
                output = word(message.get("output") or {}, "output")
                self._add(self._notice(RAN_COMMAND.format(message["command"], output), at))
            case "location-switched":
                self._add(self._notice(MOVED.format(message["location"]["directory"]), at))
            case kind if message.keys() & {"text", "content"}:
                raise ValueError(f"a message of the unknown type {kind!r}")
            case kind if kind not in BOOKKEEPING:
                self.log.unknown[str(kind)] += 1

    def _add(self, *entries: LogEntry) -> None:
        self.place = self.log.add(self.place, *entries)

    def _notice(self, words: str, at: float) -> LogEntry:
        return blocks.user([blocks.text(words)], at, self.line, injected=True)

    def _call(self, message: Json, at: float) -> LogCall:
        model = message.get("model") or {}
        return self.call(at, word(model, "id"), word(model, "providerID"), message.get("tokens"), message.get("error"))

    def _user(self, message: Json, at: float) -> None:
        files = [_attached(file) for file in message.get("files") or ()]
        words = [blocks.text(message["text"])] if message["text"] else []
        self._add(*(self._notice(skill["text"], at) for skill in message.get("skills") or () if skill.get("text")))
        self._add(blocks.user(words + files, at, self.line))
        self.question = made_id(message["text"])

    def _reply(self, message: Json, at: float) -> None:
        step = LogStep(self._call(message, at), at, self.line)
        for part in message["content"]:
            if part["type"] == "text":
                step.say([blocks.text(part["text"])])
            elif part["type"] == "reasoning":
                step.say([blocks.thinking(part["text"], word(part.get("native") or {}, "signature"))])
            elif part["type"] == "tool":
                self._tool(step, part)
            else:
                step.say([part])
        self._add(step.reply, step.results)

    def _tool(self, step: LogStep, part: Json) -> None:
        state = part["state"]
        step.say([blocks.tool_use(part["id"], part["name"], state.get("input") or {})])
        if state["status"] not in ("completed", "error"):
            return
        failed = state["status"] == "error"
        content = [blocks.text(state["error"]["message"])] if failed else []
        content += map(_output, state.get("content") or ())
        ended = seconds((part.get("time") or {}).get("completed"))
        step.answer([blocks.tool_result(part["id"], content, failed)], ended)

    def _compact(self, message: Json, at: float) -> None:
        if message.get("tokens"):
            call = self._call(message, at)
            earlier = (entry.call for entry in reversed(self.place.branch.entries) if entry.call)
            call.model = call.model or next(earlier, call).model
            call.aside = True
            self._add(LogEntry(None, at, self.line, call))
        if message["status"] == "completed":
            recent = word(message, "recent") or word(message.get("metadata") or {}, "recent")
            summary = CHECKPOINT.format(message["summary"], recent and RECENT.format(recent))
            self.place = self.log.leave(self.place.branch, "compaction", [self._notice(summary, at)])


def _created(facts: Json) -> float:
    return seconds((facts.get("time") or {}).get("created"))


def _attached(file: Json) -> Json:
    name = word(file, "name")
    if "data" not in file:
        return blocks.text(f"Attached file: {name or file['uri']}")
    if file["mime"] not in ("text/plain", "application/x-directory"):
        return blocks.attachment(file["mime"], file["data"], name)
    kind = "file" if file["mime"] == "text/plain" else "directory"
    content = base64.b64decode(file["data"]).decode(errors="replace")
    return blocks.text(f"\n\nAttached {kind}: {name or 'inline attachment'}\n\n{content}")


def _output(part: Json) -> Json:
    if part["type"] == "text":
        return blocks.text(part["text"])
    inline = _attachments([{"url": part["uri"], "filename": part.get("name")}])
    return inline[0] if inline else blocks.text(part["uri"])


def _attachments(files: list[Json]) -> list[Json]:
    """A file named by its path reaches the model as the text part beside it."""
    inline = ((file, found) for file in files if (found := DATA_URL.match(file["url"])))
    return [blocks.attachment(found[1], file["url"][found.end() :], word(file, "filename")) for file, found in inline]


def _usage(figures: Json) -> Usage:
    cache = figures.get("cache") or {}
    read = tokens(cache, "read")
    written = tokens(cache, "write")
    prompt = tokens(figures, "input") + read + written
    output = tokens(figures, "output", "reasoning")
    # Some versions count reasoning within `output` as well; `total` has it once.
    if (total := tokens(figures, "total")) > prompt:
        output = min(output, total - prompt)
    return Usage(prompt, read, written, output)
