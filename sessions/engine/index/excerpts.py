"""The folded calls that the notes quote in full. Room goes first to what the workspace cannot give back."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from fnmatch import fnmatchcase

from more_itertools import map_reduce
from msgspec import Struct

from sessions.engine.conditions.budgets import budgets
from sessions.engine.conditions.kept import is_bystander
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.ledger import Asked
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
    "code": 6,  # a little over its count, because later edits must quote it
    "verdict": 2.5,
    "output": 2,
}
HALF_LIFE = 60  # steps after which a text is half as likely to be needed, in the same recordings
LEAST_VALUE = 1.8  # taking texts below this raised the bill there, and saved next to no facts
MOSTLY = 0.75  # of a text's lines; if so many are shown elsewhere, it is a repeat
CHARS_PER_TOKEN = 8  # more than any real text has, so that one which cannot fit is not counted
TICKET = re.compile(r"(?<![\w>&.-])(?:[A-Za-z]{2,10}-\w*\d\w*|\d{2,7})\b")  # 142 or PAY-142, but not `head -20`
# Commands that may change a file which they name. Leaving a text out is always safe, so these err that way.
CHANGES_FILES = re.compile(
    r"(?:^|[;&|]|xargs|-exec)[ \t]*(?:sed -i|perl -\w*i|mv|cp|rm|tee|git (?:checkout|restore|mv|rm))\b|[.\s]write\w*\(",
    re.MULTILINE,
)
CHANGES_ANY_FILE = re.compile(r"(?:xargs|-exec)\b[^|;&\n]{0,40}\b(?:sed -i|perl -\w*i)")
PATH = re.compile(r"[\w./~*@+-]+")
REDIRECT = re.compile(r"(?<![-=<])> ?['\"]?([\w./~-]+)")


class Excerpt(Struct):
    call: Call
    text: Text
    source: Source
    age: int  # in steps
    leaves: bool  # the prompt, unless the notes quote it

    @property
    def value(self) -> float:
        return float(WORTH[self.source] * 0.5 ** (self.age / HALF_LIFE))


class Quote(Struct, eq=False):
    """An excerpt as the notes show it."""

    item: int
    path: str
    text: str
    lines: Set[str]  # the distinct ones
    applied: Set[int] = frozenset()  # the items of the later edits that it has taken in
    tokens: int = 0

    def absorbs(self, other: "Quote") -> bool:
        """Whether it has the other's text, which is then needless."""
        same_file = bool(self.path) and file_name(self.path) == file_name(other.path)
        return same_file and (other.item in self.applied or _repeats(other.lines, self.lines))


class Changes:
    """What the calls before the cut did to files. The tail tells of later changes itself."""

    def __init__(self, calls: Iterable[Call], extracts: Extracts) -> None:
        calls = [call for call in calls if call.before_cut]
        edits = ((call.item, edit) for call in calls if not call.failed for edit in call.action.edits)
        self._edits = [(item, edit) for item, edit in edits if not edit.old or edit.old != edit.new or edit.moved_to]
        # By a file's name or pattern, the last command that may have changed it.
        self._commands = {name: call.item for call in calls for name in extracts.once(_changed_by, call.request)}
        self._patterns = [name for name in self._commands if "*" in name]

    def edits_after(self, each: Excerpt) -> list[tuple[int, Edit]]:
        """With their items: those of its file, or of a file that a command or its output names."""
        return [(item, edit) for item, edit in self._edits if item > each.call.item and _bears_on(each.text, edit)]

    def may_have_replaced(self, each: Excerpt) -> bool:
        """Whether its file may have changed since in a way that cannot be followed."""
        names = [_name(each), *(pattern for pattern in self._patterns if fnmatchcase(_name(each), pattern))]
        by_command = any(self._commands.get(name, 0) > each.call.item for name in names)
        return by_command or any(edit.whole or edit.deletes or edit.moved_to for _, edit in self.edits_after(each))


def choose(situation: Situation, lookback: Lookback, extracts: Extracts, history: str, tokens: int) -> list[Quote]:
    """The most valuable that fit, oldest first. `history` is the rest of the index, which they do not repeat."""
    found = list(_candidates(situation, lookback, extracts))
    _weigh_mentions(found, lookback, extracts)
    _weigh_returns(found, situation.surface.ledger.covered)
    shown = distinct_lines(history.split("\n")).union(*(each.text.lines for each in found if not each.leaves))
    least = LEAST_VALUE / budgets(situation).detail
    changes = Changes(lookback.calls, extracts)
    chosen: list[Quote] = []
    for each in sorted((each for each in _latest(found) if each.value >= least), key=lambda each: -each.value):
        if len(each.text.text) > tokens * CHARS_PER_TOKEN or _repeats(each.text.lines, shown):
            continue
        quote = _quote_file(each, changes) if each.text.path else _quote_call(each, changes)
        if not quote or any(other.absorbs(quote) for other in chosen):
            continue
        quote.tokens = extracts.count(f"{quote.text}\n")
        left = tokens - quote.tokens + sum(other.tokens for other in chosen if quote.absorbs(other))
        if quote.path and all(other.path != quote.path for other in chosen):
            left -= extracts.count(f"{heading(quote.path)}\n")
        if left >= 0:
            tokens = left
            shown |= quote.lines | each.text.lines
            chosen = [*(other for other in chosen if not quote.absorbs(other)), quote]
    return sorted(chosen, key=lambda quote: quote.item)


def heading(path: str) -> str:
    return f"### {fence(path)}"


def _candidates(situation: Situation, lookback: Lookback, extracts: Extracts) -> Iterator[Excerpt]:
    """A result that someone released stays out. One released only because its step stays is like a folded one."""
    ledger = situation.surface.ledger
    asked = {item for entry in ledger.entries if isinstance(entry, Asked) for item in entry.items}
    for call in lookback.calls:
        released = call.item in ledger.released and (call.folded or call.item in asked)
        if not call.output or call.age >= STEPS or released or call.item in situation.queued:
            continue
        needed = call.request.part.instructs or call.item in situation.pinned
        leaves = call.folded or (call.before_cut and is_bystander(call.output.part) and not needed)
        for text in extracts.once(texts_of, call.request, call.output):
            yield Excerpt(call, text, text.source, call.age, leaves)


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
        is_read = each.source not in ("verdict", "output") and not each.call.action.edits
        if each.call.request.message.slot in covered:
            folded_before |= each.text.lines
            if each.source == "fetched":
                each.source = "code"
        elif is_read and _repeats(each.text.lines, folded_before):
            each.source = "fetched"


def _latest(found: Sequence[Excerpt]) -> Iterator[Excerpt]:
    """Those that leave the prompt, unless a later call runs the same command or reads the same lines."""
    calls = set[tuple[str, str, str]]()
    read = defaultdict[str, set[str]](set)
    for each in reversed(found):
        key = each.call.tool, each.text.path, each.text.arguments or each.call.request.text
        if each.leaves and key not in calls and not _repeats(each.text.lines, read[_name(each)]):
            yield each
        calls.add(key)
        if each.text.path and not each.call.action.edits:
            read[_name(each)] |= each.text.lines


def _repeats(lines: Set[str], others: Set[str]) -> bool:
    return len(lines & others) > MOSTLY * len(lines)


def _name(each: Excerpt) -> str:
    return file_name(each.text.path)


def _changed_by(extracts: Extracts, request: Extract) -> set[str]:
    """The names of the files that a shell command may change, as patterns such as `*.py`."""
    command = "" if request.action.targets else request.action.shell_command
    if CHANGES_ANY_FILE.search(command):
        return {"*"}
    paths = PATH.findall(command) if CHANGES_FILES.search(command) else REDIRECT.findall(command)
    return set(map(file_name, paths)) - {"*"}  # `rm build/*` is no reason to leave out every file


def _quote_call(each: Excerpt, changes: Changes) -> Quote | None:
    """Verbatim. Nothing, for the workspace's output where it shows lines that an edit has since taken out."""
    call = each.call
    text = each.text
    removed = (old for _, edit in changes.edits_after(each) for old in edit.removed)
    if each.source in ("verdict", "output") and any(old in text.text for old in removed):
        return None
    output = f" gave {fence(text.text)}" if text.text else ""
    return Quote(call.item, "", f"{call.label} {fence(text.arguments)}{outcome(call)}{output}", text.lines)


def _quote_file(each: Excerpt, changes: Changes) -> Quote | None:
    """As the later edits left it. Nothing, if one may touch it but cannot be applied to it exactly."""
    current = each.text.text
    if not current or changes.may_have_replaced(each):
        return None
    applied = []
    for item, edit in changes.edits_after(each):
        places = current.count(edit.old) if edit.old else 0
        if places == 1 or (places and edit.everywhere):
            current = current.replace(edit.old, edit.new)
            applied.append(item)
        elif places or any(old in current for old in edit.removed):
            return None
    label = each.call.label
    if each.call.action.edits:
        label += ", its new text"
    if each.text.start > 1:
        label += f", from line {each.text.start} as it then was"
    if applied:
        label += f", with your edits {' '.join(f'T{item}' for item in dict.fromkeys(applied))} applied"
    lines = distinct_lines(current.split("\n"))
    return Quote(each.call.item, each.text.path, f"{label}: {fence(current)}", lines, set(applied))


def _bears_on(text: Text, edit: Edit) -> bool:
    if not text.path:
        return file_name(edit.path) in text.arguments or file_name(edit.path) in text.text
    shorter, longer = sorted((f"/{path.removeprefix('./').lstrip('/')}" for path in (text.path, edit.path)), key=len)
    return longer.endswith(shorter)
