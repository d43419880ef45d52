"""What is stored in place of content that holds a purged secret, or that was deleted."""

from collections.abc import Callable
from typing import NamedTuple

from sessions.engine.messages import Parsed
from sessions.protocols import blanking
from sessions.services.archive import contents
from sessions.services.removal.scrubbing import Scrubber

CONTINUED = "Continued after a deletion"


class Redacted(NamedTuple):
    raw: bytes
    text: str  # for search


class Structural(Exception):
    """The text to remove is one of the protocol's own words."""


def scrubbed(protocol: str, raw: bytes, scrub: Callable[[str], str]) -> Redacted | None:
    """None if a message holds nothing to remove."""
    if (changed := blanking.edited(raw, scrub)) == raw:
        return None
    parsed = contents.parse(protocol, changed)
    if _layout(parsed, changed) != _layout(contents.parse(protocol, raw), raw):
        raise Structural
    return Redacted(changed, contents.search_text(parsed.blocks))


def blanked(protocol: str, raw: bytes) -> Redacted:
    blank = blanking.blank(raw)
    return Redacted(blank, contents.search_text(contents.parse(protocol, blank).blocks))


def of_new(protocol: str, raw: bytes, scrubber: Scrubber, deleted: bool) -> Redacted | None:
    """None for a message that is stored as it came."""
    if deleted:
        return blanked(protocol, raw)
    try:
        return scrubbed(protocol, raw, scrubber.text) if scrubber else None
    except Structural:
        return None


def _layout(parsed: Parsed, raw: bytes) -> list[object]:
    return [parsed.role, *(block.kind for block in parsed.blocks), *blanking.types(raw)]
