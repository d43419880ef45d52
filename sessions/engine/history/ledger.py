"""The ledger: per branch, in order, everything that makes the surface differ from history."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec import Struct, structs

from sessions.engine.history.edits import Edit
from sessions.engine.history.messages import Message
from sessions.engine.history.ranges import Ranges, unpack

OURS = "[foldctl]"  # begins each text of ours. Quoted text cannot spell it.


class Section(Struct, frozen=True, omit_defaults=True):
    """A stretch of a fold's text, which the surface shows as one message."""

    slot: int  # of the message in whose place, or before which, it stands; -1 if it is the fold's only text
    text: str
    tokens: int
    summary: bool = False
    lasting: bool = False  # later folds leave it as it is
    inside: bool = False  # it joins the first tool result from that message on
    joins: bool = False  # it and the user messages beside it are sent as one, on every protocol; not so up to 0.2.0
    bridge: str = ""  # a reply that stands before it where it would follow a tool result


class Fold(Struct, frozen=True, omit_defaults=True):
    """Old messages replaced by text: an extractive index or, with `summary`, a model's words."""

    tier: str  # the name by which the model asks for its full index
    span: Ranges  # the slots that this fold is the first to hide; its tier index lists them
    covers: Ranges  # every slot hidden once it applies
    cut: int  # the slot of the first message of the tail
    sections: tuple[Section, ...] = ()  # a working index has lasting ones for the dialogue, and then its notes
    older: tuple[str, ...] = ()  # the tiers whose text it replaces, and to which its tier index points
    summary: bool = False
    names_file: Literal["archive", "tier"] | None = None  # what its marker points to on disk
    guarded: bool = False  # made for a request with `safeguards`: tool output is only in its notes, inside a result
    unpaired: tuple[str, ...] = ()  # the calls to a provider's own tools that it parts from their results
    # Only a working index has these.
    quotes: Ranges = []  # the slots that the history quotes
    unproven: int = 0  # its tokens of text whose speaker is not proven
    open_items: tuple[int, ...] = ()  # the calls that its notes list as open work
    running: tuple[str, ...] = ()  # the ids of the background tasks among that work

    @property
    def text(self) -> str:
        return "\n".join(section.text for section in self.sections)

    @property
    def tokens(self) -> int:
        return sum(section.tokens for section in self.sections)

    @property
    def history(self) -> str:
        """The dialogue that a working index quotes. Other folds have none."""
        return "\n".join(section.text for section in self.sections if section.lasting)

    def reworded(self, change: Callable[[str], str]) -> "Fold":
        sections = tuple(structs.replace(section, text=change(section.text)) for section in self.sections)
        return structs.replace(self, sections=sections)


class Release(Struct, frozen=True):
    item: int
    text: str  # the placeholder
    tokens: int


class Change(Struct, frozen=True, omit_defaults=True):
    """What one revision does."""

    fold: Fold | None = None
    releases: tuple[Release, ...] = ()


class Tools(Struct, frozen=True, omit_defaults=True, tag="tools"):
    declarations: dict[str, bytes]  # by name, in the branch's protocol
    tokens: int
    withdrawn: bool = False  # the provider refused them


NO_TOOLS = Tools({}, 0, withdrawn=True)


class Note(Struct, frozen=True, tag="note"):
    """An id notice, perhaps with a reminder, that follows a message."""

    after: int  # that message's slot
    text: str
    tokens: int
    inside: bool = False  # it joins a result in that message, if there is one; those that 0.1.0 stored do not


class Rounds(Struct, frozen=True, tag="rounds"):
    """The hidden tool rounds, and the reply as the model made it, that stand for what the client was shown."""

    replaces: tuple[int, ...]  # the slots of the reply as the client has it
    messages: tuple[int, ...]  # the seqs of what the model is sent in its place


class DroppedThinking(Struct, frozen=True, tag="dropped-thinking"):
    slots: Ranges


class Edited(Struct, frozen=True, omit_defaults=True, tag="edited"):
    """The client now sends message `seq` in the place of an earlier one."""

    slot: int
    seq: int
    change: Edit = "pruned"


class Omitted(Struct, frozen=True, tag="omitted"):
    """The client no longer sends these messages: its window has slid past them, or they were for one request only."""

    slots: tuple[int, ...]


class Unlinked(Struct, frozen=True, tag="unlinked"):
    """These replies no longer stand for their hidden rounds, and go out as the client sends them."""

    slots: tuple[int, ...]


class Applied(Struct, frozen=True, tag="applied"):
    revision: int
    change: Change


class Undone(Struct, frozen=True, tag="undone"):
    revision: int


class Asked(Struct, frozen=True, tag="asked"):
    """A request that waits for a revision: to release these items or, with none, to summarise."""

    items: tuple[int, ...]
    reason: str
    by: str  # "model", or a person's name


class Withdrawn(Struct, frozen=True, tag="withdrawn"):
    items: tuple[int, ...]
    summary: bool = False


Entry = Tools | Note | Rounds | Unlinked | DroppedThinking | Edited | Omitted | Applied | Undone | Asked | Withdrawn
# A rewind inherits these even if they were made after the point that it goes back to. They record what the client or
# the provider did, which going back does not undo.
TIMELESS = (Tools, Unlinked, DroppedThinking, Edited, Omitted)


class Ledger:
    """The state that a list of entries adds up to. `archive` is the session's messages, indexed by seq."""

    def __init__(self, archive: Sequence[Message], entries: Iterable[Entry] = ()) -> None:
        self.archive = archive
        self.entries: list[Entry] = []
        self.tools: Tools | None = None
        self.notes: dict[int, list[Note]] = {}
        self.rounds: dict[int, tuple[int, ...]] = {}
        self.dropped: set[int] = set()  # the slots that go without their thinking
        self.edits: dict[int, int] = {}  # by slot, the seq of the client's latest version
        self.omitted: set[int] = set()
        self.unlinked: set[int] = set()
        self.revisions: list[Applied] = []
        self.version = 0  # counts revisions applied and undone; a plan holds only for the version it was made on
        self.folds: list[Fold] = []  # those whose text is on the surface, oldest first
        self.sections: list[Section] = []  # and what of it is: a fold's notes give way to the next fold's
        self.covered: frozenset[int] = frozenset()  # the slots that are folded
        self.unpaired: frozenset[str] = frozenset()
        self.released: dict[int, Release] = {}
        self.queued: dict[int, Asked] = {}
        self.summary_asked: Asked | None = None
        for entry in entries:
            self._record(entry)
        self._settle()

    def add(self, entry: Entry) -> None:
        self._record(entry)
        if isinstance(entry, Applied):
            self._apply([entry])
        elif isinstance(entry, Undone):
            self._settle()

    def plus(self, *entries: Entry) -> "Ledger":
        twin = self.copy()
        for entry in entries:
            twin.add(entry)
        return twin

    def copy(self) -> "Ledger":
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items() if name != "archive"})
        return twin

    @property
    def tiers(self) -> dict[str, Fold]:
        return {fold.tier: fold for applied in self.revisions if (fold := applied.change.fold)}

    @property
    def fold_tokens(self) -> int:
        """Of the indexes and summaries on the surface."""
        return sum(section.tokens for section in self.sections)

    @property
    def history_tokens(self) -> int:
        return sum(section.tokens for section in self.sections if section.lasting)

    @property
    def notes_tokens(self) -> int:
        return self.fold_tokens - self.history_tokens

    def history(self, slots: Iterable[int]) -> list[Message]:
        return [self.archive[self.edits.get(slot, slot)] for slot in slots if slot not in self.omitted]

    def _record(self, entry: Entry) -> None:
        self.entries.append(entry)
        match entry:
            case Tools():
                self.tools = None if entry.withdrawn else entry
            case Note():
                self.notes[entry.after] = [*self.notes.get(entry.after, ()), entry]
            case Rounds():
                self.rounds |= dict.fromkeys(entry.replaces, ()) | {entry.replaces[0]: entry.messages}
            case DroppedThinking():
                self.dropped.update(unpack(entry.slots))
            case Edited():
                self.edits[entry.slot] = entry.seq
            case Omitted():
                self.omitted.update(entry.slots)
            case Unlinked():
                self.unlinked.update(entry.slots)
                self.rounds = {slot: hidden for slot, hidden in self.rounds.items() if slot not in entry.slots}
            case Applied():
                self.revisions = [*self.revisions, entry]
                self._withdraw([release.item for release in entry.change.releases], entry.change.fold is not None)
                self.version += 1
            case Undone():
                self.revisions = [applied for applied in self.revisions if applied.revision != entry.revision]
                self.version += 1
            case Asked(items=()):
                self.summary_asked = entry
            case Asked():
                self.queued |= dict.fromkeys(entry.items, entry)
            case Withdrawn():
                self._withdraw(entry.items, entry.summary)

    def _withdraw(self, items: Iterable[int], summary: bool) -> None:
        for item in items:
            self.queued.pop(item, None)
        if summary:
            self.summary_asked = None

    def _settle(self) -> None:
        self.folds = []
        self.released = {}
        self._apply(self.revisions)

    def _apply(self, revisions: Sequence[Applied]) -> None:
        folds = self.folds
        for applied in revisions:
            if fold := applied.change.fold:
                folds = [*(older for older in folds if older.tier not in fold.older), fold]
        self.folds = folds
        self.sections = [each for fold in folds for each in fold.sections if each.lasting or fold is folds[-1]]
        self.covered = frozenset(unpack(folds[-1].covers) if folds else ())
        self.unpaired = frozenset(folds[-1].unpaired if folds else ())
        self.released = self.released | {each.item: each for applied in revisions for each in applied.change.releases}
