"""OpenAI Responses: passing a reply to the client while putting it together for the archive."""

from collections.abc import Collection

from sessions.protocols import sse, usages
from sessions.protocols.jsonbytes import Json, dumps
from sessions.protocols.relays import Relay, error_in
from sessions.protocols.wire import Expected, Reply

OPENINGS = ("response.created", "response.queued", "response.in_progress")
ENDINGS = ("response.completed", "response.incomplete", "response.done")
FAILURES = ("response.failed", "error")


class ResponsesRelay(Relay):
    """An overflow may come as an event after the opening ones, so those wait until the first item."""

    def __init__(self, expected: Expected, hidden: Collection[str]) -> None:
        super().__init__(expected, hidden)
        self.shown: list[Json] = []  # the items of finished rounds that the client has
        self.first: Json = {}  # the response whose opening the client has had; SDKs insist that its id stays
        self.sequence = 0
        self.begun = 0  # items that the client has seen begin. Ollama leaves some unfinished, so `shown` lacks them.

    def reset(self) -> None:
        self.response: Json = {}
        self.items: dict[int, Json] = {}
        self.places: dict[int, int | None] = {}  # by an item's number, its index for the client unless it is hidden
        self.numbers: dict[tuple[int | None, str], int] = {}  # by the index and the id that the provider gave

    def pass_on(self, event: sse.Event, data: Json) -> bytes:
        kind = data.get("type", "")
        self.response = dict(data.get("response") or self.response)
        if kind in OPENINGS and not self.places:
            return b"" if self.first else self.hold(event)
        if kind in FAILURES:
            self.failed = True
            if not self.places:
                self.refuses(dumps(self.response.get("error") or data))
        self.ended |= kind in ENDINGS
        if self.ended or self.failed:
            return self.hold(event)
        if (number := self._item_number(data)) is None:  # a keep-alive, or news of the account's limits
            return self.hold(event) if self.held and kind else self._numbered(event, data)
        opening = b"".join(self._numbered(each, each.json()) for each in self.held)
        self.held = []
        self.first = self.first or self.response
        place = self._place(number, data.get("item") or {})
        if kind == "response.output_item.done":
            self.items[number] = dict(data["item"])
        return opening if place is None else opening + self._numbered(event, data | {"output_index": place})

    def _item_number(self, data: Json) -> int | None:
        """Return the number, in this round, of the item that an event is about, or None if it is about none.

        llama.cpp gives items no index, Ollama gives two the same one, and some gateways change an item's id.
        """
        item = data.get("item") or {}
        index = data.get("output_index")
        by_id = [(index, name) for name in (data.get("item_id"), item.get("id"), item.get("call_id")) if name]
        by_index = [] if index is None else [(index, "")]
        if not by_id and not by_index:
            return None
        keys = by_id if data.get("type") == "response.output_item.added" else by_id + by_index
        number = next((self.numbers[key] for key in keys if key in self.numbers), len(self.places))
        self.numbers |= dict.fromkeys(by_id + by_index, number)
        return number

    def _place(self, number: int, item: Json) -> int | None:
        if number in self.places:
            return self.places[number]
        if self._is_hidden(item):
            self.altered = True
            self.places[number] = None
        else:
            self.places[number] = self.begun
            self.begun += 1
        return self.places[number]

    def _is_hidden(self, item: Json) -> bool:
        # Tools outside any namespace are in the one called `functions`.
        ours = item.get("type") == "function_call" and item.get("namespace") in (None, "", "functions")
        return ours and item["name"] in self.hidden

    def _numbered(self, event: sse.Event, data: Json) -> bytes:
        if "sequence_number" in data:
            number = self.sequence if self.altered else data["sequence_number"]
            self.sequence = number + 1
            data = data | {"sequence_number": number}
        return sse.encode(data) if self.altered and "type" in data else event.raw

    def read(self, body: Json) -> None:
        self.response = dict(body)
        self.failed = body.get("status") == "failed" or "output" not in body

    def close(self) -> Reply:
        # Only the `done` events carry whole reasoning, and Codex's backend leaves the last event's list empty.
        items = [self.items[number] for number in sorted(self.items)] or self.response.get("output") or []
        self.altered |= any(map(self._is_hidden, items))
        self.shown += [item for item in items if not self._is_hidden(item)]
        return Reply(
            messages=list(map(dumps, items)),
            usage=usages.openai(self.response | {"output": items}),
            id=self.response.get("id") or "",
            cut_short=self.response.get("status") == "incomplete",
        )

    def visible(self) -> list[bytes]:
        return list(map(dumps, self.shown))

    def last_body(self) -> Json:
        return self.response | {"output": self.shown} | ({"id": self.first["id"]} if "id" in self.first else {})

    def last_event(self, event: sse.Event) -> bytes:
        data = event.json()
        ends = data.get("type") not in OPENINGS and "response" in data
        return self._numbered(event, data | {"response": self.last_body()} if ends else data)

    def fail(self, body: bytes) -> bytes:
        error = error_in(body)
        failure = {"code": error.get("code") or "server_error", "message": error.get("message", "")}
        response = self.first | {"status": "failed", "output": self.shown, "error": failure}
        return sse.encode({"type": "response.failed", "sequence_number": self.sequence, "response": response})
