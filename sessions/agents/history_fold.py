"""The archive files of the history-fold plugin: flattened text, with no usage, times or call ids."""

from sessions.agents.base import blocks
from sessions.agents.base.blocks import LogStep
from sessions.agents.base.log import Log, LogEntry, word
from sessions.agents.base.source import Source
from sessions.protocols.jsonbytes import Json


def claims(record: Json) -> bool:
    return "seq" in record and "type" in record and "text" in record


class HistoryFoldReader:
    def __init__(self, source: Source) -> None:
        session = source.name.partition(".jsonl")[0]  # the plugin names each file after its session
        self.log = Log(format="history-fold", agent="dsh", session=session, thread=f"{session}/history-fold")
        self.entries = self.log.start().branch.entries
        self.seen: set[tuple[object, str]] = set()
        self.step: LogStep | None = None

    def ends_before(self, record: Json) -> bool:
        return False

    def take(self, record: Json, line: int) -> None:
        kind = word(record, "type")
        said = blocks.text(record["text"])
        if (record["seq"], said["text"]) in self.seen:  # a fold that failed after archiving is archived again
            return
        self.seen.add((record["seq"], said["text"]))
        if kind == "assistant/message" or (kind == "tool/result" and not self.step):
            self.step = LogStep(None, 0, line)
            self.entries += self.step.reply, self.step.results
        if self.step and kind == "assistant/message":
            self.step.say([said] if said["text"] else [])
        elif self.step and kind == "tool/result":
            # Without a call to answer, a result would pass for the user's words.
            call = f"seq-{record['seq']}"
            self.step.say([blocks.tool_use(call, "tool", {})])
            self.step.answer([blocks.tool_result(call, [said])], 0)
        elif kind in ("system/message", "developer/message"):
            self.entries.append(LogEntry({"role": "system", "content": [said]}, 0, line))
        else:
            self.step = None
            self.entries.append(blocks.user([said], 0, line, injected=record.get("src") not in ("user", "", None)))

    def finish(self) -> Log:
        return self.log
