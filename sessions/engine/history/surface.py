"""The surface: what the model is sent, as a pure function of history and the ledger."""

import copy
import sys
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from sessions.engine.history.ledger import Ledger, Note, Release, Section
from sessions.engine.history.messages import ATTACHMENTS, Head, Message, Part, Role, digest
from sessions.engine.history.steps import Steps


class Rewrite(Struct, frozen=True):
    """How one message differs on the surface from the client's bytes."""

    drop_thinking: bool = False
    results: tuple[tuple[str, str], ...] = ()  # call id, placeholder; the result's attachments go with it
    attachments: tuple[tuple[str, int, str], ...] = ()  # call id or "", place among that call's, placeholder
    unpaired: tuple[str, ...] = ()  # ids of a provider's own calls; the other half is folded, so this half goes too


class Piece(Struct, gc=False):
    """One message of the surface: from history, from a hidden round, or our own text."""

    role: Role
    tokens: int
    chain: bytes  # identifies the surface up to and including this piece
    message: Message | None = None
    position: int | None = None  # where the client's request holds it; a hidden message has no such place
    rewrite: Rewrite | None = None
    ours: Section | Note | None = None
    # Of its message. The timing asks these of every piece at every request.
    speaks: bool = False
    standing: bool = False
    spoken: int = 0  # tokens of what the user or the agent says in it


class Surface:
    """Grows by `extend` and `note`. After any other ledger entry, build a new one."""

    def __init__(self, ledger: Ledger, head: Head, binds: bool, history: Iterable[Message] = ()) -> None:
        self.ledger = ledger
        self.head = head
        self.binds = binds  # the model refuses thinking that was made on another prefix
        self.history: list[Message] = []
        self.line: list[Message] = []  # history with its hidden rounds put back, folded or not
        self.pieces: list[Piece] = []
        self.unbound: list[int] = []  # slots whose thinking no longer holds, and which the ledger does not list yet
        self.fixed = head.tokens + (ledger.tools.tokens if ledger.tools else 0)
        self.tokens = self.fixed
        self.size = head.size
        self.images = 0
        self.kinds = Counter({"system": head.tokens})  # tokens of the client's content that is still shown
        self.unfolded = head.tokens  # what the client sent
        self.chain = digest(head.key, *(ledger.tools.declarations.values() if ledger.tools else ()))
        self._as_sent = ledger.tools is None
        self._placed = 0  # sections of the folds
        self._lasting = self.fixed
        self._steps = Steps()  # as far as they have been asked for
        self.extend(history)

    def extend(self, messages: Iterable[Message]) -> None:
        history = self.history
        rounds = self.ledger.rounds
        covered = self.ledger.covered
        due = self._due()
        for message in messages:
            self.unfolded += message.tokens
            if message.slot in rounds:
                self.hide(self.ledger.archive[seq] for seq in rounds[message.slot])
                due = self._due()
            elif message.slot < due and message.slot in covered:  # nearly all of a long history
                self.line.append(message)
            else:
                self._place(message, len(history))
                due = self._due()
            history.append(message)

    def hide(self, messages: Iterable[Message]) -> None:
        """Add messages that the model sees and the client does not."""
        self._as_sent = False
        for message in messages:
            self._place(message, None)

    def note(self, note: Note | Section) -> None:
        self._as_sent = False
        self._append(Piece("user", note.tokens, digest(self.chain, note.text), ours=note), len(note.text))
        if isinstance(note, Section) and note.lasting:
            self._lasting = self.tokens

    def under(self, ledger: Ledger) -> "Surface":
        """Returns the surface that the same history would have with another ledger."""
        other = Surface(ledger, self.head, self.binds, self.history)
        if other.line == self.line:
            other._steps = self._steps
        return other

    def copy(self) -> "Surface":
        twin = copy.copy(self)
        twin.history = self.history[:]
        twin.line = self.line[:]
        twin.pieces = self.pieces[:]
        twin.unbound = self.unbound[:]
        twin.kinds = self.kinds.copy()
        return twin

    @property
    def lasting(self) -> int:
        """The tokens up to the end of the folded history, which the next fold will leave as they are."""
        return self._lasting if self.ledger.history_tokens else self.fixed

    def step_starts(self) -> list[int]:
        """Places in `line`."""
        self._steps = self._steps.continued(self.line)
        return self._steps.starts

    def shown(self, piece: Piece) -> list[Part]:
        """The parts of a piece that the model still sees whole."""
        if piece.message is None:
            return []
        return _remaining(piece.message, piece.rewrite) if piece.rewrite else piece.message.parts

    def _place(self, message: Message, position: int | None) -> None:
        self.line.append(message)
        if message.slot in self.ledger.covered:
            while message.slot >= self._due():
                self._place_section()
            return
        sections = self.ledger.sections
        if 0 < self._placed < len(sections) and message.role == "assistant" and message.slot >= sections[-1].slot:
            while self._placed < len(sections) and not sections[self._placed].inside:
                self._place_section()
        rewrite = self._rewrite(message)
        parts = message.parts
        tokens = message.tokens
        size = message.size
        changes = []  # which set the chain apart from that of the message as it was sent
        if rewrite:
            changes = [rewrite.drop_thinking, *rewrite.results, *rewrite.attachments, *rewrite.unpaired]
            self._as_sent = False
            parts = _remaining(message, rewrite)
            placeholders = {p.item: r.tokens for p in message.parts if (r := self._placeholder(p, rewrite))}
            tokens = sum(part.tokens for part in parts) + sum(placeholders.values())
            size -= sum(part.size for part in message.parts) - sum(part.size for part in parts)
        for part in parts:
            self.kinds[message.role if part.kind == "text" or message.role == "system" else part.kind] += part.tokens
            self.images += part.kind == "image"
        chain = digest(self.chain, message.key, *map(str, changes))
        standing = any(part.instructs and part.kind != "call" for part in message.parts)
        spoken = message.spoken
        piece = Piece(message.role, tokens, chain, message, position, rewrite, None, message.speaks, standing, spoken)
        self._append(piece, size)
        for note in self.ledger.notes.get(message.slot, ()):
            self.note(note)
        if 0 < self._placed == len(sections) - 1 and _can_hold(message, sections[-1]):
            self._place_section()

    def _due(self) -> int:
        """The slot from which the next section stands in a folded message's place."""
        sections = self.ledger.sections
        if self._placed == len(sections):
            return sys.maxsize
        if not self._placed:
            return 0
        return sections[self._placed].slot if sections[self._placed].lasting else sys.maxsize

    def _place_section(self) -> None:
        self._placed += 1
        self.note(self.ledger.sections[self._placed - 1])

    def _append(self, piece: Piece, size: int) -> None:
        self.pieces.append(piece)
        self.tokens += piece.tokens
        self.size += size
        self.chain = piece.chain

    def _rewrite(self, message: Message) -> Rewrite | None:
        if message.role == "assistant":
            unpaired = tuple(part.call for part in message.parts if part.call in self.ledger.unpaired)
            drop_thinking = self._loses_thinking(message)
            return Rewrite(drop_thinking, unpaired=unpaired) if drop_thinking or unpaired else None
        released = self.ledger.released
        gone = [(part, released[part.item].text) for part in message.parts if part.item in released]
        if not gone:
            return None
        results = {part.call: text for part, text in gone if part.kind == "result"}
        attachments = [(p.call, p.nth, text) for p, text in gone if p.kind in ATTACHMENTS and p.call not in results]
        return Rewrite(results=tuple(results.items()), attachments=tuple(attachments))

    def _placeholder(self, part: Part, rewrite: Rewrite) -> Release | None:
        inside_result = part.kind != "result" and any(call == part.call for call, _ in rewrite.results)
        if rewrite.drop_thinking or rewrite.unpaired or inside_result:
            return None
        return self.ledger.released.get(part.item)

    def _loses_thinking(self, message: Message) -> bool:
        if message.slot in self.ledger.dropped:
            return True
        if not self.binds or not message.thinking:
            return False
        # Thinking that we never saw being made was made on the client's own history.
        holds = message.made_on == self.chain if message.made_on else self._as_sent
        if holds and message.slot not in self.ledger.unlinked:  # or else it joins the thinking of several rounds
            return False
        self.unbound.append(message.slot)
        return True


def _can_hold(message: Message, notes: Section) -> bool:
    """Whether notes that travel in a result can join this message. A result that loads tools takes no text."""
    results = [part for part in message.parts if part.kind == "result" and message.role != "assistant"]
    return notes.inside and message.slot >= notes.slot and bool(results) and not results[-1].standing


def _remaining(message: Message, rewrite: Rewrite) -> list[Part]:
    calls = {call for call, _ in rewrite.results}.union(rewrite.unpaired)
    attachments = {(call, nth) for call, nth, _ in rewrite.attachments}
    return [
        part
        for part in message.parts
        if part.call not in calls
        and not (part.kind in ATTACHMENTS and (part.call, part.nth) in attachments)
        and not (part.kind == "thinking" and rewrite.drop_thinking)
    ]
