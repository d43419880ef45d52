"""Splitting a request body into its raw fields and raw messages, without parsing what earlier bodies held.

An agent sends its whole history with every request. So the list of messages is hashed in strides of fixed length, and
where the hash up to a stride's end is known, so are the messages that end in it. Only the rest is parsed.
"""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec import Raw
from xxhash import xxh3_128, xxh3_128_digest

from sessions.protocols.jsonbytes import Bytes, Malformed

Parsed = tuple[dict[str, Bytes], list[Bytes] | None]

# msgspec refuses half of a surrogate pair, which JavaScript clients send after cutting a string. This swap hides such
# escapes from it, keeps the JSON valid even if the backslash is itself escaped, and is not UTF-8, so it reverses.
ESCAPE = b"\\u"
MASK = b"\\/\xff"
STRIDE = 16_384  # bytes of a list that are recognised together
MOST_REMEMBERED = 200_000  # strides and members, about 200 bytes each
STAND_IN = b'"%s"' % secrets.token_hex(16).encode()
COMMA = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")


class Split(NamedTuple):
    fields: dict[str, Bytes]
    members: list[Bytes] | None  # None if the field is absent or no list; it then stays among the fields
    fingerprints: list[bytes]  # a fingerprint of each member's bytes, good within this process


class Splitter:
    """Splits an object into its raw fields and the raw members of one list."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.key = b'"%s"' % name.encode()
        self.opening = re.compile(self.key + rb"\s*:\s*\[\s*")
        self.seed = secrets.randbits(64)  # xxHash is fast but not cryptographic; this leaves nothing to aim at
        # By the hash of a list up to the end of a stride: the places and fingerprints of the members that end in it.
        self.strides: dict[bytes, tuple[list[slice], list[bytes]]] = {}
        self.remembered = 0

    def __call__(self, body: bytes) -> Split:
        opening = self.opening.search(body, body.find(self.key))  # a pattern is slow to cross a system prompt
        start = opening.end() if opening else len(body)
        listed = memoryview(body)[start:]
        hashes = self._hashes(listed)
        places = list[slice]()
        fingerprints = list[bytes]()
        known = list(takewhile(bool, map(self.strides.get, hashes)))
        for stride in filter(None, known):
            places += stride[0]
            fingerprints += stride[1]
        after = places[-1].stop if places else 0
        if not (parsed := places and self._parse_shortened(body[:start], listed[after:])):
            parsed = self._parse(body)
            places = []
            fingerprints = []
            known = []
            after = 0
        fields, rest = parsed
        if rest is None:
            return Split(fields, None, [])
        new = list(map(self.fingerprint, rest))
        if len(known) < len(hashes) and (found := _places(body, start, after, rest)) is not None:
            self._remember(hashes, len(known), found, new)
        return Split(fields, [*map(listed.__getitem__, places), *rest], fingerprints + new)

    def fingerprint(self, member: Bytes) -> bytes:
        return xxh3_128_digest(member, self.seed)

    def _hashes(self, listed: memoryview) -> list[bytes]:
        running = xxh3_128(seed=self.seed)
        hashes = []
        for end in range(STRIDE, len(listed), STRIDE):
            running.update(listed[end - STRIDE : end])
            hashes.append(running.digest())
        return hashes

    def _parse_shortened(self, before: bytes, after: memoryview) -> Parsed | None:
        """With one member in the place of those known. If it does not come out first, they were some other list's."""
        with suppress(Malformed):  # the cause is told from the whole body, where its position is right
            fields, members = self._parse(b"".join((before, STAND_IN, after)))
            if members and memoryview(members[0]) == STAND_IN:
                return fields, members[1:]
        return None

    def _remember(self, hashes: list[bytes], known: int, places: list[slice], fingerprints: list[bytes]) -> None:
        strides = [(list[slice](), list[bytes]()) for _ in hashes[known:]]
        for place, fingerprint in zip(places, fingerprints, strict=True):
            if (n := place.stop // STRIDE) < len(hashes):  # only the byte after a member shows that it has ended
                strides[n - known][0].append(place)
                strides[n - known][1].append(fingerprint)
        if self.remembered > MOST_REMEMBERED:
            self.strides = {}
            self.remembered = 0
        self.strides.update(zip(hashes[known:], strides, strict=True))
        self.remembered += len(strides) + len(places)

    def _parse(self, body: bytes) -> Parsed:
        try:
            return self._decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            masked = body.replace(ESCAPE + b"d", MASK + b"d").replace(ESCAPE + b"D", MASK + b"D")
        except RecursionError:
            raise Malformed("The JSON is nested too deeply.") from None
        try:
            fields, members = self._decode(masked)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Malformed(f"The request body is not a JSON object: {error}") from None
        return {key: _unmask(value) for key, value in fields.items()}, members and list(map(_unmask, members))

    def _decode(self, body: bytes) -> Parsed:
        fields: dict[str, Bytes] = dict(msgspec.json.decode(body, type=dict[str, Raw]))
        if bytes(memoryview(fields.get(self.name, b""))[:1]) != b"[":
            return fields, None
        return fields, list(msgspec.json.decode(fields.pop(self.name), type=list[Raw]))


def _places(body: bytes, start: int, after: int, members: Sequence[Bytes]) -> list[slice] | None:
    """Counted from `start`, for members that follow `after` and end the list. None if they are not what lies there."""
    places = []
    at = start + after
    for member in members:
        if at > start:
            at = comma.end() if (comma := COMMA.match(body, at)) else len(body)
        if not body.startswith(member, at):
            return None
        places.append(slice(at - start, (at := at + len(member)) - start))
    return None if at == start or COMMA.match(body, at) else places


def _unmask(raw: Bytes) -> Bytes:
    return bytes(raw).replace(MASK, ESCAPE)
