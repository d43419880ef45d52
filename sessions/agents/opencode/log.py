"""opencode's export: messages made of parts, where one `tool` part holds a call and its result."""

from sessions.agents.base import blocks
from sessions.agents.base.blocks import Step
from sessions.agents.base.log import Call, Entry, Log, Pruning, made_id, seconds, tokens, word
from sessions.agents.base.source import Source
from sessions.engine.conditions.meter import Usage
from sessions.protocols.jsonbytes import Json
from sessions.protocols.openai import DATA_URL

ASKS_FOR_SUMMARY = "What did we do so far?"  # what opencode sends for a `compaction` part


def claims(record: Json) -> bool:
    info = record.get("info")
    return isinstance(info, dict) and "id" in info and isinstance(record.get("messages"), list)


class Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.log = Log(format="opencode", agent="opencode")
        self.place = self.log.start()
        self.starts: dict[str, Entry] = {}  # each message's first entry
        self.asked: tuple[Entry, str] | None = None  # the request for a summary, and the first message to keep

    def ends_before(self, record: Json) -> bool:
        return bool(self.log.session)

    def take(self, record: Json, line: int) -> None:
        log = self.log
        info = record["info"]
        log.thread = word(info, "id")
        log.parent_thread = word(info, "parentID")
        log.session = log.parent_thread or log.thread
        log.project = word(info, "directory")
        log.title = word(info, "title")
        self.source.each(
            record["messages"], line, lambda message: self._message(message["info"], message["parts"], line)
        )

    def _message(self, info: Json, parts: list[Json], line: int) -> None:
        at = seconds((info.get("time") or {}).get("created"))
        entries = self._steps(info, parts, at, line) if info["role"] == "assistant" else [self._user(parts, at, line)]
        self.starts[word(info, "id")] = entries[0]
        self.place = self.log.add(self.place, *entries)
        if info.get("summary") is True and self.asked and info.get("finish") and not info.get("error"):
            (question, tail) = self.asked
            before = self.place.branch.entries
            kept = (
                before[before.index(self.starts[tail]) : before.index(question)]
                if self.starts.get(tail) in before
                else []
            )
            self.place = self.log.leave(self.place.branch, "compaction", [question, *entries, *kept])
            self.asked = None

    def _user(self, parts: list[Json], at: float, line: int) -> Entry:
        entry = blocks.user([], at, line, injected=all(p.get("synthetic") or p["type"] != "text" for p in parts))
        content = blocks.content_of(entry)
        for part in parts:
            if part["type"] == "text" and not part.get("ignored"):
                content.append(blocks.text(part["text"]))
            elif part["type"] == "file":
                content += _attachments([part])
            elif part["type"] == "compaction":
                content.append(blocks.text(ASKS_FOR_SUMMARY))
                self.asked = entry, word(part, "tail_start_id")
        return entry

    def _steps(self, info: Json, parts: list[Json], at: float, line: int) -> list[Entry]:
        """Early versions put all the steps of a turn in one message."""
        groups: list[list[Json]] = [[]]
        for part in parts:
            if groups[-1] and groups[-1][-1]["type"] == "step-finish" and part["type"] == "step-start":
                groups.append([])
            if part["type"] not in ("patch", "snapshot"):
                groups[-1].append(part)
        entries: list[Entry] = []
        for n, group in enumerate(groups):
            figures = next((part.get("tokens") for part in group if part["type"] == "step-finish"), info.get("tokens"))
            call = Call(id=made_id(info.get("id"), at, n), model=word(info, "modelID"), usage=_usage(figures or {}))
            call.provider = word(info, "providerID")
            call.failed = bool(info.get("error"))
            step = Step(call, at, line)
            for part in group:
                self._part(step, part)
            entries += step.reply, step.results
        return entries

    def _part(self, step: Step, part: Json) -> None:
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

    def finish(self) -> Log:
        return self.log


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
