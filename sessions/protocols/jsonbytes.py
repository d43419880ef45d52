"""JSON as clients really send it, lone surrogates included, read and written without touching what we pass on."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Raw

Json = dict[str, Any]
Bytes = bytes | Raw | memoryview


class Malformed(ValueError):
    """A body that the protocol does not allow. The text names the cause."""


def loads(raw: Bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(raw)
        except msgspec.DecodeError:
            return json.loads(bytes(raw))
    except RecursionError:
        raise Malformed("The JSON is nested too deeply.") from None
    except ValueError as error:
        raise Malformed(f"Invalid JSON: {error}") from None


def dumps(value: object, sort: bool = False) -> bytes:
    try:
        return msgspec.json.encode(value, order="sorted" if sort else None)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort)
        return text.encode(errors="backslashreplace")


def canonical(value: object) -> str:
    """One spelling for a value, whatever the order of its keys."""
    return dumps(value, sort=True).decode()


def array(items: Iterable[Bytes]) -> bytes:
    return b"[%s]" % b",".join(items)


def join_object(fields: Mapping[str, Bytes], name: str, items: Iterable[Bytes]) -> bytes:
    """An object of raw fields and one raw list, copied once."""
    chunks: list[Bytes] = [b"{"]
    for key in sorted(fields):
        chunks += dumps(key), b":", fields[key], b","
    chunks += dumps(name), b":["
    for n, item in enumerate(items):
        chunks += (b",", item) if n else (item,)
    return b"".join([*chunks, b"]}"])
