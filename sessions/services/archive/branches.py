"""A branch in memory: its history, ledger and surface, each built when first needed and then only extended."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Literal

from msgspec import Struct, field

from sessions.engine.conditions.meter import Meter
from sessions.engine.history import ranges
from sessions.engine.history.ledger import (
    Asked,
    DroppedThinking,
    Edited,
    Entry,
    Ledger,
    Note,
    Omitted,
    Rounds,
    Withdrawn,
)
from sessions.engine.history.messages import Head, Message
from sessions.engine.history.ranges import Ranges
from sessions.engine.history.surface import Surface
from sessions.services.archive.codecs import pack, unpack

# How the client itself gives the model the context tools.
ClientTools = Literal[
    "none",
    "own",  # it declares them, and answers the calls
    "mcp",  # it has them from our MCP server
    "partial",  # it has some from there, but not `context_expand`
    "denied",  # it has them from there, but calls to `context_expand` do not get through
]
FROM_MCP = ("mcp", "partial", "denied")


class Route(Struct, frozen=True, omit_defaults=True):
    """What the branch's latest request said about where it goes."""

    model: str = ""
    upstream: str = ""
    agent: str = ""
    max_output: int = 0
    head: Head = field(default_factory=Head)
    binds: bool = False
    limit: int | None = None  # guessed from an overflow error that named no limit
    max_bytes: int | None = None  # and from a 413
    client_tools: ClientTools = "none"
    why_no_tools: str = ""  # why the gateway adds no context tools; "" if it may
    max_images: int | None = None  # that a refusal named
    checked: bool = False  # its ledger is known to hold no other conversation's text, as in 0.1.0 it could
    provider: str = ""  # of a branch that was only imported, as its log names it
    window: int | None = None  # as a local server states it
    agent_window: int | None = None  # the model's window, where the agent says what it takes it to be
    compacted_at: int | None = None  # the prompt size at which the agent was seen to compact by itself
    compacting: bool = False  # the agent is asking for its own summary
    as_sent_until: int = 0  # messages; until then requests go as they came, since the provider took nothing else
    learned_at: float = 0  # when a refusal last set that, `limit`, `max_bytes` or `max_images`, which lapse together
    stored: bool = False  # the provider keeps what it answers
    safeguards: bool = False  # some request of the branch has had the provider judge calls by its user text
    awaited: tuple[str, ...] = ()  # the latest reply's calls to our MCP server, by id
    failed_expands: int = 0  # calls to `context_expand` there that have failed since one got through
    denied_until: float = 0  # when that tool is given another chance
    proven: bool = False  # if the branch is a compaction, it became one on proof, and not on a guess as in 0.2.0
    launch: str = ""  # the `foldctl run` whose own token the request came with

    @property
    def live(self) -> bool:
        """Whether the branch has passed through us, and was not only imported."""
        return bool(self.upstream)

    @property
    def can_expand(self) -> bool:
        """Whether the model can fetch text back with the client's own tools."""
        return self.client_tools in ("own", "mcp")

    @property
    def has_mcp_tools(self) -> bool:
        return self.client_tools in FROM_MCP


class Row(Struct, frozen=True, kw_only=True):
    """A branch as its table holds it."""

    id: int = 0
    number: int
    parent: int | None
    kind: str
    aside: bool
    shared: int
    thread: str
    protocol: str
    path: Ranges
    ledger: Ranges
    head_id: int | None
    history_hash: int | None = None
    route: bytes
    meter: bytes
    active_at: datetime


class BranchState:
    def __init__(self, row: Row, messages: Sequence[Message], entries: Sequence[Entry]) -> None:
        self._messages = messages
        self._entries = entries
        self.number = row.number
        self.parent = row.parent
        self.kind = row.kind
        self.aside = row.aside
        self.shared = row.shared
        self.thread = row.thread
        self.protocol = row.protocol
        self.path = row.path
        self.entry_seqs = row.ledger
        self._surface: Surface | None = None
        self.catch_up(row)

    def catch_up(self, row: Row) -> None:
        """Take in what another process wrote."""
        self.saved = row
        self.id = row.id
        self.head_id = row.head_id
        self.active_at = row.active_at
        self.history_hash = row.history_hash
        self.route: Route = unpack(row.route, Route)
        self.meter: Meter = unpack(row.meter, Meter)
        if row.ledger != self.entry_seqs:
            for seq in ranges.unpack(row.ledger)[len(self.ledger.entries) :]:
                self.enter(seq)
        if row.path != self.path:
            slots = ranges.unpack(row.path)
            known = ranges.unpack(self.path)
            if slots[: len(known)] != known:
                self.take_back(len(known))
                known = []
            self.extend(slots[len(known) :])

    def row(self) -> Row:
        return Row(
            id=self.id, number=self.number, parent=self.parent, kind=self.kind, aside=self.aside, shared=self.shared,
            thread=self.thread, protocol=self.protocol, path=self.path, ledger=self.entry_seqs, head_id=self.head_id,
            history_hash=self.history_hash, route=pack(self.route), meter=pack(self.meter), active_at=self.active_at,
        )  # fmt: skip

    @property
    def length(self) -> int:
        return len(self.history)

    @property
    def rank(self) -> tuple[bool, datetime, int]:
        """Highest for the main conversation's latest branch."""
        return not self.aside, self.active_at, self.number

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self._messages, [self._entries[seq] for seq in ranges.unpack(self.entry_seqs)])

    @cached_property
    def history(self) -> list[Message]:
        return self.ledger.history(ranges.unpack(self.path))

    @cached_property
    def keys(self) -> list[bytes]:
        return [message.key for message in self.history]

    @property
    def surface(self) -> Surface:
        """Shared and growing: outside the session's lock, use a snapshot."""
        surface = self._surface
        route = self.route
        if surface is None or (surface.head, surface.binds) != (route.head, route.binds):
            surface = self._surface = Surface(self.ledger, route.head, route.binds)
        surface.extend(self.history[len(surface.history) :])
        return surface

    def extend(self, slots: Sequence[int]) -> None:
        messages = self.ledger.history(slots)
        history = self.history
        keys = self.keys
        history += messages
        keys += [message.key for message in messages]
        self.path = ranges.pack(slots, self.path)

    def take_back(self, count: int) -> None:
        """Only for a last reply that the client has recorded in another shape: no request was made on it."""
        self.path = ranges.pack(ranges.unpack(self.path)[: ranges.count(self.path) - count])
        self._forget_history()

    def enter(self, seq: int) -> None:
        entry = self._entries[seq]
        surface = self._surface
        self.ledger.add(entry)
        self.entry_seqs = ranges.pack([seq], self.entry_seqs)
        newest = surface.history[-1].slot if surface and surface.history else -1
        match entry:
            case Asked() | Withdrawn():
                pass
            case Note(after=slot) if surface and slot == newest:
                surface.note(entry)
            case Note(after=slot) | Rounds(replaces=(slot, *_)) if slot > newest:
                pass  # the surface has not come to that message yet
            case DroppedThinking() if surface and entry.slots == ranges.pack(surface.unbound):
                surface.unbound = []
            case Edited():
                self._forget_history()
            case Omitted():
                gone = set(entry.slots)
                left = [message for message in self.history if message.slot not in gone]
                self._forget_history()
                self.history = left
            case _:
                self._surface = None

    def rest(self) -> None:
        """Let go of what can be built again."""
        self._forget_history()
        vars(self).pop("ledger", None)

    def _forget_history(self) -> None:
        self._surface = None
        for name in ("history", "keys"):
            vars(self).pop(name, None)
