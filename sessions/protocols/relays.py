"""What the three relays share: rounds, held events, and passing on unchanged whatever needs no change."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress

from sessions.protocols import event_stream, sse
from sessions.protocols.bodies import MISSHAPEN, text
from sessions.protocols.jsonbytes import Json, dumps, loads
from sessions.protocols.refusals import refusal
from sessions.protocols.sse import Event
from sessions.protocols.wire import Expected, Refusal, Reply


class Relay(ABC):
    """Turns one or more upstream rounds into one reply for the client, without the calls to `hidden` tools.

    A single round with no such call reaches the client byte for byte.
    """

    def __init__(self, expected: Expected, hidden: Collection[str]) -> None:
        self.expected = expected
        self.hidden = hidden
        self.altered = False  # a call has been hidden, so the provider's bytes will no longer do
        self._open = False
        self._begin()

    def _begin(self) -> None:
        if self._open:
            return
        self._open = True
        self.held: list[Event] = []
        self.plain: bytes | None = None
        self.ended = self.failed = False
        self.refusal: Refusal | None = None
        self.reset()

    def feed(self, event: Event) -> bytes:
        """Returns what the client may have now. The events that end a reply are held for `finish`."""
        self._begin()
        try:
            if not self.refusal:
                return self.pass_on(event, event.json())
            return self.hold(event)
        except MISSHAPEN:
            self.failed = True
            return event.raw

    def hold(self, event: Event) -> bytes:
        self.held.append(event)
        return b""

    def refuses(self, error: bytes) -> bool:
        """Whether an error that opens a round is one that the gateway may remedy before the client hears of it."""
        found = refusal(400, error, self.expected.max_output)
        self.refusal = found if found and found.kind != "unknown" else None  # with no status, it may be an outage
        return self.refusal is not None

    def take(self, body: bytes) -> None:
        """Take in a round that was not streamed."""
        self._begin()
        self.plain = body
        self.ended = True
        try:
            self.read(loads(body))
        except MISSHAPEN:
            self.failed = True

    def read_whole(self, body: bytes, streamed: bool) -> Reply:
        """Returns the reply in a response body that has arrived in full."""
        if streamed:
            reader = self.reader()
            for event in (*reader.feed(body), *reader.rest()):
                self.feed(event)
        else:
            self.take(body)
        return self.end_round()

    def reader(self) -> event_stream.Reader | sse.Reader:
        return event_stream.Reader() if self.expected.binary else sse.Reader()

    def end_round(self) -> Reply:
        """Close the round that was fed or taken. Another may follow."""
        self._begin()
        self._open = False
        try:
            reply = self.close()
            reply.id = text(reply.id)
        except MISSHAPEN:
            reply = Reply()
            self.failed = True
        reply.complete = self.ended and not self.failed
        reply.refusal = self.refusal
        return reply

    def finish(self) -> bytes:
        """Returns the held events, or the whole plain body, with the last round's usage."""
        with suppress(*MISSHAPEN):
            if self.altered and self.plain is None:
                return b"".join(map(self.last_event, self.held))
            if self.altered and not self.failed:
                return dumps(self.last_body())
        return self.plain or b"".join(event.raw for event in self.held)

    @abstractmethod
    def visible(self) -> list[bytes]:
        """The reply as the client has seen it over all rounds, in the form in which it will send it back."""

    @abstractmethod
    def fail(self, body: bytes) -> bytes:
        """An error body as the last event of a stream that has begun."""

    @abstractmethod
    def reset(self) -> None:
        """Forget the last round's state."""

    @abstractmethod
    def pass_on(self, event: Event, data: Json) -> bytes: ...

    @abstractmethod
    def read(self, body: Json) -> None: ...

    @abstractmethod
    def close(self) -> Reply:
        """The round as the provider made it. Its visible part joins what the client has seen."""

    @abstractmethod
    def last_body(self) -> Json:
        """The plain body for all rounds."""

    @abstractmethod
    def last_event(self, event: Event) -> bytes:
        """A held event, made to agree with all rounds."""


def error_in(body: bytes) -> Json:
    """The `error` member of an error body. A proxy's page, or a bare string, becomes its message."""
    error = Event(body, body).json().get("error")
    if isinstance(error, dict):
        return error
    return {"type": "api_error", "message": error if isinstance(error, str) else body[:2000].decode(errors="replace")}
