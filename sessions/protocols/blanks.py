"""Taking text out of a stored message or head, in any protocol, while its blocks stay as they are."""

import re
from collections.abc import Callable
from typing import Any

from sessions.protocols.jsonbytes import Malformed, dumps, loads

GONE = "[deleted]"
# What tells blocks apart and pairs a call with its result.
STRUCTURE = ("role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "name", "tool_name", "media_type")
EMPTY: dict[str, object] = {"input": {}, "arguments": "{}", "data": "", "file_data": "", "signature": ""}


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Decoded JSON with every text changed: strings, keys and whole numbers."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, int) and (digits := change(str(value))) != str(value):
        return digits
    if isinstance(value, list):
        return [map_text(member, change) for member in value]
    if isinstance(value, dict):
        return {map_text(key, change): map_text(member, change) for key, member in value.items()}
    return value


def edited(raw: bytes, change: Callable[[str], str]) -> bytes:
    """`raw` itself if nothing in it changes."""
    try:
        value = loads(raw)
        changed = map_text(value, change)
        return raw if changed == value else dumps(changed)
    except (Malformed, RecursionError):
        return change(raw.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def blank(raw: bytes) -> bytes:
    try:
        return dumps(_blank(loads(raw)))
    except (Malformed, RecursionError):
        return dumps(GONE)


def types(raw: bytes) -> list[bytes]:
    """The protocol's own names for the blocks in it."""
    return re.findall(rb'"type":"([a-z_]+)"', blank(raw))


def _blank(value: Any, key: str = "") -> Any:
    if key in EMPTY and value:
        return GONE if key == "input" and isinstance(value, str) else EMPTY[key]
    if isinstance(value, str):
        return value if key in STRUCTURE or not value else GONE
    if isinstance(value, list):
        return [_blank(member) for member in value]
    if isinstance(value, dict):
        return {name: _blank(member, name) for name, member in value.items()}
    return value
