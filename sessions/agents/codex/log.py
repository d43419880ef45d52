"""Codex: Responses items in order, with usage in events of its own."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from sessions.agents.base.compression import Unreadable
from sessions.agents.base.log import Log, LogCall, LogEntry, LogPlace, made_id, seconds, tokens, word
from sessions.agents.base.source import NO_BASE, NOT_AS_EXPECTED, Source
from sessions.engine.conditions.meter import Usage
from sessions.protocols import usages
from sessions.protocols.jsonbytes import Json, canonical, dumps
from sessions.protocols.responses_items import ROLE_OF_KIND

KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "token_usage_record")
# These hold neither usage nor anything that the model was sent.
BOOKKEEPING = (
    "world_state", "dynamic_tools_updated", "security_risk_score", "id_allocation", "inter_agent_communication_metadata"
)  # fmt: skip
FOLDERS = ("sessions", "archived_sessions")
REPLAY_PAUSE = 1.0  # seconds; a replay keeps its times from before the header, or is stamped as fast as it is written


def rollouts(near: Path, pattern: str) -> Iterator[Path]:
    """The matching files of the Codex home that this folder is in. Its logs lie in a folder for each day."""
    for folder in (near, *near.parents[:3]):
        if folder.name in FOLDERS:
            for name in FOLDERS:
                yield from (folder.parent / name).rglob(pattern)


def claims(record: Json) -> bool:
    return record.get("type") in KINDS and isinstance(record.get("payload"), dict)


class CodexReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.log = Log(format="codex", agent="codex", protocol="responses")
        self.place = self.log.start()
        self.threads: dict[str, None] = {}  # its own, then those that it was forked from
        self.model = ""
        self.provider = ""
        self.tier = ""
        self.total: object = None
        self.replied = False
        self.replies: list[list[LogEntry]] = []  # that were made in this file
        self.recorded: LogCall | None = None  # from a usage record, until the event that repeats its usage
        self.responses: set[str] = set()  # the ids in usage records
        self.reply: list[LogEntry] = []  # the newest, while a usage event may still be about it
        self.writing = False  # whether the next item by the model belongs to that reply
        self.early: LogEntry | None = None  # usage that came before any reply, as it did until late 2025
        self.turns: list[int] = []  # where each of the user's own messages stands
        self.asked = ""  # an id of the latest message in the user's name
        self.forked = False
        self.replaying = False  # a child's log may start with its parent's history, and with or without its header
        self.replayed = False  # whether that held any usage
        self.latest = 0.0

    def ends_before(self, record: Json) -> bool:
        # A fork starts with its ancestors' headers, and a resumed session repeats its own.
        if record.get("type") != "session_meta" or not self.replied:
            return False
        return word(record["payload"], "id") not in self.threads

    def take(self, record: Json, line: int) -> None:
        if record.get("type") == "session_meta" and not self.threads:
            self._take_base(record["payload"], line)
        self._take(record, line)

    def _take_base(self, header: Json, line: int) -> None:
        """Read the earlier files that a header names. After a rewind or a fork, Codex does not repeat them."""
        parts: dict[str, list[Json]] = {}  # by file, newest first
        threads = [word(header, "id")]
        while base := header.get("history_base"):
            name = "" + base["thread_id"]
            if name in parts or not (part := self._records_of(name, tokens(base, "end_ordinal_exclusive"))):
                self.source.report(line, NO_BASE, dumps(base))
                break
            parts[name] = part
            header = part[0]["payload"]
            threads.append(word(header, "id"))
        for part in reversed(parts.values()):
            for record in part:
                with suppress(*NOT_AS_EXPECTED):  # that file's own import reports it
                    self._take(record, line)
            self._hand_over(to_fork=threads.pop() != threads[-1])

    def _records_of(self, name: str, end: int) -> list[Json]:
        """Returns the records of the file with this id, from its header up to the ordinal `end`."""
        for other in self.source.others(f"rollout-*[-_]{glob.escape(Path(name).name)}.jsonl*"):
            records = (record for _, record in other.records())
            with suppress(Unreadable, *NOT_AS_EXPECTED):
                part = list(takewhile(lambda record: tokens(record, "ordinal") < end, records))
                if part and claims(part[0]):
                    return part
        return []

    def _hand_over(self, to_fork: bool) -> None:
        """Keep the history so far, and forget what was true only of the file that held it."""
        self.threads = {}
        self.replies = []
        self.log.unknown.clear()
        self.log.unbilled = 0
        if to_fork:
            self.log.title = ""
            for call in (entry.call for branch in self.log.branches for entry in branch.entries if entry.call):
                call.copied = True

    def _take(self, record: Json, line: int) -> None:
        if (kind := word(record, "type")) not in KINDS:
            if kind not in BOOKKEEPING:
                self.log.unknown[kind] += 1
            return
        payload = record["payload"]
        at = seconds(record.get("timestamp"))
        self.replaying = self.replaying and at <= self.latest + REPLAY_PAUSE
        self.latest = max(self.latest, at)
        match record["type"], payload.get("type"):
            case "session_meta", _:
                self._header(payload)
            case "turn_context", _:
                self.model = word(payload, "model") or self.model
                self._end_reply()
            case "response_item", kind if kind != "ghost_snapshot":
                self._item(LogEntry(payload, at, line))
            case "compacted", _:
                self._compact(payload, at, line)
            case "token_usage_record", _:
                self._record(payload, at, line)
            case "event_msg", "token_count" if payload.get("info"):
                self._count(payload["info"], at, line)
            case "event_msg", "user_message":
                self.turns.append(max(self.place.length - 1, 0))
            case "event_msg", "thread_rolled_back" if undone := min(tokens(payload, "num_turns"), len(self.turns)):
                self.place = LogPlace(self.place.branch, self.turns[-undone])
                del self.turns[-undone:]
            case "event_msg", "thread_settings_applied":
                self.tier = usages.tier((payload.get("thread_settings") or {}).get("service_tier"))
            case "event_msg", "thread_name_updated":
                self.log.title = word(payload, "thread_name")

    def _header(self, payload: Json) -> None:
        log = self.log
        thread = word(payload, "id")
        if not self.threads:
            started_by = payload.get("source")
            for key in ("subagent", "thread_spawn"):
                started_by = started_by.get(key) if isinstance(started_by, dict) else None
            log.parent_thread = word(payload, "parent_thread_id") or word(started_by or {}, "parent_thread_id")
            log.session = word(payload, "session_id") or log.parent_thread or thread
            log.thread = thread
            log.project = word(payload, "cwd")
            self.provider = word(payload, "model_provider")
            if instructions := word(payload.get("base_instructions") or {}, "text"):
                log.fields = {"instructions": instructions}
        first = not self.threads
        self.threads[thread] = None
        if first and payload.get("history_base"):  # such a file repeats nothing
            self.forked = self.replaying = False
            return
        self.forked |= bool(payload.get("forked_from_id")) or len(self.threads) > 1
        if first or (len(self.threads) > 1 and self.total is None):
            self.replaying = self.forked or bool(log.parent_thread)

    def _item(self, entry: LogEntry) -> None:
        assert entry.message is not None
        kind = word(entry.message, "type")
        role = entry.message.get("role")
        if role == "assistant" or not (role or kind.endswith("_output") or kind in ROLE_OF_KIND):
            if not self.writing:
                self.reply = []
                self.writing = True
                self.replied = True
                if not self.replaying:
                    self.replies.append(self.reply)
                if self.early:
                    entry.call = self.early.call
                    self.early.call = None
            else:
                entry.call = self.reply[0].call
            self.reply.append(entry)
        else:
            self.writing = False
        if role == "user":
            self.asked = made_id(entry.message.get("content"))
        self.place = self.log.add(self.place, entry)

    def _end_reply(self) -> None:
        self.reply = []
        self.writing = False

    def _usage(self, figures: Json) -> Usage:
        usage = Usage(
            prompt=tokens(figures, "input_tokens"),
            cache_read=tokens(figures, "cached_input_tokens"),
            cache_write=tokens(figures, "cache_write_input_tokens"),
            output=tokens(figures, "output_tokens"),
            tier=self.tier,
        )
        return usages.with_searches(usage, usages.searches_among(each.message for each in self.reply if each.message))

    def _record(self, payload: Json, at: float, line: int) -> None:
        """Take a usage record, which newer versions write as each call ends, a compaction's included."""
        usage = self._usage(payload["usage"])
        if not usage.prompt:
            return
        response = word(payload, "response_id")
        self.responses.add(response)
        self.recorded = call = LogCall(
            id=made_id(response, payload["usage"]),
            model=word(payload, "model") or self.model,
            provider=self.provider,
            usage=usage,
            aside=not self.reply,
            copied=word(payload, "thread_id") not in ("", self.log.thread),
        )
        if not self.reply:
            self.place = self.log.add(self.place, LogEntry(None, at, line, call))
        for entry in self.reply:
            entry.call = call
        self._end_reply()

    def _count(self, info: Json, at: float, line: int) -> None:
        last = info["last_token_usage"]
        total = info["total_token_usage"]
        usage = self._usage(last)
        if total == self.total or not usage.prompt:  # the event repeats whenever the rate limits change
            return
        self.total = total
        recorded = self.recorded
        self.recorded = None
        if recorded and (recorded.usage.prompt, recorded.usage.output) == (usage.prompt, usage.output):
            self._name(recorded, total, last)
            return
        call = LogCall(id="", model=self.model, provider=self.provider, usage=usage)
        self._name(call, total, last)
        if not self.reply:
            self.early = LogEntry(None, at, line, call)
            self.place = self.log.add(self.place, self.early)
            return
        if self.early:  # if this reply took that usage, it was about a call that left nothing
            self.early.call = self.early.call or self.reply[0].call
            self.early = None
        for entry in self.reply:
            entry.call = call
        self._end_reply()

    def _name(self, call: LogCall, total: Json, last: Json) -> None:
        """Give a call ids that its copies share. A fork's replay keeps only the counts and the user's words."""
        counted = made_id(total, last)
        shared = f"{counted}/{self.asked}" if self.asked else counted
        self.replayed |= self.replaying
        call.former_ids = (made_id(list(self.threads)[-1:], total, last), *filter(None, [call.id]))
        call.id = f"{shared}/{self.log.thread}"
        call.copy_ids = (shared, counted)
        call.copied |= self.replaying or (self.forked and not self.replayed)  # with no replay in sight, any may be

    def _compact(self, payload: Json, at: float, line: int) -> None:
        # A summary in words was a reply like any other.
        if not (self.replaying or payload.get("message") or payload.get("compaction_response_id") in self.responses):
            self.log.unbilled += 1
        before = self.place.branch.entries[: self.place.length]
        if (items := payload.get("replacement_history")) is None:
            summary = {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_text", "text": payload["message"]}],
            }
            entries = [*(before[turn] for turn in self.turns), LogEntry(summary, at, line, injected=True)]
        else:
            known: dict[str, list[LogEntry]] = {}
            for entry in before:
                if entry.message and entry.message.get("role"):
                    known.setdefault(canonical(entry.message), []).append(entry)
            kept = (item for item in items if item.get("type") != "ghost_snapshot")
            entries = [
                same.pop(0) if (same := known.get(canonical(item))) else LogEntry(item, at, line) for item in kept
            ]
        self.place = self.log.leave(self.place.branch, "compaction", entries)
        self._end_reply()
        self.early = None
        self.turns = []

    def finish(self) -> Log:
        self.log.unbilled += sum(not reply[0].call for reply in self.replies if reply is not self.reply)
        return self.log
