"""Our own `cache_control` marks in a Messages request, beside the client's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import structs

from sessions.engine.conditions.meter import CacheMarks
from sessions.protocols.jsonbytes import Bytes, Json, dumps, loads
from sessions.protocols.wire import Outgoing

MOST = 4
KEY = "cache_control"
MARK = b'"cache_control"'
HOUR = re.compile(rb'"ttl":\s*"1h"')
SHORT = re.compile(rb'"ttl":\s*"5m"')
HEAD = ("tools", "system")


def end_lasts_an_hour(fields: Mapping[str, Bytes], messages: Sequence[Bytes]) -> bool:
    """Whether the client asks for its whole prompt to be cached for an hour."""
    return any(map(HOUR.search, (fields.get(KEY, b""), *messages[-2:])))


def place(fields: Mapping[str, Bytes], messages: Sequence[Outgoing], long_cache: bool) -> Sequence[Outgoing]:
    """Return the messages with a mark at the end of the folded history, for the next fold, and one after the index.

    A client that uses no marks gets none. With `long_cache`, the first of ours lasts an hour.
    """
    places = [n for n, message in enumerate(messages) if message.index]
    if not places:
        return messages
    # Inside a string the quotes would be escaped, so this finds keys only: at worst, one in a tool's arguments.
    theirs = [*(fields.get(name, b"") for name in HEAD), *(message.raw for message in messages if not message.index)]
    used = sum(bytes(raw).count(MARK) for raw in theirs) + (KEY in fields)
    if not used:
        return messages
    lasting = [n for n in places if messages[n].lasting]
    marked = list(messages)
    for n in list(dict.fromkeys([*lasting[-1:], places[-1]]))[: max(0, MOST - used)]:
        raw = _marked(bytes(messages[n].raw), long_cache and messages[n].lasting)
        marked[n] = structs.replace(messages[n], raw=raw)
    return marked


def of_client(fields: Mapping[str, Bytes], messages: Sequence[Bytes]) -> CacheMarks:
    """Clients keep their marks on the head and the last messages, so only those are read."""
    head = [bytes(fields.get(name, b"")) for name in HEAD]
    marked = [*head, *map(bytes, messages[-2:])]
    return CacheMarks(
        head=any(MARK in raw for raw in head),
        spare=sum(raw.count(MARK) for raw in marked) + (KEY in fields) < MOST,
        may_lengthen=not any(map(SHORT.search, (*marked, fields.get(KEY, b"")))),
    )


def lengthen_head(fields: dict[str, Bytes]) -> None:
    """Make the marks on the tools and the system prompt last an hour."""
    fields |= {name: _in_order(bytes(fields[name]), True) for name in HEAD if name in fields}


def put_in_order(fields: dict[str, Bytes], raws: list[Bytes]) -> None:
    """Lengthen every mark that stands before one of an hour, since the provider wants the longer lives first.

    `raws` is in its final order: a fold moves the client's system messages past the index.
    """
    hour_follows = bool(HOUR.search(fields.get(KEY, b"")))
    for n in reversed(range(len(raws))):
        raw = bytes(raws[n])
        if MARK in raw and (hour_follows or HOUR.search(raw)):
            raws[n] = _in_order(raw, hour_follows)
            hour_follows = hour_follows or _has_hour_mark(raw)
    if hour_follows:
        lengthen_head(fields)


@lru_cache(maxsize=64)
def _marked(raw: bytes, for_an_hour: bool) -> bytes:
    message = loads(raw)
    message["content"][-1][KEY] = {"type": "ephemeral"} | ({"ttl": "1h"} if for_an_hour else {})
    return dumps(message)


@lru_cache(maxsize=64)
def _has_hour_mark(raw: bytes) -> bool:
    return bool(HOUR.search(raw)) and any(block[KEY].get("ttl") == "1h" for block in _marked_blocks(loads(raw)))


@lru_cache(maxsize=64)
def _in_order(raw: bytes, hour_follows: bool) -> bytes:
    """Return `raw` with each mark lengthened that one of an hour follows, in it or after it."""
    if MARK not in raw or not (hour_follows or _has_hour_mark(raw)):
        return raw
    value = loads(raw)
    changed = False
    for block in reversed(list(_marked_blocks(value))):
        if block[KEY].get("ttl") == "1h":
            hour_follows = True
        elif hour_follows:
            block[KEY]["ttl"] = "1h"
            changed = True
    return dumps(value) if changed else raw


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
        yield from _marked_blocks(value.get("content"))
        if isinstance(value.get(KEY), dict):
            yield value
