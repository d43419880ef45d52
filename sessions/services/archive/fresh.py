"""A message on its way into the archive."""

from collections.abc import Callable

from msgspec import Struct

from sessions.engine import items
from sessions.engine.messages import Identity, Parsed, Part
from sessions.services.archive import contents


class Fresh(Struct):
    """A message that is ready to store. Making one is the slow part, so do it before taking a lock."""

    raw: bytes
    identity: Identity
    parts: list[Part]
    content: contents.Packed

    @classmethod
    def of(
        cls,
        protocol: str,
        raw: bytes,
        parsed: Parsed | None = None,
        identity: Identity | None = None,
        count: Callable[[str], int] = contents.count,
    ) -> "Fresh":
        parsed = parsed or contents.parse(protocol, raw)
        parts = items.measure(parsed, count)
        content = contents.Packed.of(protocol, raw, contents.search_text(parsed.blocks))
        return cls(raw, identity or parsed.identity(protocol), parts, content)
