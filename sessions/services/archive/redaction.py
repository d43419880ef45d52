"""Finding purged secrets in text, when all that is kept of them is a keyed hash.

Hashing at every position would take a second a megabyte. So each of a secret's first bytes falls, by the key, into
one of four groups; the prefilter names those groups, and only text that passes it is hashed.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from sessions.engine.history.messages import Parsed
from sessions.models import Secret
from sessions.protocols import blanks
from sessions.services.archive import contents
from sessions.services.hashes import keyed

Scrub = Callable[[str], str]
PURGED = "[purged]"
SHORTEST = 8  # of a secret, and of a piece of one
OWN_LINE = 16  # a tool may number or indent the lines of a long secret, so one this long is a secret by itself
ARMOUR = re.compile(r"-----(?:BEGIN|END) [A-Z0-9 ]+-----")  # every key of its kind has these lines
PREFILTER_BYTES = 6
GROUPS = 4
CONTINUED = "Continued after a deletion"


def one_line(text: str) -> str:
    return " ".join(text.split())


def spellings(secret: str) -> set[str]:
    """As typed, on one line, and as it stands in JSON that a message quotes, once or twice over."""
    lines = (line.strip() for line in secret.splitlines())
    found = {secret, secret.replace("\r\n", "\n")}
    found |= {line for line in lines if len(line) >= OWN_LINE and not ARMOUR.fullmatch(line)}
    found |= {one_line(secret)} if len(one_line(secret)) >= SHORTEST else set()
    for _ in range(2):
        found |= {json.dumps(each, ensure_ascii=ascii_only)[1:-1] for each in found for ascii_only in (True, False)}
    return found | {each.replace("/", "\\/") for each in found}


def rules(owner_id: int, secret: str) -> Iterator[Secret]:
    for data in map(_encoded, spellings(secret)):
        prefilter = bytes(_groups(place)[byte] for place, byte in enumerate(data[:PREFILTER_BYTES]))
        yield Secret(owner_id=owner_id, digest=keyed(data), length=len(data), prefilter=prefilter)


def without(secret: str) -> Scrub:
    """What a `Scrubber` does for one secret, many times faster for having it in hand."""
    longest_first = sorted(spellings(secret), key=len, reverse=True)

    def scrub(text: str) -> str:
        for spelling in longest_first:
            text = text.replace(spelling, PURGED)
        return text

    return scrub


class Scrubber:
    """Replaces secrets in texts and JSON. With no rules, it returns what it is given."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        longest_first = sorted(secrets, key=lambda secret: -secret.length)
        self._rules = [(_pattern(bytes(each.prefilter)), each.length, bytes(each.digest)) for each in longest_first]

    @classmethod
    def of(cls, owner_id: int) -> "Scrubber":
        return cls(Secret.objects.filter(owner_id=owner_id))

    def __bool__(self) -> bool:
        return bool(self._rules)

    def text(self, text: str, on_secret: Callable[[str], object] | None = None) -> str:
        """`on_secret` is told each secret that was found, as the text spells it."""
        data = was = _encoded(text)
        for pattern, length, digest in self._rules:
            at = 0
            while (found := pattern.search(data, at)) and found.start() + length <= len(data):
                at = found.start() + 1
                if keyed(candidate := data[at - 1 : at - 1 + length]) == digest:
                    data = data.replace(candidate, PURGED.encode())
                    if on_secret:
                        on_secret(candidate.decode(errors="surrogatepass"))
                    break
        return text if data is was else data.decode(errors="surrogatepass")

    def value(self, value: Any) -> Any:
        return blanks.map_text(value, self.text) if self else value


@cache
def _groups(place: int) -> bytes:
    return bytes(keyed(bytes([place, byte]))[0] % GROUPS for byte in range(256))


def _pattern(prefilter: bytes) -> re.Pattern[bytes]:
    members = (
        bytes(byte for byte in range(256) if _groups(place)[byte] == group) for place, group in enumerate(prefilter)
    )
    return re.compile(b"".join(b"[%s]" % re.escape(each) for each in members))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class Redacted(NamedTuple):
    raw: bytes
    text: str  # for search


class Structural(Exception):
    """The text to remove is one of the protocol's own words."""


def scrubbed(protocol: str, raw: bytes, scrub: Callable[[str], str]) -> Redacted | None:
    """Returns the message scrubbed, or None if it holds nothing to remove."""
    if (changed := blanks.edited(raw, scrub)) == raw:
        return None
    parsed = contents.parse(protocol, changed)
    if _layout(parsed, changed) != _layout(contents.parse(protocol, raw), raw):
        raise Structural
    return Redacted(changed, contents.search_text(parsed.blocks))


def blanked(protocol: str, raw: bytes) -> Redacted:
    blank = blanks.blank(raw)
    return Redacted(blank, contents.search_text(contents.parse(protocol, blank).blocks))


def of_new(protocol: str, raw: bytes, scrubber: Scrubber, deleted: bool) -> Redacted | None:
    """Returns what to store in place of a new message, or None if it is stored as it came."""
    if deleted:
        return blanked(protocol, raw)
    try:
        return scrubbed(protocol, raw, scrubber.text) if scrubber else None
    except Structural:
        return None


def _layout(parsed: Parsed, raw: bytes) -> list[object]:
    return [parsed.role, *(block.kind for block in parsed.blocks), *blanks.types(raw)]
