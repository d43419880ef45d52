"""pi: a list of entries in version 1, a tree of them since."""

from typing import Any

from msgspec import structs

from sessions.agents.base import blocks
from sessions.agents.base.blocks import LogStep
from sessions.agents.base.log import Log, LogCall, LogEntry, LogPlace, Pruning, made_id, seconds, tokens, word
from sessions.agents.base.source import Source
from sessions.engine.conditions.meter import Usage
from sessions.protocols import usages
from sessions.protocols.jsonbytes import Json

# pi's own wording, so that a session seen live holds the same message.
COMPACTED = (
    "The conversation history before this point was compacted into the following summary:\n\n<summary>\n{}\n</summary>"
)
LEFT_BRANCH = "The following is a summary of a branch that this conversation came back from:\n\n<summary>\n{}</summary>"
FAILED = ("aborted", "error")  # pi leaves such a reply out of later requests
BOOKKEEPING = ("thinking_level_change", "custom", "label")


def claims(record: Json) -> bool:
    if record.get("type") == "session":
        return "timestamp" in record
    return record.get("type") == "message" and "timestamp" in record and isinstance(record.get("message"), dict)


class PiReader:
    def __init__(self, source: Source) -> None:
        self.log = Log(format="pi", agent="pi")
        self.place = self.root = self.log.start()
        self.places: dict[str, LogPlace] = {}
        self.steps: dict[str, LogStep] = {}  # by call id
        self.numbers: dict[str, int] = {}  # each record's place in the file, by its id
        self.number_of: dict[LogEntry, int] = {}
        self.count = 0
        self.answers: dict[str, str] = {}  # the call that each result answers, by its record's id
        self.model = ""
        self.provider = ""
        self.sections: dict[str, str | None] = {}  # of the system prompt
        self.tools: Json = {}
        self.head: Json | None = None
        self.forked_at = 0.0  # a fork starts with its parent's entries, which keep their times

    def ends_before(self, record: Json) -> bool:
        return record.get("type") == "session" and self.log.session not in ("", record.get("id"))

    def take(self, record: Json, line: int) -> None:
        number = self.count
        self.count += 1
        name = word(record, "id")
        at = seconds(record.get("timestamp"))
        place = self.place
        if "parentId" in record:
            place = self.places.get(record["parentId"], place) if record["parentId"] else self.root
        entries = []
        match record.get("type"):
            case "session":
                self.log.session = name
                self.log.project = word(record, "cwd")
                self.forked_at = at if record.get("parentSession") or record.get("branchedFrom") else 0.0
            case "session_info":
                self.log.other_titles.append(self.log.title)
                self.log.title = word(record, "name")
            case "model_change":
                self.model = word(record, "modelId")
                self.provider = word(record, "provider")
            case "message":
                entries = self._message(message := record["message"], at, line)
                if message["role"] == "toolResult":
                    self.answers[name] = message["toolCallId"]
                    entries += self._aside(message, at, line, "")  # a tool does not say which model it called
                unsent = message.get("stopReason") in FAILED or message.get("excludeFromContext")
                if unsent and message.get("content") != []:
                    self.log.leave(place.branch, "side", [*place.branch.entries[: place.length], *entries])
                    entries = []
            case "custom_message":
                entries = [blocks.user(_content(record), at, line, injected=True)]
            case "branch_summary":
                summary = blocks.user([blocks.text(LEFT_BRANCH.format(record["summary"]))], at, line, injected=True)
                entries = [*self._summary_call(record, at, line), summary]
            case "compaction":
                place = self._compact(record, place, at, line)
            case "usage":
                entries = self._aside(record, at, line, word(record, "model"))
            case "context_edit":
                if call := self.answers.get(word(record, "targetId")):
                    self.log.prunings.append(Pruning(place.branch, at, [call]))
            case kind if "message" in record:
                raise ValueError(f"a message in a record of the unknown type {kind!r}")
            case kind if kind not in BOOKKEEPING:
                self.log.unknown[str(kind)] += 1
        self.number_of |= dict.fromkeys(entries, number)
        self.place = self.log.add(place, *entries) if entries else place
        self.places[name] = self.place
        self.numbers[name] = number

    def _message(self, message: Json, at: float, line: int) -> list[LogEntry]:
        match message["role"]:
            case "assistant":
                return self._reply(message, at, line)
            case "system":
                self._revise_head(message)
                return []
            case "toolResult":
                result = blocks.tool_result(message["toolCallId"], _content(message), message.get("isError"))
                if not (step := self.steps.get(message["toolCallId"])):
                    return [blocks.user([result], at, line)]
                # After a rewind to the call, a second answer belongs to the new branch alone.
                del self.steps[message["toolCallId"]]
                step.answer([result], at)
                return []
            case "bashExecution":
                said = blocks.text(f"Ran `{message['command']}`\n```\n{message.get('output') or ''}\n```")
                return [blocks.user([said], at, line, injected=True)]
            case role:
                return [blocks.user(_content(message), at, line, injected=role != "user")]

    def _revise_head(self, message: Json) -> None:
        """A system message adds to the prompt, or replaces or removes its sections and tools by name."""
        added = "\n".join(block["text"] for block in blocks.listed(message.get("content")))
        self.sections |= {added: added} | (message.get("sections") or {})
        for tool in message.get("toolsRemoved") or ():
            self.tools.pop(tool["name"], None)
        self.tools |= {tool["name"]: blocks.tool(tool) for tool in message.get("toolsAdded") or ()}
        self.head = {"system": "\n\n".join(filter(None, self.sections.values())), "tools": list(self.tools.values())}

    def _aside(self, holder: Json, at: float, line: int, model: str) -> list[LogEntry]:
        """The call that a record other than a reply has the usage of, if it has any."""
        usage = _usage(holder)
        if not usage.prompt:
            return []
        call = LogCall(
            id=made_id(at, holder["usage"]),
            model=model,
            provider=word(holder, "provider") or self.provider,
            usage=usage,
            fields=self.head,
            aside=True,
            copied=at < self.forked_at,
        )
        return [LogEntry(None, at, line, call)]

    def _summary_call(self, record: Json, at: float, line: int) -> list[LogEntry]:
        entries = self._aside(record, at, line, self.model)
        if not (entries or record.get("fromHook") or at < self.forked_at):
            self.log.unbilled += 1
        return entries

    def _reply(self, message: Json, at: float, line: int) -> list[LogEntry]:
        self.model = word(message, "model")
        self.provider = word(message, "provider")
        call = LogCall(
            id=word(message, "responseId")
            or made_id(at, message.get("timestamp"), message.get("usage"), message["content"]),
            model=self.model,
            provider=self.provider,
            usage=_usage(message),
            fields=self.head,
            failed=message.get("stopReason") in FAILED,
            copied=at < self.forked_at,
        )
        step = LogStep(call, at, line)
        self.steps |= dict.fromkeys(step.say(_content(message)), step)
        return [step.reply, step.results]

    def _compact(self, record: Json, place: LogPlace, at: float, line: int) -> LogPlace:
        summary = blocks.user([blocks.text(COMPACTED.format(record["summary"]))], at, line, injected=True)
        first: Any = self.numbers.get(
            word(record, "firstKeptEntryId") or "-", record.get("firstKeptEntryIndex", self.count)
        )
        kept = [entry for entry in place.branch.entries[: place.length] if self.number_of.get(entry, -1) >= first]
        if call := self._summary_call(record, at, line):
            place = self.log.add(place, *call)
        return self.log.leave(place.branch, "compaction", [summary, *kept])

    def finish(self) -> Log:
        return self.log


def _usage(holder: Json) -> Usage:
    figures = holder.get("usage") or {}
    usage = usages.cache_apart(figures, ("input", "cacheRead", "cacheWrite", "output"), tokens)
    if "cacheWrite1h" not in figures:
        return usage
    return structs.replace(usage, long_write=min(usage.cache_write, tokens(figures, "cacheWrite1h")))


def _content(holder: Json) -> list[Json]:
    return [_block(block) for block in blocks.listed(holder["content"])]


def _block(block: Json) -> Json:
    match block["type"]:
        case "text":
            return blocks.text(block["text"])
        case "thinking" if block.get("redacted"):
            return {"type": "redacted_thinking", "data": block["thinkingSignature"]}
        case "thinking":
            return blocks.thinking(block["thinking"], block.get("thinkingSignature"))
        case "toolCall":
            return blocks.tool_use(block["id"], block["name"], block.get("arguments") or {})
        case "image":
            return blocks.attachment(block["mimeType"], block["data"])
    return block
