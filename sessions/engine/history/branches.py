"""A session's branches and an incoming request, as the rules for placing and reading see them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Protocol, TypeVar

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
    kind: str  # the case of `placement.py` that started it
    aside: bool  # it is a sub-agent's or a side request, or a branch of one
    shared: int  # how many of its parent's messages it begins with
    thread: str
    protocol: str
    active_at: datetime
    path: ranges.Ranges  # its slots
    entry_seqs: ranges.Ranges  # its ledger, as positions in the session's list of entries

    @property
    def ledger(self) -> Ledger: ...
    @property
    def history(self) -> list[Message]: ...
    @property
    def keys(self) -> list[bytes]: ...
    @property
    def route(self) -> LatestRequest: ...
    def rest(self) -> None:
        """Free the cached history and ledger, which are built again when they are next read."""


AnyLine = TypeVar("AnyLine", bound=Line)


def latest_first(branches: Iterable[AnyLine]) -> list[AnyLine]:
    """Returns the main conversation's branches from its latest back, and then those of sub-agents and side requests."""
    return sorted(branches, key=lambda branch: (not branch.aside, branch.active_at, branch.number), reverse=True)


class Tree(Struct, frozen=True, kw_only=True):
    """A session, to be read and not changed. The three functions may be slow, so they are asked last."""

    branches: Mapping[int, Line]
    messages: Sequence[Message]
    entries: Sequence[Entry]
    entry_ats: Sequence[int]  # for each entry, the seq of the first message after it
    keys: Mapping[bytes, int]  # by a message's key, the seq of the first that has it
    texts: Texts
    live: bool  # a request has passed through us
    is_awaited: Callable[[int], bool]  # whether the provider has yet to answer this branch's whole history
    is_proven: Callable[[int], bool]  # whether this branch is known to be a compaction of its parent
    planned_after: Callable[[int], dict[int, int]]  # for this branch's revisions, the newest entry that each had seen

    def latest(self, thread: str) -> Line | None:
        """Returns the branch on which the thread's conversation last went on."""
        own = (branch for branch in self.branches.values() if branch.thread == thread and branch.kind != "side")
        return next(iter(latest_first(own)), None)

    def recently_active(self, thread: str) -> list[Line]:
        """Returns the thread's branches by their last request, a sub-agent's included. Side requests come last."""
        own = [branch for branch in self.branches.values() if branch.thread == thread]
        return sorted(own, key=lambda branch: (branch.kind != "side", branch.active_at, branch.number), reverse=True)

    def candidates(self, request: Incoming) -> list[Line]:
        """Returns the branches that a request is compared with, likeliest first."""
        own = [branch for branch in self.recently_active(request.thread) if branch.protocol == request.protocol]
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
