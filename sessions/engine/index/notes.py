"""The notes that end a working index: open work, the files in use, and the calls that are worth quoting whole.

Each fold replaces them. All that they say is a quotation with its item and time, or a list of what calls named.
"""

from collections.abc import Sequence

from more_itertools import map_reduce
from msgspec import Struct

from sessions.engine.conditions.budgets import budgets
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import FRAMING
from sessions.engine.history.ledger import OURS
from sessions.engine.history.quotes import fence
from sessions.engine.index import dialogue, excerpts, open_work
from sessions.engine.index.actions import file_name
from sessions.engine.index.lookback import Call, Lookback
from sessions.engine.index.open_work import Statement
from sessions.engine.index.part_texts import Extracts

OPENING = f"{OURS} Notes on the folded calls. The conversation goes on after them."
RUNNING = "Started in the background, and no end has been reported"
TASKS = "Your task list"
CREATED = "Commits, issues and pull requests, as your calls printed them at the time"
REPORTS = "Reports and unverified texts"
FILES = "Files that you read or edited, by folder; what shell commands changed is not listed"
CALLS = "Selected calls, oldest first, each as of its time"
EXCERPTS = "Excerpts of files; other changes may have followed, and a line with only … parts two pieces"
LIST_SHARE = 0.05  # of the notes: the most that one list takes
LEAST_LIST = 300  # tokens, so that in a small window a list still has a few lines


class Notes(Struct):
    text: str = ""
    tokens: int = 0
    statements: Sequence[Statement] = ()


class Page:
    """Notes being written within a number of tokens."""

    def __init__(self, extracts: Extracts, tokens: int) -> None:
        self.count = extracts.count
        self.left = tokens - FRAMING - self.count(OPENING)
        self.lines: list[str] = []
        self.statements: list[Statement] = []

    def heading_tokens(self, title: str) -> int:
        return self.count(f"## {title} (the latest 100 of 1,000 entries)\n")

    def add(self, title: str, statements: Sequence[Statement], most: float) -> None:
        """Of the statements, as many of the last as fit in `most` tokens."""
        heading = f"## {title}"
        spent = self.heading_tokens(title)
        taken: list[Statement] = []
        for statement in reversed(statements):
            size = self.count(f"{statement.text}\n")
            if spent + size > min(most, self.left):
                heading += f" (the latest {len(taken)} of {len(statements):,} entries)"
                break
            spent += size
            taken.insert(0, statement)
        if taken:
            self.left -= spent
            self.lines += heading, *(statement.text for statement in taken)
            self.statements += taken


def write(situation: Situation, lookback: Lookback, extracts: Extracts, history: str, tokens: int, free: int) -> Notes:
    """`history` is the rest of the index, which they do not repeat. Only reports may pass `tokens`, up to `free`."""
    page = Page(extracts, min(tokens, free))
    share = max(LEAST_LIST, min(tokens, free) * LIST_SHARE)
    page.add(RUNNING, open_work.running(lookback, extracts, situation.surface.ledger), share)
    page.add(TASKS, open_work.task_list(lookback), page.left)
    page.add(CREATED, list(open_work.created(lookback, extracts)), share)
    page.add(FILES, _files(lookback.calls), share)
    if situation.safeguards:
        left = page.left
        page.left += max(0, free - tokens)
        page.add(REPORTS, _reports(situation, lookback, extracts, min(tokens, free) // 2), page.left)
        page.left = min(page.left, left)
    room = page.left - page.heading_tokens(CALLS) - page.heading_tokens(EXCERPTS)
    quotes = excerpts.choose(situation, lookback, extracts, history, room)
    by_file = map_reduce(quotes, lambda quote: quote.path, lambda quote: quote.text)
    page.add(CALLS, list(map(Statement, by_file.pop("", []))), page.left)
    files = ["\n".join([excerpts.heading(path), *texts]) for path, texts in sorted(by_file.items())]
    page.add(EXCERPTS, list(map(Statement, files)), page.left)
    if not page.lines:
        return Notes()
    text = "\n".join([OPENING, *page.lines])
    return Notes(text, FRAMING + extracts.count(text), page.statements)


def _reports(situation: Situation, lookback: Lookback, extracts: Extracts, tokens: int) -> list[Statement]:
    """What the history would have quoted, were it not user text that the provider judges calls by."""
    said = dialogue.still_said(situation, [m for m in lookback.messages if m.slot in lookback.folded], extracts)
    printed = [entry for entry in said if entry.printed]
    dialogue.fit(printed, tokens, budgets(situation).dialogue)
    return [Statement(entry.line) for entry in printed if entry.allowed]


def _files(calls: Sequence[Call]) -> list[Statement]:
    """The folder that was used last comes last."""
    newest_first = (call for call in reversed(calls) if call.folded and not call.failed)
    paths = dict.fromkeys(path for call in newest_first for path in call.action.targets)
    folders = map_reduce(paths, lambda path: path.removesuffix(file_name(path)) or "./", file_name)
    return [Statement(f"{fence(folder)} {fence(', '.join(names))}") for folder, names in reversed(folders.items())]
