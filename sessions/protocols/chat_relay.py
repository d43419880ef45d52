"""Chat Completions: passing a reply to the client while putting it together for the archive."""

from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct, field

from sessions.protocols import sse, usages
from sessions.protocols.bodies import without
from sessions.protocols.jsonbytes import Json, dumps
from sessions.protocols.relays import Relay, error_in
from sessions.protocols.wire import Expected, Reply

THOUGHTS = ("reasoning_content", "reasoning", "reasoning_text")  # DeepSeek and llama.cpp; vLLM and Ollama; Copilot
SEALED_THOUGHTS = ("reasoning_details", "reasoning_opaque", "thinking_blocks")  # OpenRouter; Copilot; LiteLLM
TEXTS = ("content", "refusal", *THOUGHTS)
CUT_SHORT = ("length", "content_filter", "insufficient_system_resource")
BETWEEN_ROUNDS = "\n\n"


class GrowingCall(Struct):
    fields: Json = field(default_factory=lambda: {"id": "", "type": "function"})
    kind: str = "function"
    name: str = ""
    pieces: list[str] = []
    place: int | None = None  # its index for the client, once it is known to be the client's

    def add(self, piece: Json) -> None:
        self.kind = "custom" if piece.get("custom") else self.kind
        tool = piece.get(self.kind) or {}
        self.fields |= {key: member for key, member in without(piece, "index", self.kind).items() if member}
        self.name = self.name or tool.get("name") or ""
        given = tool.get("arguments") or tool.get("input") or ""
        self.pieces.append(given if isinstance(given, str) else dumps(given).decode())

    def whole(self) -> Json:
        key = "input" if self.kind == "custom" else "arguments"
        return self.fields | {self.kind: {"name": self.name, key: "".join(self.pieces)}}


class ChatRelay(Relay):
    """The client gets one message, so the texts of all rounds are joined."""

    def __init__(self, expected: Expected, hidden: Collection[str]) -> None:
        super().__init__(expected, hidden)
        self.wants_usage = expected.usage_chunk
        self.shown: Json = {}  # the message that finished rounds have made for the client
        self.id = ""

    def reset(self) -> None:
        self.body: Json = {}
        self.reason: str | None = None
        self.texts = defaultdict[str, list[str]](list)
        self.others: Json = {}
        self.calls: list[GrowingCall] = []
        self.latest: dict[int | None, GrowingCall] = {}  # by the provider's index

    def pass_on(self, event: sse.Event, data: Json) -> bytes:
        if data.get("error") or event.raw.startswith(b"error:"):  # the second is older llama.cpp's
            self.failed = True
            return self.hold(event) if self.held or (not self.body and self.refuses(event.raw)) else event.raw
        if event.data == b"[DONE]":
            self.ended = True
            return self.hold(event)
        self.body |= {key: data[key] for key in ("id", "usage", "service_tier") if data.get(key)}
        self.id = self.id or data.get("id") or ""
        if data.get("usage") and not data.get("choices"):
            return self.hold(event) if self.wants_usage else b""
        if not (choices := data.get("choices")) or len(choices) > 1 or choices[0].get("index"):
            return self.hold(event) if self.held else event.raw
        choice = choices[0]
        delta = self._collect(choice.get("delta") or {})
        if reason := choice.get("finish_reason"):
            self.reason = reason
            self.ended = True
            self.failed = self.failed or reason == "error"
        if self.ended:
            self.hold(event)
        if not self.altered:
            return b"" if self.ended else event.raw
        chunk = without(data, "usage") | {"choices": [choice | {"delta": delta, "finish_reason": None}]}
        return self._encode(chunk) if delta else b""

    def _collect(self, delta: Json) -> Json:
        """Take in a delta, or a whole message. Returns it as the client should have it."""
        shown = without(delta, "tool_calls", *(["role"] if self.shown else []))
        for key, member in without(delta, "tool_calls").items():
            if key in TEXTS and isinstance(member, str):
                if member and self.shown.get(key) and not any(self.texts[key]):
                    shown[key] = BETWEEN_ROUNDS + member
                self.texts[key].append(member)
            elif key == "reasoning_details" and isinstance(member, list):
                _add_details(self.others.setdefault(key, []), member)
            elif isinstance(member, list):
                self.others.setdefault(key, []).extend(member)
            elif member is not None:
                self.others[key] = member
        pieces = [own for piece in delta.get("tool_calls") or () if (own := self._collect_call(piece))]
        return shown | {"tool_calls": pieces} if pieces else shown

    def _collect_call(self, piece: Json) -> Json | None:
        # Some servers give every call the same index, or none, and tell them apart by id.
        call = self.latest.get(piece.get("index"))
        if call is None or (piece.get("id") and call.fields["id"] not in ("", piece["id"]) and _name(piece)):
            call = self.latest[piece.get("index")] = GrowingCall()
            self.calls.append(call)
        call.add(piece)
        if call.name in self.hidden:
            self.altered = True
            return None
        if call.place is None and call.name:
            call.place = sum(other.place is not None for other in self.calls)
            piece = call.whole()
        return None if call.place is None else piece | {"index": call.place}

    def read(self, body: Json) -> None:
        choice = body["choices"][0]
        self.body = body
        self.reason = choice.get("finish_reason")
        calls = [call | {"index": n} for n, call in enumerate(choice["message"].get("tool_calls") or ())]
        self._collect(choice["message"] | {"tool_calls": calls})

    def close(self) -> Reply:
        texts = {key: "".join(pieces) for key, pieces in self.texts.items()}
        for key, text in texts.items():
            self.shown[key] = BETWEEN_ROUNDS.join(filter(None, (self.shown.get(key), text)))
        if self.body:
            self.shown = {"role": "assistant", "content": None} | self.others | self.shown
        if own := [call.whole() for call in self.calls if call.name not in self.hidden]:
            self.shown["tool_calls"] = own
        return Reply(
            messages=_messages(self.others | texts | {"tool_calls": [call.whole() for call in self.calls]}),
            usage=usages.openai(self.body),
            id=self.body.get("id") or "",
            cut_short=self.reason in CUT_SHORT,
        )

    def visible(self) -> list[bytes]:
        return _messages(self.shown)

    def last_body(self) -> Json:
        choice = self.body["choices"][0] | {"message": self.shown, "finish_reason": self._reason()}
        return self.body | {"choices": [choice]}

    def last_event(self, event: sse.Event) -> bytes:
        if "choices" not in (data := event.json()):
            return event.raw
        ends = [(choice, choice.get("finish_reason") and self._reason()) for choice in data["choices"] or ()]
        return self._encode(data | {"choices": [c | {"delta": {}, "finish_reason": reason} for c, reason in ends]})

    def _reason(self) -> str | None:
        return "stop" if self.reason == "tool_calls" and "tool_calls" not in self.shown else self.reason

    def _encode(self, chunk: Json) -> bytes:
        return sse.encode(chunk | {"id": self.id}, named=False)

    def fail(self, body: bytes) -> bytes:
        return sse.encode({"error": error_in(body)}, named=False)


def _add_details(details: list[Json], fragments: list[Json]) -> None:
    """A stream gives each block of reasoning in fragments, and its signature holds only for the whole."""
    for fragment in fragments:
        key = next((key for key in ("text", "summary") if fragment.get("type") == f"reasoning.{key}"), None)
        last = details[-1] if details else {}
        same_block = all(last.get(name) == fragment.get(name) for name in ("type", "index"))
        if key and same_block and not last.get("signature"):
            whole = (last.get(key) or "") + (fragment.get(key) or "")
            last |= {name: member for name, member in fragment.items() if member} | {key: whole}
        else:
            details.append(dict(fragment))


def _name(piece: Json) -> str | None:
    name: str | None = (piece.get("function") or piece.get("custom") or {}).get("name")
    return name


def _messages(message: Json) -> list[bytes]:
    """Only fields that a request may carry. DeepSeek wants its `reasoning_content` back even when it is empty."""
    fields = (*TEXTS, *SEALED_THOUGHTS, "extra_content", "tool_calls")
    kept = {key: message[key] for key in fields if message.get(key) or (key in message and key == THOUGHTS[0])}
    return [dumps({"role": "assistant", "content": ""} | kept)] if any(kept.values()) else []
