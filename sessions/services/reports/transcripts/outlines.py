"""What pages need to know of a whole branch, worked out once for each version of its session."""

import heapq
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from django.db.models import QuerySet
from msgspec import Struct

from sessions.engine.history import ranges
from sessions.engine.history.ledger import Ledger
from sessions.engine.history.messages import Message, Part
from sessions.engine.planning.states import States
from sessions.errors import NotFound
from sessions.models import Branch, Session, TierIndex
from sessions.services.accounts import callers
from sessions.services.archive import scope, snapshots, store
from sessions.services.archive.snapshots import Snapshot

STRIP_CELLS = 60


class Stamp(NamedTuple):
    """Differs whenever a session, or the policy over it, does. Pages key their caches by it."""

    session_id: int
    epoch: int
    version: int
    settings: int

    @classmethod
    def of(cls, session: Session) -> "Stamp":
        return cls(session.pk, session.epoch, session.version, callers.caller(session.user_id).version)


class Cell(Struct, gc=False):
    """A stretch of a conversation that shares one fate."""

    fate: str
    tokens: int
    seq: int | None  # of its first message


class Tier(Struct):
    index: TierIndex
    current: bool  # its text is on the surface; if not, a later tier points to it


class Compaction(Struct):
    """A place where the client took older messages out of its history."""

    number: int  # from 1, in this conversation
    position: int  # in the transcript, of the first message after it
    message: Message  # that message


class Transcript(Struct):
    """A conversation from its start, through the client's compactions. What one of those kept appears once."""

    messages: list[Message]
    positions: dict[int, int]  # of each slot
    compactions: list[Compaction]

    @classmethod
    def of(cls, lines: Iterable[Iterable[Message]]) -> "Transcript":
        whole = cls([], {}, [])
        for line in lines:
            new = [message for message in line if message.slot not in whole.positions]
            if new and whole.messages:
                whole.compactions.append(Compaction(len(whole.compactions) + 1, len(whole.messages), new[0]))
            whole.positions |= {message.slot: n for n, message in enumerate(new, len(whole.messages))}
            whole.messages += new
        return whole


class Outline:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.ledger = snapshot.surface.ledger

    @cached_property
    def line(self) -> list[Message]:
        """With the messages that the client has since left out, in their places."""
        line = self.snapshot.surface.line
        if not self.ledger.omitted:
            return line
        omitted = _with_rounds(self.ledger, sorted(self.ledger.omitted))
        return list(heapq.merge(line, omitted, key=lambda message: message.slot))

    @cached_property
    def transcript(self) -> Transcript:
        return Transcript.of([*(line for line, _ in self._earlier), self.line])

    @cached_property
    def _earlier(self) -> list[tuple[list[Message], float]]:
        """The branches that the client's compactions left behind, oldest first, each as its line and its scale."""
        with store.reading(self.snapshot.session_id) as state:
            earlier = reversed(list(scope.compacted_from(state, state.branch(self.snapshot.branch))))
            return [(list(_with_rounds(each.ledger, ranges.unpack(each.path))), each.meter.scale) for each in earlier]

    @cached_property
    def _earlier_scales(self) -> dict[int, float]:
        return {m.slot: scale for line, scale in self._earlier for m in line if m.slot not in self.positions}

    @cached_property
    def states(self) -> States:
        return States(self.snapshot.situation)

    @cached_property
    def positions(self) -> dict[int, int]:
        """Of each slot, in the line."""
        return {message.slot: position for position, message in enumerate(self.line)}

    @cached_property
    def items(self) -> dict[int, tuple[Message, int]]:
        """The session's items, each as a message and a place in it: a result rather than its call, as first sent."""
        stored = self.ledger.archive[: len(self.snapshot.archive.content_ids)]
        found: dict[int, tuple[Message, int]] = {}
        for message in stored:
            for place, part in enumerate(message.parts):
                known = found.get(part.item)
                if not known or (part.kind == "result" and known[0].parts[known[1]].kind == "call"):
                    found[part.item] = message, place
        found.pop(0, None)
        return found

    @cached_property
    def tiers(self) -> list[Tier]:
        current = {fold.tier for fold in self.ledger.folds}
        in_force = {applied.revision for applied in self.ledger.revisions}
        stored = tier_indexes(self.snapshot.session_id)
        return [Tier(index, index.name in current) for index in stored if index.revision.number in in_force]

    @cached_property
    def compacted_from(self) -> int | None:
        """The branch that holds what the client's own latest compaction took out of this one."""
        with store.reading(self.snapshot.session_id) as state:
            earlier = next(scope.compacted_from(state, state.branch(self.snapshot.branch)), None)
            return earlier.number if earlier else None

    @cached_property
    def continues_at(self) -> int | None:
        """If the client went on to compact this branch, the seq of the first message after that."""
        with store.reading(self.snapshot.session_id) as state:
            children = (branch for branch in state.branches.values() if branch.parent == self.snapshot.branch)
            later = [message for child in children if child.kind == Branch.Kind.COMPACTION for message in child.history]
        return next((message.seq for message in later if message.slot not in self.transcript.positions), None)

    @cached_property
    def strip(self) -> list[Cell]:
        """The whole history, by what has become of it: kept, folded, summarized, released or left out."""
        covered = self.ledger.covered
        released = self.ledger.released
        summarized = self.states.summarized
        scale = self.snapshot.situation.meter.scale

        cells = []
        for message in self.transcript.messages:
            if self._is_omitted(message):
                cells.append(Cell("omitted", round(message.tokens * self.scale_of(message) / scale), message.seq))
            elif message.slot in covered:
                cells.append(
                    Cell("summarized" if message.slot in summarized else "folded", message.tokens, message.seq)
                )
            else:
                gone = sum(part.tokens for part in message.parts if part.item in released and part.kind != "call")
                cells += [Cell("released", gone, message.seq), Cell("kept", message.tokens - gone, message.seq)]
        return merged(cells, scale)

    def scale_of(self, message: Message) -> float:
        """From our count to the provider's, as measured while it was being sent."""
        return self._earlier_scales.get(message.slot, self.snapshot.situation.meter.scale)

    def state_of(self, message: Message, part: Part) -> str:
        """As `States` has it, or "elsewhere" for what lies only on another branch. A call outlasts its result."""
        if self._is_omitted(message):
            return "omitted" if message.slot in self.transcript.positions else "elsewhere"
        state = self.states.of(message, part).state
        return "available" if part.kind == "call" and state in ("queued", "released") else state

    def message(self, seq: int) -> Message:
        if seq >= len(self.snapshot.archive.content_ids):
            raise NotFound("Session {session} has no message {seq}.", session=self.snapshot.session_id, seq=seq)
        return self.ledger.archive[seq]

    def _is_omitted(self, message: Message) -> bool:
        return message.slot not in self.positions or message.slot in self.ledger.omitted


def _with_rounds(ledger: Ledger, slots: Iterable[int]) -> Iterator[Message]:
    """A reply that took hidden rounds is given as those."""
    for slot in slots:
        yield from (ledger.archive[seq] for seq in ledger.rounds.get(slot, [ledger.edits.get(slot, slot)]))


def outline(session: Session, branch: int | None = None) -> Outline:
    return at_stamp(Stamp.of(session), branch)


@lru_cache(maxsize=16)
def at_stamp(stamp: Stamp, branch: int | None) -> Outline:
    return Outline(snapshots.snapshot(stamp.session_id, branch))


def branch_holding(session: Session, slot: int) -> int | None:
    """The most recent branch with this message in its history or in one of its hidden rounds."""
    with store.reading(session.pk) as state:
        latest = state.latest_first()
        shown = (b for b in latest if any(first <= slot <= last for first, last in b.path))
        hidden = (b for b in latest if any(slot in seqs for seqs in b.ledger.rounds.values()))
        found = next(shown, None) or next(hidden, None)
        return found.number if found else None


def merged(cells: list[Cell], scale: float) -> list[Cell]:
    """Few enough cells to draw, on the provider's scale, with each fate's sum unchanged."""
    size = sum(cell.tokens for cell in cells) / STRIP_CELLS
    drawn = list[Cell]()
    filling = dict[str, Cell]()
    filled = 0
    for cell in cells:
        if not cell.tokens:
            continue
        if cell.fate not in filling:
            drawn.append(filling.setdefault(cell.fate, Cell(cell.fate, 0, cell.seq)))
        filling[cell.fate].tokens += cell.tokens
        if (filled := filled + cell.tokens) >= size:
            filling = {}
            filled = 0
    return [Cell(cell.fate, round(cell.tokens * scale), cell.seq) for cell in drawn]


def tier_indexes(session_id: int) -> QuerySet[TierIndex]:
    """The session's tier indexes, on any branch and in any state, newest first."""
    found = TierIndex.objects.filter(session=session_id).select_related("revision", "fold", "summary")
    return found.defer("revision__packed").order_by("-revision__number")
