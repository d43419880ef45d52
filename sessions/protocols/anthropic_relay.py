"""Anthropic Messages: passing a reply to the client while putting it together for the archive."""

from collections import defaultdict
from collections.abc import Collection

from sessions.engine.meter import Usage
from sessions.protocols import sse
from sessions.protocols.jsonbytes import Json, Malformed, dumps, loads
from sessions.protocols.wire import Reply

CUT_SHORT = ("max_tokens", "refusal", "model_context_window_exceeded")


class MessagesRelay:
    def __init__(self, hidden: Collection[str]) -> None:
        self.hidden = hidden
        self.shown: list[Json] = []  # the blocks of finished rounds that the client has
        self.rounds = 0
        self.altered = False
        self.plain: bytes | None = None
        self.held: list[sse.Event] = []
        self.message: Json = {}
        self._reset()

    def _reset(self) -> None:
        self.blocks: dict[int, Json] = {}
        self.deltas = defaultdict[tuple[int, str], list[str]](list)
        self.places: dict[int, int] = {}  # a visible block's index upstream, and for the client
        self.complete = False

    def feed(self, event: sse.Event) -> bytes:
        data = event.json()
        match data.get("type"):
            case "message_start":
                self.message, self.held = data["message"], []
                return b"" if self.rounds else event.raw
            case "content_block_start" | "content_block_delta" | "content_block_stop":
                self._collect(data)
                if (place := self.places.get(data["index"])) is None:
                    return b""
                return event.raw if place == data["index"] else sse.encode(data | {"index": place})
            case "message_delta":
                reported = {key: value for key, value in (data.get("usage") or {}).items() if value is not None}
                self.message |= data["delta"] | {"usage": (self.message.get("usage") or {}) | reported}
            case "message_stop":
                self.complete = True
            case _:
                return event.raw
        self.held.append(event)
        return b""

    def _collect(self, data: Json) -> None:
        index = data["index"]
        if block := data.get("content_block"):
            self.blocks[index] = dict(block)
            if not self._is_hidden(block):
                self.places[index] = len(self.shown) + len(self.places) if self.altered or self.rounds else index
            self.altered |= self._is_hidden(block)
        for key, value in data.get("delta", {}).items():
            if key == "citation":
                self.blocks[index]["citations"] = [*(self.blocks[index].get("citations") or ()), value]
            elif key != "type" and isinstance(value, str):
                self.deltas[index, key].append(value)

    def _is_hidden(self, block: Json) -> bool:
        return block["type"] == "tool_use" and block["name"] in self.hidden

    def take(self, body: bytes) -> None:
        self.plain, self.message = body, loads(body)
        self.blocks, self.complete = dict(enumerate(self.message["content"])), True
        self.altered |= any(map(self._is_hidden, self.blocks.values()))

    def end_round(self) -> Reply:
        for (index, key), pieces in self.deltas.items():
            block, text = self.blocks[index], "".join(pieces)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + text
            elif text:
                block["input"] = _arguments(text)
        content, usage = list(self.blocks.values()), self.message.get("usage") or {}
        read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
        reply = Reply(
            messages=_messages(content),
            usage=Usage(
                (usage.get("input_tokens") or 0) + read + written, read, written, usage.get("output_tokens") or 0
            ),
            id=self.message.get("id") or "",
            complete=self.complete,
            cut_short=self.message.get("stop_reason") in CUT_SHORT,
        )
        self.shown += [block for block in content if not self._is_hidden(block)]
        self.rounds += 1
        self._reset()
        return reply

    def visible(self) -> list[bytes]:
        return _messages(self.shown)

    def finish(self) -> bytes:
        if not self.altered and self.rounds <= 1:
            return self.plain or b"".join(event.raw for event in self.held)
        reason = self.message.get("stop_reason")
        if reason == "tool_use" and not any(block["type"] == "tool_use" for block in self.shown):
            reason = "end_turn"
        if self.plain:
            return dumps(self.message | {"content": self.shown, "stop_reason": reason})
        events = [event.json() for event in self.held]
        for data in events:
            if data["type"] == "message_delta":
                data |= {"delta": data["delta"] | {"stop_reason": reason}, "usage": self.message["usage"]}
        return b"".join(map(sse.encode, events))

    def fail(self, body: bytes) -> bytes:
        return b"event: error\ndata: %s\n\n" % b" ".join(body.splitlines())


def _messages(content: list[Json]) -> list[bytes]:
    # A request may not hold an empty text block, though a reply can.
    content = [block for block in content if block["type"] != "text" or block["text"].strip()]
    return [dumps({"role": "assistant", "content": content})] if content else []


def _arguments(text: str) -> object:
    try:
        return loads(text.encode(errors="backslashreplace"))
    except Malformed:  # the output limit cut the call short
        return {"unfinished_json": text}
