"""A file's text as a tool lists it."""

import re
from collections.abc import Iterable
from itertools import pairwise

NUMBERED = re.compile(r" {0,8}(\d{1,7})(?:[\t→]|[:-](?!\d\d[-: ])| ?\| ?|$)")  # but no date or time
DISTINCT_LINE = 20  # characters; a shorter line, such as a closing bracket, tells one place from no other
FRAME_LINES = 6  # that a tool may put around a listing


def distinct_lines(lines: Iterable[str]) -> set[str]:
    return {line for line in map(str.strip, lines) if len(line) >= DISTINCT_LINE}


def without_numbers(text: str) -> tuple[str, int]:
    """The text without a tool's line numbers, which are a quarter of its tokens, and the first of them or 0.

    They stay unless nearly every line has one and they count up by one, as the numbers in data would not.
    """
    lines = text.split("\n")
    found = list(map(NUMBERED.match, lines))
    numbers = [int(match[1]) for match in found if match]
    counts_up = all(after == before + 1 for before, after in pairwise(numbers))
    if len(numbers) < max(2, len(lines) - FRAME_LINES) or not counts_up:
        return text, 0
    bare = (line[match.end() :] if match else line for line, match in zip(lines, found, strict=True))
    return "\n".join(bare), numbers[0]
