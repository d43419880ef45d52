"""Anthropic Messages: passing a reply to the client while putting it together for the archive."""

from collections import defaultdict
from collections.abc import Callable, Collection

from sessions.protocols import event_stream, sse, usages
from sessions.protocols.jsonbytes import Json, Malformed, dumps, loads
from sessions.protocols.relays import Relay, error_in
from sessions.protocols.wire import Expected, Reply

PROMPT = usages.ANTHROPIC[:3]
PROVIDERS_CALLS = ("server_tool_use", "mcp_tool_use")
CUT_SHORT = ("max_tokens", "refusal", "model_context_window_exceeded")


class MessagesRelay(Relay):
    def __init__(self, expected: Expected, hidden: Collection[str]) -> None:
        super().__init__(expected, hidden)
        self.encode: Callable[[Json], bytes] = event_stream.encode if expected.binary else sse.encode
        self.shown: list[Json] = []  # the blocks of finished rounds that the client has
        self.opening: Json | None = None  # the message with which the client's stream began

    def reset(self) -> None:
        self.message: Json = {}
        self.blocks: dict[int, Json] = {}
        self.deltas = defaultdict[tuple[int, str], list[str]](list)
        self.places: dict[int, int] = {}  # a visible block's index upstream, and for the client

    def pass_on(self, event: sse.Event, data: Json) -> bytes:
        match data.get("type"):
            case "message_start":
                self.message = dict(data["message"])
                if self.opening is not None:
                    return b""
                self.opening = data["message"]
                return event.raw
            case "content_block_start" | "content_block_delta" | "content_block_stop":
                self._collect(data)
                if (place := self.places.get(data["index"])) is None:
                    return b""
                return event.raw if place == data["index"] else self.encode(data | {"index": place})
            case "message_delta":
                reported = {key: value for key, value in (data.get("usage") or {}).items() if value is not None}
                self.message |= data["delta"] | {"usage": (self.message.get("usage") or {}) | reported}
            case "message_stop":
                self.ended = True
            case "error":
                self.failed = True
                if not self.held and (self.blocks or not self.refuses(event.data)):
                    return event.raw
            case _ if not self.ended:
                return event.raw
        return self.hold(event)

    def _collect(self, data: Json) -> None:
        index = data["index"]
        if block := data.get("content_block"):
            self.blocks[index] = dict(block)
            if self._is_hidden(block):
                self.altered = True
            else:
                self.places[index] = len(self.shown) + len(self.places) if self.altered else index
        block = self.blocks[index]
        for key, value in (data.get("delta") or {}).items():
            if key == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif key != "type" and isinstance(value, str):
                self.deltas[index, key].append(value)

    def _is_hidden(self, block: Json) -> bool:
        return block["type"] == "tool_use" and block["name"] in self.hidden

    def read(self, body: Json) -> None:
        self.blocks = dict(enumerate(body["content"]))
        self.message = body
        self.altered |= any(map(self._is_hidden, self.blocks.values()))

    def close(self) -> Reply:
        for (index, key), pieces in self.deltas.items():
            block = self.blocks[index]
            text = "".join(pieces)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + text
            elif text:
                block["input"] = _arguments(text)
        content = list(self.blocks.values())
        reply = Reply(
            messages=_messages(content),
            usage=usages.anthropic(self.message.get("usage")),
            id=self.message.get("id") or "",
            cut_short=self.message.get("stop_reason") in CUT_SHORT,
            providers_calls=frozenset(block["id"] for block in content if block["type"] in PROVIDERS_CALLS),
        )
        self.shown += [block for block in content if not self._is_hidden(block)]
        return reply

    def visible(self) -> list[bytes]:
        return _messages(self.shown)

    def last_body(self) -> Json:
        return self.message | {"content": self.shown, "stop_reason": self._reason()}

    def last_event(self, event: sse.Event) -> bytes:
        if (data := event.json()).get("type") != "message_delta":
            return event.raw
        delta = data["delta"] | {"stop_reason": self._reason()}
        return self.encode(data | {"delta": delta, "usage": self._usage()})

    def _usage(self) -> Json:
        """Claude Code takes a zero here for "as at the start", and would compact on the sum of two rounds' counts.

        So a count that has fallen to zero borrows one token from the largest.
        """
        usage = dict(self.message["usage"])
        first = (self.opening or {}).get("usage") or {}
        largest = max(PROMPT, key=lambda name: usage.get(name) or 0)
        for name in PROMPT:
            if first.get(name) and not usage.get(name) and usage.get(largest):
                usage |= {name: 1, largest: usage[largest] - 1}
        return usage

    def _reason(self) -> str | None:
        reason: str | None = self.message.get("stop_reason")
        no_calls = not any(block["type"] == "tool_use" for block in self.shown)
        return "end_turn" if reason == "tool_use" and no_calls else reason

    def fail(self, body: bytes) -> bytes:
        return self.encode({"type": "error", "error": error_in(body)})


def _messages(content: list[Json]) -> list[bytes]:
    # A request may not hold an empty text block, though a reply can.
    content = [block for block in content if block["type"] != "text" or block["text"].strip()]
    return [dumps({"role": "assistant", "content": content})] if content else []


def _arguments(text: str) -> object:
    try:
        return loads(text.encode(errors="backslashreplace"))
    except Malformed:  # the output limit cut the call short
        return {"unfinished_json": text}
