"""Changing one value in a settings file's text, and leaving its comments and layout alone."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
import yaml
from msgspec import Struct

Place = tuple[str | int, ...]
JSON_SPACE = re.compile(r"[ \t\r\n]*")
INDENT = re.compile(r"[\r\n]([ \t]+)\S")


class Format(Struct):
    """`put` and `remove` take a place whose parent exists. Each yields its attempts, the best-looking first."""

    read: Callable[[str], Any]
    put: Callable[[str, Place, Any], Iterator[str]]
    remove: Callable[[str, Place], Iterator[str]]


class Member(NamedTuple):
    """Where a member of a JSON object or array stands in the text. A document is the one member of its text."""

    key: str | int
    start: int
    value: int
    end: int


def _json_read(text: str) -> Any:
    return json.loads(text) if text.strip() else {}


def _after_space(text: str, at: int) -> int:
    return at + len(JSON_SPACE.match(text, at)[0])  # type: ignore[index]


def _members(text: str, parent: Member) -> list[Member]:
    decode = json.JSONDecoder().raw_decode
    members: list[Member] = []
    start = _after_space(text, parent.value + 1)
    while start < parent.end - 1:
        key: str | int = len(members)
        value = start
        if text[parent.value] == "{":
            key, key_end = decode(text, start)
            value = _after_space(text, text.index(":", key_end) + 1)
        members.append(Member(key, start, value, decode(text, value)[1]))
        start = _after_space(text, _after_space(text, members[-1].end) + 1)
    return members


def _member_at(text: str, place: Place) -> Member:
    start = _after_space(text, 0)
    member = Member("", start, start, len(text.rstrip()))
    for key in place:
        member = {each.key: each for each in _members(text, member)}[key]  # of a repeated key, the last counts
    return member


def _space_before(text: str, at: int) -> str:
    return text[len(text[:at].rstrip()) : at]


def _json_put(text: str, place: Place, value: Any) -> Iterator[str]:
    text = text if text.strip() else text + "{}\n"
    *outer, key = place
    parent = _member_at(text, tuple(outer))
    members = _members(text, parent)
    step = found[1] if (found := INDENT.search(text)) else "  "
    if members:
        space = _space_before(text, members[-1].start)
    elif outer and "\n" not in text.strip():
        space = ""
    else:
        space = "\n" + step * len(place)
    _, line_end, margin = space.rpartition("\n")
    written = json.dumps(value, indent=step if line_end else None, ensure_ascii=False).replace("\n", f"\n{margin}")
    named = f"{json.dumps(key)}: {written}" if isinstance(key, str) else written
    if old := {each.key: each for each in members}.get(key):
        yield text[: old.value] + written + text[old.end :]
    elif members:
        yield f"{text[: members[-1].end]},{line_end}{margin}{named}{text[members[-1].end :]}"
    else:
        yield text[: parent.value + 1] + space + named + space.removesuffix(step) + text[parent.end - 1 :]


def _json_remove(text: str, place: Place) -> Iterator[str]:
    parent = _member_at(text, place[:-1])
    members = _members(text, parent)
    n = members.index(member := _member_at(text, place))
    if n:
        yield text[: members[n - 1].end] + text[member.end :]
    elif len(members) > 1:
        yield text[: member.start] + text[members[1].start :]
    else:
        yield text[: parent.value + 1] + text[parent.end - 1 :]


def _toml_parent(document: tomlkit.TOMLDocument, place: Place) -> Any:
    parent: Any = document
    for key in place[:-1]:
        parent = parent[key]
    return parent


def _toml_put(text: str, place: Place, value: Any) -> Iterator[str]:
    yield _toml_with(text, place, value)
    if isinstance(value, dict):  # a table's header among dotted keys would take those after it
        inline = tomlkit.inline_table()
        inline.update(value)
        yield _toml_with(text, place, inline)


def _toml_with(text: str, place: Place, value: Any) -> str:
    document = tomlkit.parse(text)
    _toml_parent(document, place)[place[-1]] = value
    return document.as_string()


def _toml_remove(text: str, place: Place) -> Iterator[str]:
    document = tomlkit.parse(text)
    del _toml_parent(document, place)[place[-1]]
    yield document.as_string()


def _yaml_read(text: str) -> Any:
    """Every scalar as text, so that an agent's own tags do no harm."""
    try:
        return yaml.load(text, yaml.BaseLoader) or []
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def _yaml_append(text: str, _place: Place, value: Any) -> Iterator[str]:
    """Yields the text with the value added to the list that the document is."""
    items: Any = yaml.compose(text, yaml.BaseLoader)
    if items and items.flow_style:
        at = items.value[-1].end_mark.index if items.value else items.end_mark.index - 1
        yield text[:at] + ", " * bool(items.value) + json.dumps(value) + text[at:]
        return
    at = items.end_mark.index if items else len(text)
    margin = " " * items.start_mark.column if items else ""
    yield _with_line(text[:at], f"{margin}- {json.dumps(value)}") + text[at:]


def _yaml_remove(text: str, place: Place) -> Iterator[str]:
    items: Any = yaml.compose(text, yaml.BaseLoader)
    item = items.value[place[0]]
    before = text[: item.start_mark.index]
    after = text[item.end_mark.index :]
    if len(items.value) == 1:  # an empty document is no list
        yield text[: items.start_mark.index] + "[]\n" + text[items.end_mark.index :]
    elif items.flow_style:
        yield re.sub(r",\s*$", "", before) + after if place[0] else before + re.sub(r"^\s*,\s*", "", after)
    else:
        yield re.sub(r" *-\s*$", "", before) + re.sub(r"^ *\r?\n", "", after)


def _with_line(text: str, line: str) -> str:
    return f"{text}{line}\n" if text.endswith("\n") or not text else f"{text}\n{line}\n"


def _lines_append(text: str, _place: Place, line: str) -> Iterator[str]:
    yield _with_line(text, line)


def _lines_remove(text: str, place: Place) -> Iterator[str]:
    yield "".join(line for n, line in enumerate(text.splitlines(keepends=True)) if n != place[0])


LINES = Format(str.splitlines, _lines_append, _lines_remove)
BY_SUFFIX = {
    ".json": Format(_json_read, _json_put, _json_remove),
    ".toml": Format(tomllib.loads, _toml_put, _toml_remove),
    ".yml": Format(_yaml_read, _yaml_append, _yaml_remove),
}


def of(path: Path) -> Format:
    return BY_SUFFIX.get(path.suffix, LINES)
