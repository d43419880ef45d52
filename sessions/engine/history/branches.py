"""A session's branches and an incoming request, as the rules for placing and reading see them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Protocol

from msgspec import Struct

from sessions.engine.history import ranges
from sessions.engine.history.ledger import Entry, Ledger
from sessions.engine.history.messages import Head, Identity, Message, Parsed, Texts

COMPARED_BRANCHES = 32  # with one request, which bounds its time in a session of many sub-agents


class Incoming(Protocol):
    protocol: str
    thread: str  # the client's id for this conversation, if it gives one
    parent: str  # the thread that started this one, for a sub-agent
    compacted: bool  # the client says that this history takes the place of its last
    known_agent: bool
    head: Head
    own_tools: frozenset[str]
    identities: list[Identity]
    keys: list[bytes]
    reply: range  # the places of its last reply

    def parsed(self, position: int) -> Parsed: ...


class LatestRequest(Protocol):
    @property
    def head(self) -> Head: ...
    @property
    def model(self) -> str: ...
    @property
    def live(self) -> bool: ...
    @property
    def checked(self) -> bool: ...
    @property
    def compacting(self) -> bool: ...


class Line(Protocol):
    """A branch: one line through a session's history."""

    number: int
    parent: int | None
    kind: str
    shared: int
    thread: str
    protocol: str
    active_at: datetime
    path: ranges.Ranges
    entry_seqs: ranges.Ranges

    @property
    def ledger(self) -> Ledger: ...
    @property
    def history(self) -> list[Message]: ...
    @property
    def keys(self) -> list[bytes]: ...
    @property
    def route(self) -> LatestRequest: ...
    @property
    def rank(self) -> tuple[bool, datetime, int]: ...
    def rest(self) -> None:
        """Free the cached history and ledger, which are built again when they are next read."""


class Tree(Struct, frozen=True, kw_only=True):
    """A session, to be read and not changed. The three functions may be slow, so they are asked last."""

    branches: Mapping[int, Line]
    messages: Sequence[Message]
    entries: Sequence[Entry]
    entry_ats: Sequence[int]  # for each entry, the seq of the first message after it
    keys: Mapping[bytes, int]
    texts: Texts
    live: bool  # a request has passed through us
    is_awaited: Callable[[int], bool]  # whether the provider has yet to answer this branch's whole history
    is_proven: Callable[[int], bool]  # whether this branch is known to be a compaction of its parent
    planned_after: Callable[[int], dict[int, int]]  # for this branch's revisions, the newest entry that each had seen

    def of_thread(self, thread: str) -> list[Line]:
        """The thread's branches, latest first. Side requests come after all the others."""
        own = [branch for branch in self.branches.values() if branch.thread == thread]
        return sorted(own, key=lambda branch: (branch.kind != "side", branch.active_at, branch.number), reverse=True)

    def latest(self, thread: str) -> Line | None:
        """The branch on which the thread's conversation last went on."""
        return next((branch for branch in self.of_thread(thread) if branch.kind != "side"), None)

    def candidates(self, request: Incoming) -> list[Line]:
        """The branches that a request is compared with, latest first."""
        own = [branch for branch in self.of_thread(request.thread) if branch.protocol == request.protocol]
        return own[:COMPARED_BRANCHES]

    def lineage(self, branch: Line) -> Iterator[tuple[Line, Line]]:
        """Each branch with its parent, from this one up."""
        while branch.parent is not None:
            parent = self.branches[branch.parent]
            yield branch, parent
            branch = parent

    def compacted_from(self, branch: Line) -> Iterator[Line]:
        """The branches that hold what the client's own compactions took out of this one, latest first."""
        for child, parent in self.lineage(branch):
            if child.kind == "subagent" or (child.kind == "fork" and not child.shared):
                return
            if child.kind == "compaction":
                yield parent

    def first_after(self, branch: Line, slot: int) -> int:
        """The branch's next slot after this one. If it has none, the seq that the next message will get."""
        return min((later for later in ranges.unpack(branch.path) if later > slot), default=len(self.messages))
