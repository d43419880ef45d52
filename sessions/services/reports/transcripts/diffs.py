"""What a call's edits changed, line by line. Both sides are compared whole, and only the result is ever cut."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from more_itertools import longest_common_prefix
from msgspec import Struct

from sessions.engine.history.messages import clean
from sessions.engine.index.actions import Action, Edit

CONTEXT = 3  # unchanged lines beside a change, in a preview
LINE_COST = 20  # what a line's markup counts for, in characters
# In old lines times new ones, since difflib takes at least that long.
MOST_COMPARED_EXACTLY = 250_000  # beyond this, the commonest lines cannot start a match
MOST_COMPARED = 25_000_000  # and beyond this, all between the first change and the last counts as changed


class DiffLine(NamedTuple):
    kind: Literal["path", "deleted", "same", "gone", "new", "gap"]
    text: str
    lines: int = 1  # a gap stands for several


class Diff(Struct):
    """Some of a diff's lines."""

    lines: list[DiffLine]
    end: int  # the number of lines up to its last
    length: int  # of the whole, in lines
    clipped: bool

    @property
    def left(self) -> int:
        return self.length - self.end


def edits_of(action: Action) -> list[Edit]:
    """With SWE-agent's, which go to whichever file it has open."""
    return action.edits or [Edit("", "", text) for key, text in action.arguments if key == "replacement_text"]


def lines_of(edits: Sequence[Edit]) -> list[DiffLine]:
    lines = []
    for edit in edits:
        path = " → ".join(filter(None, (edit.path, edit.moved_to)))
        lines.append(DiffLine("deleted" if edit.deletes else "path", clean(path[:500])))
        lines += _compared(*_split(clean(edit.old), clean(edit.new)))
    return lines


def page(edits: Sequence[Edit], offset: int, chars: int) -> Diff:
    """Whole lines from this one on, and at least one."""
    lines = lines_of(edits)
    end = offset + max(1, _fitting(lines[offset:], chars))
    return Diff(lines[offset:end], min(end, len(lines)), len(lines), end < len(lines))


def preview(edits: Sequence[Edit], chars: int) -> Diff:
    """All of it if that fits, and otherwise its first changes."""
    lines = lines_of(edits)
    if _fitting(lines, chars) == len(lines):
        return Diff(lines, len(lines), len(lines), clipped=False)
    short = [_shortened(line, chars // 4) for line in _without_far_context(lines)]
    shown = short[: max(2, _fitting(short, chars))]
    return Diff(shown, sum(line.lines for line in shown), len(lines), clipped=True)


def _split(old: str, new: str) -> tuple[list[str], list[str]]:
    """A last line end is shown, as an empty line, only if the edit adds or removes it."""
    sides = [text.split("\n") if text else [] for text in (old, new)]
    if not any(lines[-1] for lines in sides if lines):
        return sides[0][:-1], sides[1][:-1]
    return sides[0], sides[1]


def _compared(old: list[str], new: list[str]) -> Iterator[DiffLine]:
    head = list(longest_common_prefix([old, new]))
    tail = list(longest_common_prefix([old[len(head) :][::-1], new[len(head) :][::-1]]))[::-1]
    yield from (DiffLine("same", text) for text in head)
    yield from _changed(old[len(head) : len(old) - len(tail)], new[len(head) : len(new) - len(tail)])
    yield from (DiffLine("same", text) for text in tail)


def _changed(old: list[str], new: list[str]) -> Iterator[DiffLine]:
    work = len(old) * len(new)
    changes: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(old), 0, len(new))]
    if work <= MOST_COMPARED:
        changes = SequenceMatcher(None, old, new, autojunk=work > MOST_COMPARED_EXACTLY).get_opcodes()
    for change, start, end, new_start, new_end in changes:
        if change == "equal":
            yield from (DiffLine("same", text) for text in old[start:end])
        else:
            yield from (DiffLine("gone", text) for text in old[start:end])
            yield from (DiffLine("new", text) for text in new[new_start:new_end])


def _without_far_context(lines: list[DiffLine]) -> Iterator[DiffLine]:
    for kind, group in groupby(lines, key=lambda line: line.kind):
        run = list(group)
        if kind == "same" and len(run) > 3 * CONTEXT:
            run[CONTEXT:-CONTEXT] = [DiffLine("gap", "", len(run) - 2 * CONTEXT)]
        yield from run


def _shortened(line: DiffLine, chars: int) -> DiffLine:
    return line._replace(text=line.text[:chars] + "…") if len(line.text) > chars else line


def _fitting(lines: list[DiffLine], chars: int) -> int:
    for count, line in enumerate(lines):
        if (chars := chars - len(line.text) - LINE_COST) < 0:
            return count
    return len(lines)
