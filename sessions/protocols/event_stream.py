"""Amazon's binary event stream, in which Bedrock's InvokeModel sends one Messages event to a frame."""

import struct
from base64 import b64decode, b64encode
from zlib import crc32

from botocore.eventstream import EventStreamBuffer, EventStreamMessage, ParserError

from sessions.protocols.bodies import MISSHAPEN
from sessions.protocols.jsonbytes import Json, dumps, loads
from sessions.protocols.sse import Event

OVERHEAD = 16  # bytes of a frame: two lengths and two checksums
STRING = 7  # the type of a header's value
CHUNK = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
FAILURE = {
    ":exception-type": "internalServerException",
    ":content-type": "application/json",
    ":message-type": "exception",
}


class Reader:
    """Splits frames as `sse.Reader` splits events. From the first damaged frame on, bytes are passed on unread."""

    def __init__(self) -> None:
        self.frames: EventStreamBuffer | None = EventStreamBuffer()
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        self.pending += chunk
        if self.frames is None:
            return self.rest()
        self.frames.add_data(chunk)
        events = []
        try:
            for frame in self.frames:
                data = _data(frame)
                events.append(Event(self._take(frame.prelude.total_length), data))
        except (ParserError, struct.error, *MISSHAPEN):
            self.frames = None
            events += self.rest()
        return events

    def rest(self) -> list[Event]:
        return [Event(self._take(len(self.pending)), b"")] if self.pending else []

    def _take(self, length: int) -> bytes:
        taken = bytes(self.pending[:length])
        del self.pending[:length]
        return taken


def _data(frame: EventStreamMessage) -> bytes:
    """The Messages event that a frame holds or stands for."""
    if frame.headers.get(":message-type") != "event":
        return dumps({"type": "error", "error": {"message": frame.payload.decode(errors="replace")}})
    return b64decode(loads(frame.payload)["bytes"]) if frame.headers.get(":event-type") == "chunk" else b""


def encode(data: Json) -> bytes:
    if data["type"] == "error":
        return _frame(FAILURE, {"message": data["error"].get("message")})
    return _frame(CHUNK, {"bytes": b64encode(dumps(data)).decode()})


def _frame(headers: dict[str, str], payload: Json) -> bytes:
    """botocore only decodes."""
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), STRING, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = dumps(payload)
    prelude = struct.pack(">II", OVERHEAD + len(head) + len(body), len(head))
    return _checked(_checked(prelude) + head + body)


def _checked(data: bytes) -> bytes:
    return data + struct.pack(">I", crc32(data))
