"""What every log format is read into: one conversation, its branches, and the model calls made on them."""

from collections import Counter
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, convert, field

from sessions.agents.base.compression import Unreadable
from sessions.engine.conditions.meter import Usage
from sessions.engine.history.messages import Parsed, digest
from sessions.protocols.jsonbytes import Json, canonical

BranchOrigin = Literal["start", "rewind", "compaction", "side"]  # the last holds what the agent never sent on
MADE = "log-"  # starts an id that we made, since the log had none
MAX_REPEATED = 5_000_000  # each rewind copies a list of entries, so many of them could fill the memory
LAST_SECOND = 32_503_680_000  # the year 3000; a larger number counts milliseconds


class LogCall(Struct, kw_only=True, eq=False, gc=False):
    id: str  # the provider's response id, or else `made_id` of what tells this call from every other
    model: str = ""
    provider: str = ""  # the agent's name for where the model ran
    usage: Usage = Usage()
    fields: Json | None = None  # those of the request that hold the system prompt and tools, if the log has them
    failed: bool = False
    aside: bool = False  # for a summary or the like, so its size says nothing of the conversation's
    copied: bool = False  # a fork or a sub-agent may have taken it over from another log, which has the original
    copy_ids: tuple[str, ...] = ()  # what a copy has in common with it, if not `id`: starts of that, longest first
    former_ids: tuple[str, ...] = ()  # under which an earlier import may have stored it
    # Set once the log is read:
    head: bytes = b""
    ttl: float = 0.0  # seconds for which its prompt was cached
    length: int = 0  # messages of its branch that it was sent
    at: float = 0.0  # when it was sent
    answered_at: float = 0.0
    replied: bool = False


class LogEntry(Struct, eq=False, gc=False):
    """One message in a wire protocol's JSON. Branches that share a message share the entry."""

    message: Json | None  # None stands for a call that left no message
    at: float = 0.0
    line: int = 0
    call: LogCall | None = None  # on each message of the reply
    injected: bool = False  # the agent wrote it in the user's name
    # Set once the log is read:
    raw: bytes = b""
    parsed: Parsed | None = None


class LogBranch(Struct, eq=False):
    thread: str = ""  # as `Client.thread` names it; "" is the log's own
    parent_thread: str = ""
    origin: BranchOrigin = "start"
    parent: "LogBranch | None" = None
    entries: list[LogEntry] = field(default_factory=list)
    # Set once the log is read, when `entries` also comes to hold messages only:
    head: bytes = b""
    calls: list[LogCall] = field(default_factory=list)  # those that no earlier branch has


class LogPlace(Struct, frozen=True):
    """The point after a branch's first `length` entries."""

    branch: LogBranch
    length: int


class Pruning(Struct, frozen=True):
    """The agent shortened these tool results. History keeps them whole."""

    branch: LogBranch
    at: float
    calls: list[str]


class Damage(Struct, frozen=True):
    line: int
    reason: str
    raw: bytes


class Log(Struct, kw_only=True):
    format: str
    agent: str
    protocol: str = "anthropic"
    session: str = ""  # the agent's own id
    thread: str = ""  # differs from `session` in a sub-agent's log
    parent_thread: str = ""
    project: str = ""
    title: str = ""
    other_titles: list[str] = field(default_factory=list)  # earlier ones, placeholders, and other conversations'
    false_calls: list[str] = field(default_factory=list)  # ids that an earlier import may have stored, and no call has
    fields: Json | None = None  # for the calls that have none of their own
    branches: list[LogBranch] = field(default_factory=list)  # a parent comes before its children
    prunings: list[Pruning] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)
    unknown: Counter[str] = field(default_factory=Counter)  # the records of each type that its reader does not know
    unbilled: int = 0  # model calls that it tells of without their usage
    repeated: int = 0  # entries that branches took over from their parents

    def start(self, thread: str = "", parent_thread: str = "") -> LogPlace:
        return self._open(LogBranch(thread, parent_thread))

    def add(self, place: LogPlace, *entries: LogEntry) -> LogPlace:
        """Continue from a place. If its branch has already gone on from there, this is a rewind."""
        if place.length < len(place.branch.entries):
            place = self.leave(place.branch, "rewind", place.branch.entries[: place.length])
        place.branch.entries += entries
        return end_of(place.branch)

    def leave(self, parent: LogBranch, origin: BranchOrigin, entries: list[LogEntry]) -> LogPlace:
        return self._open(LogBranch(parent.thread, parent.parent_thread, origin, parent, entries))

    def _open(self, branch: LogBranch) -> LogPlace:
        self.branches.append(branch)
        self.repeated += len(branch.entries)
        if self.repeated > MAX_REPEATED:
            raise Unreadable(
                "Its branches repeat more than {limit:,} messages between them, the limit.", limit=MAX_REPEATED
            )
        return end_of(branch)


def end_of(branch: LogBranch) -> LogPlace:
    return LogPlace(branch, len(branch.entries))


def made_id(*facts: object) -> str:
    return MADE + digest(canonical(facts)).hex()


def seconds(time: object) -> float:
    """Returns the seconds since 1970 of an ISO date, or of a count of seconds or milliseconds. No time gives 0."""
    if isinstance(time, str) and "-" in time:
        moment = datetime.fromisoformat(time)
        number = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    else:
        number = convert(time or 0, float, strict=False)
    number = number / 1000 if number > LAST_SECOND else number
    if not 0 <= number <= LAST_SECOND:
        raise ValueError(f"{time} is not a time")
    return number


def tokens(figures: Json, *names: str) -> int:
    """The sum of the named counts. One that is absent or null is 0."""
    total = 0
    for name in names:
        count = figures.get(name) or 0
        if type(count) is not int:
            count = convert(count, int, strict=False)
        if not 0 <= count < 500_000_000:
            raise ValueError(f"{name} is {count}, which is not a token count")
        total += count
    return total


def word(record: Json, *names: str) -> str:
    """Returns the text of the first of these fields that is filled."""
    for name in names:
        if value := record.get(name):
            return convert(value, str)
    return ""
