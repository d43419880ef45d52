"""JSON as clients really send it, lone surrogates included, read and written without touching what we pass on."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

Json = dict[str, Any]
Bytes = bytes | Raw

# msgspec refuses half of a surrogate pair, which JavaScript clients send after cutting a string. This swap hides such
# escapes from it, keeps the JSON valid even if the backslash is itself escaped, and is not UTF-8, so it reverses.
ESCAPE, MASK = b"\\u", b"\\/\xff"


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
    for key in sorted(fields):  # the order in which `Splitter` gives them depends on what it has met
        chunks += dumps(key), b":", fields[key], b","
    chunks += dumps(name), b":["
    for n, item in enumerate(items):
        chunks += (b",", item) if n else (item,)
    return b"".join([*chunks, b"]}"])


class Splitter:
    """Splits an object into its raw fields and the raw members of one list.

    A struct that names every field does this in a single pass, so the splitter remembers the fields it has met.
    """

    MOST_FIELDS = 128

    def __init__(self, name: str) -> None:
        self.name = name
        self.known: tuple[str, ...] = ()

    def __call__(self, body: bytes) -> tuple[dict[str, Bytes], list[Bytes] | None]:
        """The list is None if the field is absent or no list; it then stays among the fields."""
        try:
            return self._split(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            masked = body.replace(ESCAPE + b"d", MASK + b"d").replace(ESCAPE + b"D", MASK + b"D")
        except RecursionError:
            raise Malformed("The JSON is nested too deeply.") from None
        try:
            fields, items = self._split(masked)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Malformed(f"The request body is not a JSON object: {error}") from None
        return {key: _unmask(value) for key, value in fields.items()}, items and list(map(_unmask, items))

    def _split(self, body: bytes) -> tuple[dict[str, Bytes], list[Bytes] | None]:
        known = self.known
        try:
            items, *values = msgspec.structs.astuple(_decoder(self.name, known).decode(body))
            return {key: value for key, value in zip(known, values, strict=True) if len(value)}, items
        except msgspec.ValidationError:
            fields: dict[str, Bytes] = dict(msgspec.json.decode(body, type=dict[str, Raw]))
        names = {name for name in (*known, *fields) if name != self.name and name.isidentifier()}
        if len(names) <= self.MOST_FIELDS:
            self.known = tuple(sorted(names))
        if bytes(memoryview(fields.get(self.name, b""))[:1]) != b"[":
            return fields, None
        return fields, list(msgspec.json.decode(fields.pop(self.name), type=list[Raw]))


@lru_cache(maxsize=16)
def _decoder(name: str, others: tuple[str, ...]) -> "msgspec.json.Decoder[Any]":
    fields: list[Any] = [("items", list[Raw]), *((f"f{n}", Raw, Raw()) for n in range(len(others)))]
    rename = {"items": name} | {f"f{n}": other for n, other in enumerate(others)}
    return msgspec.json.Decoder(msgspec.defstruct("Body", fields, rename=rename, forbid_unknown_fields=True))


def _unmask(raw: Bytes) -> Bytes:
    return bytes(raw).replace(MASK, ESCAPE)
