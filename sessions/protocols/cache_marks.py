"""Our own `cache_control` marks in a Messages request, beside the client's."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from msgspec import structs

from sessions.protocols.jsonbytes import Bytes, Json, dumps, loads
from sessions.protocols.wire import Outgoing

MOST = 4
KEY = "cache_control"
MARK = b'"cache_control"'
HOUR = re.compile(rb'"ttl":\s*"1h"')
HEAD = ("tools", "system")


def place(fields: dict[str, Bytes], messages: Sequence[Outgoing], long_cache: bool) -> Sequence[Outgoing]:
    """Mark the end of the folded history, so that the next fold reads it, and then the end of the whole index.

    A client that uses no marks gets none. With `long_cache`, the marks in `fields` and up to the end of the folded
    history last an hour. The provider wants the longer lives first, so none between them can be left out.
    """
    if long_cache:
        fields |= {name: _lengthened(bytes(fields[name])) for name in HEAD if name in fields}
    places = [n for n, message in enumerate(messages) if message.index]
    if not places:
        return messages
    # Inside a string the quotes would be escaped, so this finds keys only: at worst, one in a tool's arguments.
    theirs = {n: raw for n, message in enumerate(messages) if not message.index and MARK in (raw := bytes(message.raw))}
    heads = [bytes(fields.get(name, b"")) for name in HEAD]
    used = sum(raw.count(MARK) for raw in (*heads, *theirs.values())) + (KEY in fields)
    lasting = [n for n in places if messages[n].lasting]
    chosen = list(dict.fromkeys([*lasting[-1:], places[-1]]))[: max(0, MOST - used)] if used else []
    marked = list(messages)
    for n in chosen:
        later = [fields.get(KEY, b""), *(raw for place, raw in theirs.items() if place > n)]
        ours = long_cache and messages[n].lasting
        marked[n] = structs.replace(
            messages[n], raw=_marked(bytes(messages[n].raw), ours or any(map(HOUR.search, later)))
        )
        for place in (place for place in theirs if ours and place < n):
            marked[place] = structs.replace(messages[place], raw=_lengthened(theirs[place]))
    return marked


@lru_cache(maxsize=64)
def _marked(raw: bytes, for_an_hour: bool) -> bytes:
    message = loads(raw)
    message["content"][-1][KEY] = {"type": "ephemeral"} | ({"ttl": "1h"} if for_an_hour else {})
    return dumps(message)


@lru_cache(maxsize=64)
def _lengthened(raw: bytes) -> bytes:
    if MARK not in raw:
        return raw
    value = loads(raw)
    for block in _marked_blocks(value):
        block[KEY]["ttl"] = "1h"
    return dumps(value)


def removed(raw: bytes) -> bytes:
    """A stored message has the marks that it first came with, which the client has since moved."""
    if MARK not in raw:
        return raw
    value = loads(raw)
    for block in _marked_blocks(value):
        del block[KEY]
    return dumps(value)


def _marked_blocks(value: Any) -> Iterator[Json]:
    """Through blocks and their content only: a tool's arguments or schema may have a key of this name."""
    if isinstance(value, list):
        for member in value:
            yield from _marked_blocks(member)
    elif isinstance(value, dict):
        if isinstance(value.get(KEY), dict):
            yield value
        yield from _marked_blocks(value.get("content"))
