"""What a revision takes from the model: which of the dialogue, and how much of each kind, tool and file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

from more_itertools import sliced
from msgspec import Struct

from sessions.engine.history import ranges
from sessions.engine.history.items import item_id
from sessions.engine.history.ledger import Fold
from sessions.engine.history.messages import Message, Part, Texts, clean
from sessions.engine.history.quotes import CLOSE, OPEN, excerpt, fence
from sessions.engine.history.surface import Surface
from sessions.engine.index import dialogue
from sessions.engine.index.actions import action_of
from sessions.engine.index.dialogue import Claim, Entry
from sessions.engine.index.part_texts import BATCH, Extracts
from sessions.services.reports.transcripts.reader import GLIMPSE, LARGEST_ACTION

Subject = Literal["user", "plan", "answer"]
Fate = Literal["dropped", "summarized", "shortened", "quoted", "kept"]  # the gravest first
SUBJECTS: tuple[Subject, ...] = ("user", "plan", "answer")
FATES: tuple[Fate, ...] = ("dropped", "summarized", "shortened", "quoted", "kept")
QUOTE = re.compile(rf"(§[UAT]\d+§)[^\n{OPEN}]*{OPEN}([^{CLOSE}]*){CLOSE}")
SAME_START = 16  # characters by which a quote is known for the start of a text


class Remark(Struct, frozen=True):
    id: str
    seq: int
    item: int
    fate: Fate
    glimpse: str

    @property
    def whole(self) -> bool:
        return self.fate in ("quoted", "kept")


class Dialogue(Struct, frozen=True):
    """What the model now reads of one subject, and what becomes of it."""

    subject: Subject
    remarks: list[Remark]  # the gravest first, and within one fate the newest

    @property
    def counts(self) -> dict[Fate, int]:
        return dict(Counter(remark.fate for remark in self.remarks))

    @property
    def whole(self) -> bool:
        return all(remark.whole for remark in self.remarks)


class Volume(Struct, frozen=True):
    """Tokens on the provider's scale, the most first."""

    by_kind: dict[str, int]
    by_tool: dict[str, int]
    by_file: dict[str, int]


def dialogue_fates(before: Surface, after: Surface, fold: Fold, texts: Texts) -> list[Dialogue]:
    """Told from the very text that the model would read, so that it holds for every kind of index."""
    quoted_before = _quotes(before)
    quoted_after = _quotes(after)
    hidden = before.ledger.covered
    in_index = {slot for older in before.ledger.folds for slot in ranges.unpack(older.quotes or older.span)}
    messages = [message for message in before.line if message.slot not in hidden or message.slot in in_index]
    found: dict[Subject, list[Remark]] = {subject: [] for subject in SUBJECTS}
    for entry in dialogue.entries(messages, before.line, Extracts.around(texts)):
        message = entry.message
        name = item_id(message.role, message.parts[entry.place])
        subject = _subject(entry)
        if not subject or (message.slot in hidden and _fate_in(quoted_before[name], entry) == "dropped"):
            continue
        fate: Fate = "kept"
        if message.slot in after.ledger.covered:
            fate = "summarized" if fold.summary else _fate_in(quoted_after[name], entry)
        glimpse = clean(excerpt(entry.text, GLIMPSE))
        found[subject].append(Remark(name.strip("§"), message.seq, entry.part.item, fate, glimpse))
    return [
        Dialogue(subject, sorted(remarks, key=lambda remark: (FATES.index(remark.fate), -remark.seq)))
        for subject, remarks in found.items()
        if remarks
    ]


def volume(before: Surface, after: Surface, texts: Texts, scale: float) -> Volume:
    kinds = Counter[str]()
    tools = Counter[str]()
    calls = Counter[int]()
    for message, part in _removed(before, after):
        kinds[message.role if part.kind == "text" else part.kind] += part.tokens
        if part.tool:
            tools[part.tool] += part.tokens
            calls[part.item] += part.tokens
    files = Counter[str]()
    for item, path in _files(before, set(calls), texts):
        files[path] += calls[item]

    def scaled(counts: Counter[str]) -> dict[str, int]:
        return {name: round(tokens * scale) for name, tokens in counts.most_common()}

    return Volume(scaled(kinds), scaled(tools), scaled(files))


def _subject(entry: Entry) -> Subject | None:
    said = entry.said
    if not said.proven or not entry.part.item:
        return None
    if said.topic == "plan":
        return "plan"
    if said.speaker == "user":
        return "user"
    answers = entry.claim == Claim.ENDING or said.topic == "question"
    return "answer" if said.speaker == "agent" and answers else None


def _quotes(surface: Surface) -> defaultdict[str, list[str]]:
    found = defaultdict(list)
    for section in surface.ledger.sections:
        for name, text in QUOTE.findall(section.text):
            found[name].append(" ".join(text.split()))
    return found


def _fate_in(quotes: list[str], entry: Entry) -> Fate:
    text = " ".join(fence(entry.text)[1:-1].split())
    if any(text in quote for quote in quotes):
        return "quoted"
    return "shortened" if any(text[:SAME_START] in quote for quote in quotes) else "dropped"


def _removed(before: Surface, after: Surface) -> Iterator[tuple[Message, Part]]:
    staying = {id(part) for piece in after.pieces for part in after.shown(piece)}
    for piece in before.pieces:
        if piece.message:
            yield from ((piece.message, part) for part in before.shown(piece) if id(part) not in staying)


def _files(surface: Surface, items: set[int], texts: Texts) -> Iterator[tuple[int, str]]:
    """The calls among these items that read or change one file, each with its path."""
    shown = (piece.message for piece in surface.pieces if piece.message)
    callers = [message for message in shown if any(p.kind == "call" and p.item in items for p in message.parts)]
    for batch in sliced(callers, BATCH):
        for message, blocks in zip(batch, texts.read(batch), strict=True):
            for part, block in zip(message.parts, blocks, strict=True):
                if part.kind == "call" and part.item in items and len(block.text) <= LARGEST_ACTION:
                    action = action_of(block)
                    if path := action.edits[0].path if action.edits else action.printed:
                        yield part.item, clean(path)
