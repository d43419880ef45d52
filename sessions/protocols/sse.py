"""Server-sent events, split from a byte stream with their original bytes kept."""

import re

from msgspec import Struct

from sessions.protocols.jsonbytes import Json, Malformed, dumps, loads

BLANK_LINE = re.compile(rb"\r?\n\r?\n")


class Event(Struct, gc=False):
    raw: bytes  # with its closing blank line
    data: bytes

    def json(self) -> Json:
        """Empty for a comment, `[DONE]` or anything else that is no object."""
        try:
            value = loads(self.data)
        except Malformed:
            return {}
        return value if isinstance(value, dict) else {}


class Reader:
    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        searched = max(0, len(self.pending) - 3)
        self.pending += chunk
        events = []
        start = 0
        for end in [found.end() for found in BLANK_LINE.finditer(self.pending, searched)]:
            events.append(_event(bytes(self.pending[start:end])))
            start = end
        del self.pending[:start]
        return events

    def rest(self) -> list[Event]:
        """A last event that the stream closed without its blank line."""
        return [_event(bytes(self.pending))] if self.pending else []


def _event(raw: bytes) -> Event:
    return Event(raw, b"\n".join(line[5:].strip() for line in raw.splitlines() if line.startswith(b"data:")))


def encode(data: Json, named: bool = True) -> bytes:
    name = b"event: %s\n" % str(data["type"]).encode(errors="replace") if named else b""
    return b"%sdata: %s\n\n" % (name, dumps(data))
