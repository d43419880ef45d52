"""Codex: Responses items in order, with usage in events of its own."""

from sessions.agents.base.log import Log, LogCall, LogEntry, LogPlace, made_id, seconds, tokens, word
from sessions.agents.base.source import Source
from sessions.engine.conditions.meter import Usage
from sessions.protocols import usages
from sessions.protocols.jsonbytes import Json, canonical
from sessions.protocols.responses_items import ROLE_OF_KIND

KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
REPLAY_PAUSE = 1.0  # seconds; a replay keeps its times from before the header, or is stamped as fast as it is written


def claims(record: Json) -> bool:
    return record.get("type") in KINDS and isinstance(record.get("payload"), dict)


class CodexReader:
    def __init__(self, source: Source) -> None:
        self.log = Log(format="codex", agent="codex", protocol="responses")
        self.place = self.log.start()
        self.threads: dict[str, None] = {}  # its own, then those that it was forked from
        self.model = ""
        self.provider = ""
        self.tier = ""
        self.total: object = None
        self.replies: list[list[LogEntry]] = []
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
        if record.get("type") != "session_meta" or not self.replies:
            return False
        return word(record["payload"], "id") not in self.threads

    def take(self, record: Json, line: int) -> None:
        if record.get("type") not in KINDS:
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
                self.reply = []
                self.writing = False
            case "response_item", kind if kind != "ghost_snapshot":
                self._item(LogEntry(payload, at, line))
            case "compacted", _:
                self._compact(payload, at, line)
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

    def _count(self, info: Json, at: float, line: int) -> None:
        last = info["last_token_usage"]
        total = info["total_token_usage"]
        usage = Usage(
            prompt=tokens(last, "input_tokens"),
            cache_read=tokens(last, "cached_input_tokens"),
            output=tokens(last, "output_tokens"),
            tier=self.tier,
        )
        if total == self.total or not usage.prompt:  # the event repeats whenever the rate limits change
            return
        call = self._call(usage, total, last)
        self.total = total
        if not self.reply:
            self.early = LogEntry(None, at, line, call)
            self.place = self.log.add(self.place, self.early)
            return
        if self.early:  # if this reply took that usage, it was about a call that left nothing
            self.early.call = self.early.call or self.reply[0].call
            self.early = None
        for entry in self.reply:
            entry.call = call
        self.reply = []
        self.writing = False

    def _call(self, usage: Usage, total: Json, last: Json) -> LogCall:
        """A replay keeps the counts and the user's words, but not the times or who made the call."""
        counted = made_id(total, last)
        shared = f"{counted}/{self.asked}" if self.asked else counted
        self.replayed |= self.replaying
        return LogCall(
            id=f"{shared}/{self.log.thread}",
            model=self.model,
            provider=self.provider,
            usage=usage,
            copied=self.replaying or (self.forked and not self.replayed),  # with no replay in sight, any may be
            copy_ids=(shared, counted),
            former_ids=(made_id(list(self.threads)[-1:], total, last),),
        )

    def _compact(self, payload: Json, at: float, line: int) -> None:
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
        self.reply = []
        self.writing = False
        self.early = None
        self.turns = []

    def finish(self) -> Log:
        return self.log
