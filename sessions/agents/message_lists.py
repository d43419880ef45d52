"""Plain message lists in any wire protocol, request bodies, and the trajectories of SWE-agent and mini-swe-agent."""

from sessions.agents.base.log import Log, LogCall, LogEntry, seconds, tokens, word
from sessions.agents.base.source import Source
from sessions.protocols import usages
from sessions.protocols.bodies import ROLES
from sessions.protocols.jsonbytes import Json

LISTS = ("messages", "history", "input")
ONLY_ANTHROPIC = {"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"}
ONLY_RESPONSES = {"function_call", "function_call_output", "custom_tool_call", "reasoning", "input_text", "output_text"}
# Copies of the message, or facts about it, that the model was never sent.
BOOKKEEPING = {
    "extra",
    "agent",
    "thought",
    "action",
    "message_type",
    "is_demo",
    "tool_call_ids",
    "provider_specific_fields",
}
BOOKKEEPING |= {"usage", "model", "timestamp", "stop_reason", "stop_sequence"}


def claims(record: Json) -> bool:
    return any(isinstance(each, dict) and "role" in each for each in _list_in(record) or [record])


def _list_in(record: Json) -> list[Json] | None:
    if "role" in record or "call_id" in record:
        return None
    return next((record[name] for name in LISTS if isinstance(record.get(name), list)), None)


class MessageListReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.log = Log(format="messages", agent="")
        self.entries = self.log.start().branch.entries
        self.body: Json | None = None
        self.kinds: set[object] = set()
        self.reply: LogCall | None = None  # a Responses reply is several items

    def ends_before(self, record: Json) -> bool:
        return self.body is not None or (bool(self.entries) and _list_in(record) is not None)

    def take(self, record: Json, line: int) -> None:
        if (messages := _list_in(record)) is None:
            self._message(record, line)
            return
        self.body = record
        if "trajectory_format" in record or "trajectory" in record:
            self.log.format = self.log.agent = "mini-swe-agent" if "trajectory_format" in record else "swe-agent"
            self.log.title = word(record, "instance_id")
        self.source.each(messages, line, lambda message: self._message(message, line))

    def _message(self, record: Json, line: int) -> None:
        role = record.get("role")
        kind = word(record, "type")
        extra = record.get("extra") or {}
        if role == "exit":
            return
        if role is not None and role not in (known := ("user", *ROLES)):
            raise ValueError(f"the role is {role!r}, not one of {', '.join(known)}")
        message = {key: value for key, value in record.items() if key not in BOOKKEEPING}
        if calls := record.get("tool_call_ids"):
            message["tool_call_id"] = calls[0]
        entry = LogEntry(message, seconds(extra.get("timestamp") or record.get("timestamp")), line)
        item = kind == "reasoning" or kind.endswith("_call") or (role == "assistant" and kind == "message")
        if (role == "assistant" or item) and not record.get("is_demo"):
            continues = item and not record.get("usage")
            entry.call = (continues and self.reply) or self._call(extra.get("response") or record)
        self.reply = entry.call if item else None
        # In a trajectory without tool calls, what the commands printed comes in the user's name.
        observed = bool(self.log.agent) and any(earlier.call for earlier in self.entries)
        entry.injected = role == "user" and (observed or bool(record.get("is_demo")))
        if isinstance(content := message.get("content"), list):
            self.kinds.update(block["type"] for block in content if isinstance(block, dict))
        self.kinds.add("tool" if role == "tool" or message.get("tool_calls") else kind)
        self.entries.append(entry)

    def _call(self, response: Json) -> LogCall:
        figures = response.get("usage") or {}
        as_openai = "prompt_tokens" in figures or "input_tokens_details" in figures
        usage = usages.openai(response, tokens) if as_openai else usages.anthropic(figures, tokens)
        model = word(response, "model") or word(self.body or {}, "model")
        return LogCall(id=word(response, "id") if usage.prompt else "", model=model, usage=usage)

    def finish(self) -> Log:
        body = self.body or {}
        if self.kinds & ONLY_RESPONSES or "input" in body:
            self.log.protocol = "responses"
        elif "tool" in self.kinds or not (self.kinds & ONLY_ANTHROPIC or "system" in body):
            self.log.protocol = "chat"
        self.log.fields = {name: body[name] for name in ("system", "instructions", "tools") if body.get(name)}
        return self.log
