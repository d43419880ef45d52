"""A file's text in passages: runs of whole lines, long enough to read, that are kept or left out as one."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

from sessions.engine.index.names import names_in

NUMBERED = re.compile(r" {0,8}(\d{1,7})(?:[\t→]|[:-](?!\d\d[-: ])| ?\| ?|$)")  # but no date or time
DISTINCT_LINE = 20  # characters; a shorter line, such as a closing bracket, tells one place from no other
SHORTEST = 200  # characters, after which a passage ends at a blank line
LONGEST = 500  # characters, after which it ends in any case
FRAME_LINES = 6  # that a tool may put around a listing
LONGEST_LINE = 2_000  # a longer one is generated, and nobody edits it


class Passage:
    def __init__(self, start: int, lines: list[str], numbers: list[int]) -> None:
        self.start = start  # counted in lines from the top of the item
        self.lines = lines
        self.numbers = numbers  # the file's own, if the listing gave them
        self.distinct = distinct_lines(lines)

    @cached_property
    def names(self) -> set[str]:
        return names_in("\n".join(self.lines))


class FileText:
    """A `listing` loses its line numbers: they are a quarter of its tokens, and an edit never quotes them."""

    def __init__(self, text: str, listing: bool) -> None:
        self._lines = text.split("\n")
        self._numbers = _take_numbers(self._lines) if listing else []
        self.distinct = distinct_lines([line for line in self._lines if len(line) <= LONGEST_LINE])

    @cached_property
    def passages(self) -> list[Passage]:
        return [passage for passage in _passages(self._lines, self._numbers) if passage.lines]


def distinct_lines(lines: Iterable[str]) -> set[str]:
    return {line for line in map(str.strip, lines) if len(line) >= DISTINCT_LINE}


def follows(before: int = 0, after: int = 0) -> bool:
    """Whether two lines of a listing are neighbours. 0 stands for no number."""
    return after == before + bool(before)


def _passages(lines: list[str], numbers: list[int]) -> Iterator[Passage]:
    start = 0
    size = 0
    for n, line in enumerate(lines):
        jumps = bool(numbers) and n > start and not follows(numbers[n - 1], numbers[n])
        if jumps or len(line) > LONGEST_LINE:
            yield Passage(start, lines[start:n], numbers[start:n])
            start = n
            size = 0
        size += len(line)
        if len(line) > LONGEST_LINE:
            start = n + 1
            size = 0
        elif size > LONGEST or (size > SHORTEST and not line.strip()):
            yield Passage(start, lines[start : n + 1], numbers[start : n + 1])
            start = n + 1
            size = 0
    yield Passage(start, lines[start:], numbers[start:])


def _take_numbers(lines: list[str]) -> list[int]:
    """Each line's number, or 0. None are taken unless most lines have one and they rise, as data's would not."""
    found = list(map(NUMBERED.match, lines))
    if not any(found):
        return []
    numbers = [int(match[1]) if match else 0 for match in found]
    rising = sum(0 < before < after for before, after in pairwise(numbers))
    if not rising or 2 * rising < len(lines) - FRAME_LINES:
        return []
    lines[:] = [line[match.end() :] if match else line for line, match in zip(lines, found, strict=True)]
    return numbers
