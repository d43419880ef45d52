"""What pages need to know of a whole branch, worked out once for each version of its session."""

import heapq
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct

from sessions.engine.history.messages import Message, Part
from sessions.engine.planning.states import States
from sessions.errors import NotFound
from sessions.models import Session, TierIndex
from sessions.services.accounts import callers
from sessions.services.archive import scope, snapshots, store
from sessions.services.archive.snapshots import Snapshot
from sessions.services.reports import folds

STRIP_CELLS = 60


class Stamp(NamedTuple):
    """Differs whenever a session, or the policy over it, does. Pages key their caches by it."""

    session_id: int
    epoch: int
    version: int
    settings: int

    @classmethod
    def of(cls, session: Session) -> "Stamp":
        return cls(session.pk, session.epoch, session.version, callers.caller(session.owner_id).version)


class Cell(Struct, gc=False):
    """A stretch of a conversation that shares one fate."""

    fate: str
    tokens: int
    seq: int | None  # of its first message


class Tier(Struct):
    index: TierIndex
    current: bool  # its text is on the surface; if not, a later tier points to it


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
        slots = sorted(self.ledger.omitted)
        omitted = (self.ledger.archive[seq] for slot in slots for seq in self.ledger.rounds.get(slot, (slot,)))
        return list(heapq.merge(line, omitted, key=lambda message: message.slot))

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
        stored = folds.tiers(self.snapshot.session_id)
        return [Tier(index, index.name in current) for index in stored if index.revision.number in in_force]

    @cached_property
    def compacted_from(self) -> int | None:
        """The branch that holds what the client's own latest compaction took out of this one."""
        with store.reading(self.snapshot.session_id) as state:
            earlier = next(scope.compacted_from(state, state.branch(self.snapshot.branch)), None)
            return earlier.number if earlier else None

    @cached_property
    def strip(self) -> list[Cell]:
        """The whole history, by what has become of it: kept, folded, summarized or released."""
        covered = self.ledger.covered
        released = self.ledger.released
        summarized = self.states.summarized

        cells = []
        for message in self.snapshot.surface.line:
            if message.slot in covered:
                cells.append(
                    Cell("summarized" if message.slot in summarized else "folded", message.tokens, message.seq)
                )
            else:
                gone = sum(part.tokens for part in message.parts if part.item in released and part.kind != "call")
                cells += [Cell("released", gone, message.seq), Cell("kept", message.tokens - gone, message.seq)]
        return merged(cells, self.snapshot.situation.meter.scale)

    def state_of(self, message: Message, part: Part) -> str:
        """As `States` has it, or "elsewhere" for what lies only on another branch. A call outlasts its result."""
        if message.slot not in self.positions:
            return "elsewhere"
        if message.slot in self.ledger.omitted:
            return "omitted"
        state = self.states.of(message, part).state
        return "available" if part.kind == "call" and state in ("queued", "released") else state

    def message(self, seq: int) -> Message:
        if seq >= len(self.snapshot.archive.content_ids):
            raise NotFound("Session {session} has no message {seq}.", session=self.snapshot.session_id, seq=seq)
        return self.ledger.archive[seq]


def outline(session: Session, branch: int | None = None) -> Outline:
    return at_stamp(Stamp.of(session), branch)


@lru_cache(maxsize=16)
def at_stamp(stamp: Stamp, branch: int | None) -> Outline:
    return Outline(snapshots.snapshot(stamp.session_id, branch))


def branch_holding(session: Session, slot: int) -> int | None:
    """The most recent branch with this message in its history or in one of its hidden rounds."""
    with store.reading(session.pk) as state:
        latest = sorted(state.branches.values(), key=lambda branch: branch.rank, reverse=True)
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
