"""The folded calls that the notes quote in full. Room goes first to what the workspace cannot give back."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import groupby

from more_itertools import map_reduce
from msgspec import Struct

from sessions.engine.conditions.budgets import budgets
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.quotes import fence
from sessions.engine.index.actions import Edit, file_name
from sessions.engine.index.gaps import outcome
from sessions.engine.index.listings import distinct_lines
from sessions.engine.index.lookback import STEPS, Call, Lookback
from sessions.engine.index.part_texts import Extract, Extracts
from sessions.engine.index.sources import Source, Text, texts_of

# About how many facts later steps relied on, in 100,000 tokens of each source, in model-labelled recordings.
WORTH: dict[Source, float] = {
    "draft": 1_000,  # these two are no measure: they come first
    "fetched": 1_000,
    "brief": 50,
    "document": 17,
    "outside": 12,
    "written": 6,  # 3 for its facts, and as much again because later edits must quote it
    "read": 5,
    "verdict": 3,
    "output": 2,
}
HALF_LIFE = 80  # steps after which a text is half as likely to be needed, in the same recordings
LEAST_VALUE = 2.0  # below this, carrying a text costs more than fetching it back would
MOSTLY = 0.75  # of a text's lines; if so many are shown elsewhere, it is a repeat
CHARS_PER_TOKEN = 8  # more than any real text has, so that one which cannot fit is not counted
TICKET = re.compile(r"(?<![\w>&.-])(?:[A-Za-z]{2,10}-\w*\d\w*|\d{2,7})\b")  # 142 or PAY-142, but not `head -20`
# Commands that may change a file which they name. Leaving a text out is always safe, so these err that way.
CHANGES_FILES = re.compile(
    r"(?:^|[;&|]|xargs|-exec)\s*(?:sed -i|perl -\w*i|mv|cp|rm|tee|git (?:checkout|restore|mv|rm))\b|[.\s]write\w*\(",
    re.MULTILINE,
)
REDIRECT = re.compile(r"(?<![-=<])> ?['\"]?([\w./~-]+)")


class Excerpt(Struct):
    call: Call
    text: Text
    source: Source
    age: int  # in steps

    @property
    def value(self) -> float:
        return float(WORTH[self.source] * 0.5 ** (self.age / HALF_LIFE))


class Quote(Struct, eq=False):
    excerpt: Excerpt
    line: str  # as the notes show it
    tokens: int
    lines: set[str]

    @property
    def path(self) -> str:
        return self.excerpt.text.path


def choose(situation: Situation, lookback: Lookback, extracts: Extracts, history: str, tokens: int) -> list[str]:
    """The most valuable that fit, oldest first. `history` is the rest of the index, which they do not repeat."""
    released = situation.surface.ledger.released.keys() | situation.queued
    found = [
        Excerpt(call, text, text.source, call.age)
        for call in lookback.calls
        if call.output and call.age < STEPS and call.item not in released
        for text in extracts.once(texts_of, call.request, call.output)
    ]
    _weigh_mentions(found, lookback, extracts)
    _weigh_returns(found, situation.surface.ledger.covered)
    shown = distinct_lines(history.split("\n")).union(*(each.text.lines for each in found if not each.call.folded))
    least = LEAST_VALUE / budgets(situation).detail
    edits = [(call.item, edit) for call in lookback.calls if not call.failed for edit in call.action.edits]
    commands = [(call.item, text) for call in lookback.calls if (text := extracts.once(_changed_by, call.request))]
    chosen: list[Quote] = []
    for each in sorted((each for each in _latest(found) if each.value >= least), key=lambda each: -each.value):
        if len(each.text.text) > tokens * CHARS_PER_TOKEN or _repeats(each.text, shown):
            continue
        if each.text.path and any(item > each.call.item and _name(each) in text for item, text in commands):
            continue
        later = [(item, edit) for item, edit in edits if item > each.call.item and _bears_on(each.text, edit)]
        if not (line := _quote(each, later)):
            continue
        quote = Quote(each, line, extracts.count(f"{line}\n"), distinct_lines(line.split("\n")))
        of_file = [other for other in chosen if other.path == quote.path]
        heading = extracts.count(_heading(quote.path)) if quote.path and not of_file else 0
        absorbed = [other for other in of_file if other.path and _repeats(other.excerpt.text, quote.lines)]
        left = tokens - quote.tokens - heading + sum(other.tokens for other in absorbed)
        if left >= 0:
            tokens = left
            shown |= quote.lines | each.text.lines
            chosen = [*(other for other in chosen if other not in absorbed), quote]
    return list(_by_file(chosen))


def _by_file(chosen: Iterable[Quote]) -> Iterator[str]:
    in_order = sorted(chosen, key=lambda quote: (quote.path, quote.excerpt.call.item))
    for path, quotes in groupby(in_order, lambda quote: quote.path):
        yield _heading(path) * bool(path) + "\n".join(quote.line for quote in quotes)


def _heading(path: str) -> str:
    return f"### {fence(path)}\n"


def _weigh_mentions(found: Sequence[Excerpt], lookback: Lookback, extracts: Extracts) -> None:
    """A document is as young as the last mention of its name. One that the user named is a brief, as is a ticket."""
    parts = (extract for parts in extracts.of(lookback.messages) for extract in parts)
    said = [extract for extract in parts if extract.part.kind != "result" and not extract.part.injected]
    requests = "\n".join(extract.text for extract in said if extract.message.role == "user")
    tickets = set(TICKET.findall(requests))
    for name, copies in map_reduce((each for each in found if each.source == "document"), _name).items():
        mentions = (lookback.ages[extract.message.seq] for extract in reversed(said) if name in extract.text)
        age = next(mentions, STEPS)
        for each in copies:
            each.age = min(each.age, age)
            each.source = "brief" if name in requests else "document"
    for each in found:
        if each.source == "outside" and not tickets.isdisjoint(TICKET.findall(each.text.arguments)):
            each.source = "brief"


def _weigh_returns(found: Sequence[Excerpt], covered: Set[int]) -> None:
    """What the agent fetched or read again since the last fold comes first in this one, and only in this one."""
    folded_before = set[str]()
    for each in found:
        if each.call.request.message.slot in covered:
            folded_before |= each.text.lines
            if each.source == "fetched":
                each.source = "read"
        elif (
            each.source not in ("verdict", "output")
            and not each.call.action.edits
            and _repeats(each.text, folded_before)
        ):
            each.source = "fetched"


def _latest(found: Sequence[Excerpt]) -> Iterator[Excerpt]:
    """The folded ones, less those that a later run of the same call, or a later read of the same lines, replaces."""
    calls = set[tuple[str, str, str]]()
    read = defaultdict[str, set[str]](set)
    for each in reversed(found):
        key = (
            each.call.tool,
            each.call.action.command if each.text.arguments else each.call.request.text,
            each.text.path,
        )
        if each.call.folded and key not in calls and not _repeats(each.text, read[_name(each)]):
            yield each
        calls.add(key)
        if each.text.path and not each.call.action.edits:
            read[_name(each)] |= each.text.lines


def _repeats(text: Text, lines: Set[str]) -> bool:
    return len(text.lines & lines) > MOSTLY * len(text.lines)


def _name(each: Excerpt) -> str:
    return file_name(each.text.path)


def _changed_by(extracts: Extracts, request: Extract) -> str:
    """The part of a shell command that holds the name of any file which it may change."""
    command = "" if request.action.targets else request.action.shell_command
    return command if CHANGES_FILES.search(command) else " ".join(REDIRECT.findall(command))


def _quote(each: Excerpt, edits: Sequence[tuple[int, Edit]]) -> str:
    """As these later edits, each with its item, left it. Nothing, if one replaced its file."""
    call = each.call
    text = each.text
    if not text.path:
        printed = text.text
        for item, edit in edits:
            printed = _without_replaced(printed, item, edit)
        return f"{call.label} {fence(text.arguments)}{outcome(call)}" + f" gave {fence(printed)}" * bool(printed)
    if not text.text or any(edit.whole or edit.deletes or edit.moved_to for _, edit in edits):
        return ""
    current = text.text
    applied = []
    for item, edit in edits:
        if edit.old and current.count(edit.old) == 1:
            current = current.replace(edit.old, edit.new)
            applied.append(f"T{item}")
        else:
            current = _without_replaced(current, item, edit)
    label = call.label
    if call.action.edits:
        label += ", its new text"
    if text.numbers:
        label += f", then lines {text.numbers[0]}-{text.numbers[-1]}"
    if applied:
        label += f", with your edits {' '.join(dict.fromkeys(applied))} applied"
    return f"{label}: {fence(current)}"


def _bears_on(text: Text, edit: Edit) -> bool:
    if not text.path:
        return file_name(edit.path) in text.arguments or file_name(edit.path) in text.text
    shorter, longer = sorted((f"/{path.removeprefix('./').lstrip('/')}" for path in (text.path, edit.path)), key=len)
    return longer.endswith(shorter)


def _without_replaced(text: str, item: int, edit: Edit) -> str:
    """Each run of lines that holds what the edit took out of its file becomes one line, `… see T12`."""
    if not (removed := [old for old in edit.removed if old in text]):
        return text
    runs = groupby(text.split("\n"), lambda line: any(old in line for old in removed))
    return "\n".join(f"… see T{item}" if is_removed else "\n".join(lines) for is_removed, lines in runs)
