"""A stored branch played from its start, to show each past request's ledger, prompt and reply."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from more_itertools import ilen
from msgspec import Struct

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import Usage
from sessions.engine.history.ledger import Edited, Entry, Ledger, Note, Rounds
from sessions.engine.history.messages import Head, Message
from sessions.engine.history.surface import Surface

Sent = Surface | Sequence[Message]  # the latter is history that went out as it is


class Bill(Struct, frozen=True, kw_only=True, dict=True):
    """A stored request: what it carried and how it was billed. All but the last two fields are its row's columns."""

    pk: int = 0
    branch_id: int = 0
    purpose: str = "step"
    at: float = 0
    model: str = ""
    imported: bool = False
    head_id: int | None = None
    length: int = 0  # messages
    entries: int = 0  # of the ledger
    hidden: list[int] = []  # the seqs of the hidden rounds that its reply had made so far
    estimated: bool = False
    prompt: int = 0
    cache_read: int = 0
    cache_write: int = 0
    long_write: int | None = None
    output: int = 0
    tier: str = ""
    cost: float | None = None
    miss: str = ""
    prices: Prices = Prices()
    scale: float | None = None  # the provider's tokens for each of ours, if part of the prompt is unknown to us

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.prompt, min(self.cache_read, self.prompt), self.cache_write, self.output, self.long_write)


class Playback:
    """Moves from request to request. What it returns grows in place, so a move forward costs only what is new."""

    def __init__(self, archive: Sequence[Message], entries: Sequence[Entry], slots: Sequence[int] = ()) -> None:
        self._archive = archive
        self._entries = entries
        self._slots = slots
        # Until the first entry that is not an edit by the client, the model is sent the history itself.
        self._unrevised = ilen(takewhile(lambda entry: isinstance(entry, Edited), entries))
        self._restart(0)

    def _restart(self, count: int) -> None:
        self.ledger = Ledger(self._archive, self._entries[:count])
        self._taken = 0  # slots, which outnumber the history once the client omits some
        self._rebuild()

    def _rebuild(self) -> None:
        self._history = self.ledger.history(self._slots[: self._taken])
        self._surface = Surface(self.ledger, Head(), binds=False)

    def enter(self, count: int) -> None:
        """Bring the ledger forward to its first `count` entries."""
        if not self.ledger.entries and not self._taken:  # a fork may inherit many, which are quicker to add at once
            self._restart(count)
        new = self._entries[len(self.ledger.entries) : count]
        for entry in new:
            self.ledger.add(entry)
        if not all(map(self._lies_ahead, new)):
            self._rebuild()

    def sent(self, bill: Bill) -> Sent:
        """Move to this request, and return what the model was sent."""
        self.enter(bill.entries)
        if bill.entries < len(self.ledger.entries) or bill.length < len(self._history):
            self._restart(bill.entries)
        while slots := self._slots[self._taken : self._taken + bill.length - len(self._history)]:
            self._history += self.ledger.history(slots)
            self._taken += len(slots)
        if bill.purpose == "unfolded" or (len(self.ledger.entries) <= self._unrevised and not bill.hidden):
            return self._history
        surface = self._surface
        surface.extend(self._history[len(surface.history) :])
        if bill.hidden:
            surface = surface.copy()
            surface.hide(self._archive[seq] for seq in bill.hidden)
        return surface

    def reply(self, bill: Bill, later: Bill) -> list[Message]:
        """Returns what the model wrote for the request just `sent`. `later` is the next request, or the same one."""
        hidden = [self._archive[seq] for seq in later.hidden[len(bill.hidden) :]]
        if hidden and later.length == bill.length:
            return [message for message in hidden if message.role == "assistant"]
        places = range(self._taken, len(self._slots))
        if later.length > bill.length:  # one reply can follow another directly
            places = places[: later.length - bill.length]
        following = (self._archive[self._slots[place]] for place in places)
        return list(takewhile(lambda message: message.role == "assistant", following))

    def _lies_ahead(self, entry: Entry) -> bool:
        """Whether the entry concerns only a message that the playback has yet to reach."""
        match entry:
            case Note(after=slot) | Rounds(replaces=(slot, *_)):
                return not self._history or slot > self._history[-1].slot
        return False
