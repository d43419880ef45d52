"""A call's arguments by name, without JSON's quotes and escapes."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from sessions.engine.history.messages import clean

ROW_COST = 60  # what a row's name and markup count for, in characters
LONGEST_NAME = 60
DEEPEST = 8  # levels that are indented


class Argument(NamedTuple):
    name: str
    text: str
    cut: bool = False


class Arguments(Struct):
    """Some of a call's arguments."""

    rows: list[Argument]
    end: int  # the number of characters up to the last shown, in a page
    length: int  # of all the values

    @property
    def left(self) -> int:
        return self.length - self.end


def named(text: str) -> list[Argument]:
    """Empty unless it is a JSON object. Numbers stay as they were spelled."""
    try:
        value = json.loads(text, parse_int=str, parse_float=str)
        members = value.items() if isinstance(value, dict) else ()
        return [Argument(clean(name[:LONGEST_NAME]), clean("\n".join(_lines(each)))) for name, each in members]
    except (ValueError, RecursionError):
        return []


def preview(rows: Sequence[Argument], most: int, chars: int) -> Arguments:
    """The first few, each cut to so many characters."""
    shown = [Argument(row.name, row.text[:chars], len(row.text) > chars) for row in rows[:most]]
    return Arguments(shown, _length(shown), _length(rows))


def page(rows: Sequence[Argument], offset: int, chars: int) -> Arguments:
    """From this character of the values on. A long value goes on in the next page."""
    shown = []
    start = 0
    end = offset
    for name, text, _ in rows:
        if chars > 0 and start + len(text) > end:
            piece = text[end - start :][:chars]
            shown.append(Argument(name, piece))
            end += len(piece)
            chars -= len(piece) + ROW_COST
        start += len(text)
    return Arguments(shown, end, start)


def _length(rows: Sequence[Argument]) -> int:
    return sum(len(row.text) for row in rows)


def _lines(value: object, depth: int = 0) -> Iterator[str]:
    """Lists and objects as an indented outline."""
    if not value or not isinstance(value, str | list | dict) or depth == DEEPEST:
        yield json.dumps(value, ensure_ascii=False)
    elif isinstance(value, str):
        yield from value.split("\n")
    elif isinstance(value, list):
        for member in value:
            first, *rest = _lines(member, depth + 1)
            yield f"- {first}"
            yield from (f"  {line}" for line in rest)
    else:
        for name, member in value.items():
            lines = list(_lines(member, depth + 1))
            if len(lines) == 1:
                yield f"{name}: {lines[0]}"
            else:
                yield f"{name}:"
                yield from (f"  {line}" for line in lines)
