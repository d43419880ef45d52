"""A session in memory. Changes gather here and reach the database together; `store` caches it."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from django.utils import timezone
from msgspec import Struct, structs

from sessions import models
from sessions.engine.conditions.meter import Meter
from sessions.engine.history import items, ranges
from sessions.engine.history.ledger import Asked, Entry
from sessions.engine.history.messages import Message, Part
from sessions.errors import NotFound
from sessions.protocols import blanks
from sessions.services import database
from sessions.services.archive import contents, redaction, tombstones
from sessions.services.archive.branches import BranchState, Route, Row
from sessions.services.archive.codecs import compress, decompress, pack, unpack
from sessions.services.archive.contents import NewMessage
from sessions.services.archive.redaction import Scrubber


def short_hash(digest: bytes) -> int:
    return int.from_bytes(digest[:8], signed=True)


def reply_hash_of(message: Message) -> int | None:
    return short_hash(message.match_key) if message.role == "assistant" else None


class SessionRow(Struct, frozen=True):
    """All that memory holds of the session's own row. It is only ever replaced whole."""

    owner_id: int = 0
    version: int = -1
    epoch: int = -1
    next_item: int = 1
    live: bool = False
    title: str = ""
    pinned: Sequence[int] = ()
    paused: bool = False
    obstacle: str = ""


class Savepoint(Struct, frozen=True):
    header: SessionRow
    messages: int
    entries: int
    open: dict[int, models.Revision]
    dry_runs: tuple[models.Revision, ...]


class SessionState:
    def __init__(self, session_id: int) -> None:
        self.id = session_id
        self.lock = threading.RLock()
        self.editing = False
        self._clear()

    def _clear(self) -> None:
        self.header = SessionRow()
        self.scrubber = Scrubber()
        self.messages: list[Message] = []
        self.content_ids: list[int] = []
        self.keys: dict[bytes, int] = {}  # the seq of the first message with each key
        self.entries: list[Entry] = []
        self.entry_ats: list[int] = []
        self.branches: dict[int, BranchState] = {}
        self.open: dict[int, models.Revision] = {}  # by branch number
        self.dry_runs: tuple[models.Revision, ...] = ()  # these wait beside the open ones, and hold nothing up
        self.begin()

    @property
    def owner_id(self) -> int:
        return self.header.owner_id

    @property
    def version(self) -> int:
        return self.header.version

    @property
    def epoch(self) -> int:
        return self.header.epoch

    @property
    def next_item(self) -> int:
        return int(self.changes.get("next_item", self.header.next_item))

    @property
    def live(self) -> bool:
        return bool(self.changes.get("live", self.header.live))

    @property
    def titled(self) -> bool:
        return bool(self.changes.get("title", self.header.title))

    @property
    def pinned(self) -> frozenset[int]:
        return frozenset(self.changes.get("pinned", self.header.pinned))

    @property
    def paused(self) -> bool:
        return bool(self.changes.get("paused", self.header.paused))

    @property
    def archive(self) -> contents.Archive:
        return contents.Archive(self.content_ids)

    def branch(self, number: int | None = None) -> BranchState:
        """Returns the branch of this number, or by default the main conversation's latest."""
        if number is None and self.branches:
            return self.latest_first()[0]
        if number not in self.branches:
            raise NotFound("Session {session} has no branch {number}.", session=self.id, number=number)
        return self.branches[number]

    def latest_first(self) -> list[BranchState]:
        """The branches of the main conversation from its latest back, and then those of the others."""
        return sorted(self.branches.values(), key=lambda branch: branch.rank, reverse=True)

    def refresh(self) -> None:
        """Read what has changed. Rows that refer to others are read first, so all that they name is there."""
        session = models.Session.with_staged.filter(pk=self.id).exclude(owner=None, staged_until=None).first()
        if session is None or session.epoch != self.epoch or session.version < self.version:
            self._clear()
        if session is None:
            raise NotFound("There is no session {session}.", session=self.id)
        session.owner_id = session.user_id
        if session.epoch != self.epoch:  # a purge changes the epoch of all its owner's sessions
            self.scrubber = Scrubber.of(session.user_id)
        waiting = list(session.revisions.filter(state__in=models.Revision.OPEN))
        changed = list(session.branches.filter(version__gt=self.version).values(*Row.__struct_fields__))
        entries = session.entries.filter(seq__gte=len(self.entries)).order_by("seq")
        for at, packed in entries.values_list("at", "packed"):
            self.entry_ats.append(at)
            self.entries.append(unpack(decompress(packed), Entry))
        messages = session.messages.filter(seq__gte=len(self.messages)).order_by("seq")
        for content_id, shape in messages.values_list("content_id", "shape"):
            self.content_ids.append(content_id)
            self._remember(unpack(shape, Message))
        for values in changed:
            row = Row(**values | {name: ranges.pack((), values[name]) for name in ("path", "ledger")})
            if row.number in self.branches:
                self.branches[row.number].catch_up(row)
            else:
                self.branches[row.number] = BranchState(row, self.messages, self.entries)
        numbers = {branch.id: number for number, branch in self.branches.items()}
        self.open = {numbers[revision.branch_id]: revision for revision in waiting if not revision.is_preview}
        self.dry_runs = tuple(revision for revision in waiting if revision.is_preview)
        self.header = SessionRow(*(getattr(session, name) for name in SessionRow.__struct_fields__))

    def add_message(
        self,
        fresh: NewMessage,
        at: float,
        before: Sequence[Message],
        edits: Message | None = None,
        numbered_as: Iterable[Part] = (),
        made_on: bytes = b"",
    ) -> Message:
        """Archive a message, for `extend` or an entry to put in a branch. `before` has the calls that it answers."""
        identity = fresh.identity
        seq = len(self.messages)
        parts = [structs.replace(part) for part in fresh.parts]
        items.number(identity.role, parts, before, edits.parts if edits else numbered_as, self._item_numbers())
        message = Message(
            seq, edits.slot if edits else seq, identity.role, parts, identity.key, identity.match_key,
            sum(part.tokens for part in parts), len(fresh.raw), at, edits.made_on if edits else made_on,
            deleted=bool(edits and edits.deleted),
        )  # fmt: skip
        self._remember(message)
        self._fresh.append((message, fresh))
        return message

    def copy_message(self, message: Message, stored: contents.Stored) -> None:
        """Take over another session's message, with its item numbers and its content as stored."""
        seq = len(self.messages)
        twin = structs.replace(message, seq=seq, slot=seq)
        self._remember(twin)
        self._copied.append((twin, stored))
        self.changes["next_item"] = max([self.next_item, *(part.item + 1 for part in message.parts)])

    def add_branch(
        self,
        kind: str,
        protocol: str,
        thread: str = "",
        parent: BranchState | None = None,
        slots: Sequence[int] = (),
        entries: Sequence[int] = (),
        shared: int = 0,
    ) -> BranchState:
        aside = kind in (models.Branch.Kind.SUBAGENT, models.Branch.Kind.SIDE) or bool(parent and parent.aside)
        row = Row(
            number=len(self.branches), parent=parent.number if parent else None, kind=kind, aside=aside,
            shared=shared, thread=thread, protocol=protocol, path=ranges.pack(slots), ledger=ranges.pack(entries),
            head_id=None, route=pack(Route()), meter=pack(Meter()), active_at=timezone.now(),
        )  # fmt: skip
        self.branches[row.number] = BranchState(row, self.messages, self.entries)
        return self.touch(self.branches[row.number])

    def touch(self, branch: BranchState) -> BranchState:
        """Call this before changing a branch's meter, route or time."""
        self._touched.setdefault(branch.number, branch.saved)
        return branch

    def extend(self, branch: BranchState, messages: Iterable[Message]) -> None:
        self.touch(branch).extend([message.slot for message in messages])

    def enter(self, branch: BranchState, entry: Entry, at: int | None = None) -> int:
        """Add to the branch's ledger. A branch that leaves at a message from seq `at` on inherits the entry."""
        if isinstance(entry, Asked):
            entry = structs.replace(entry, reason=self.scrubber.text(entry.reason))
        self.entries.append(entry)
        self.entry_ats.append(len(self.messages) if at is None else at)
        self.touch(branch).enter(len(self.entries) - 1)
        return len(self.entries) - 1

    def set_head(self, branch: BranchState, raw: bytes) -> None:
        self._heads[self.touch(branch).number] = raw

    def begin(self) -> None:
        self._savepoint = Savepoint(self.header, len(self.messages), len(self.entries), dict(self.open), self.dry_runs)
        self._touched: dict[int, Row] = {}
        self._flushed_entries = len(self.entries)
        self._fresh: list[tuple[Message, NewMessage]] = []
        self._copied: list[tuple[Message, contents.Stored]] = []  # they come before all that is fresh
        self._heads: dict[int, bytes] = {}
        self.store_contents: Callable[[int, Sequence[contents.Packed]], list[int]] = contents.store_many
        self.events: list[dict[str, Any]] = []
        self.changes: dict[str, Any] = {}  # columns of the session's row to set
        self.sums: dict[str, float] = {}  # and to increase

    def begin_version(self) -> None:
        self.header = structs.replace(self.header, version=self.version + 1)
        self.editing = True

    def flush(self) -> None:
        """Write messages, entries and branches, so that other rows can refer to them."""
        unwritten = [*self._copied, *self._redact()]
        self.content_ids += self.store_contents(self.owner_id, [stored.content for _, stored in unwritten])
        added = [
            {
                "session_id": self.id, "seq": message.seq, "content_id": self.content_ids[message.seq],
                "role": message.role, "reply_hash": reply_hash_of(message),
                "shape": pack(message), "redacted": stored.redacted,
            }
            for message, stored in unwritten
        ]  # fmt: skip
        database.insert_many(models.Message, added)
        for seq in range(self._flushed_entries, len(self.entries)):
            packed = compress(pack(self.entries[seq]))
            database.insert(models.Entry, session_id=self.id, seq=seq, at=self.entry_ats[seq], packed=packed)
        for number, raw in self._heads.items():
            self.branches[number].head_id = contents.store(self.owner_id, self.branches[number].protocol, raw)
        self._fresh = []
        self._copied = []
        self._heads = {}
        self._flushed_entries = len(self.entries)
        for number in self._touched:
            self._save(self.branches[number])

    def finish(self) -> None:
        self.flush()
        for event in self.events:
            row = event | {"session_id": self.id, "data": self.scrubber.value(event["data"])}
            database.insert(models.Event, **row)
        database.update(models.Session, self.id, self.sums, version=self.version, **self.changes)
        # A new epoch is left out, so that this process too starts again from the stored rows.
        written = self.changes.keys() & {"next_item", "live", "title", "pinned", "paused", "obstacle"}
        self.header = structs.replace(self.header, **{name: self.changes[name] for name in written})
        self.changes = {}

    def roll_back(self) -> None:
        """Return to `begin` without the database, which may be the very thing that failed."""
        saved = self._savepoint
        self.header = saved.header
        self.open = saved.open
        self.dry_runs = saved.dry_runs
        for message in self.messages[saved.messages :]:
            if self.keys.get(message.key) == message.seq:
                del self.keys[message.key]
        del self.messages[saved.messages :], self.content_ids[saved.messages :]
        del self.entries[saved.entries :], self.entry_ats[saved.entries :]
        for number, row in self._touched.items():
            if row.id:
                self.branches[number] = BranchState(row, self.messages, self.entries)
            else:
                del self.branches[number]
        self.begin()

    def _redact(self) -> list[tuple[Message, contents.Stored]]:
        """The fresh messages as they are to be stored: without purged secrets, and blank if they were deleted."""
        new = [message for message, _ in self._fresh]
        deleted = set[int]()
        if self.live and new:
            for branch in (self.branches[number] for number in self._touched):
                deleted |= tombstones.deleted_among(self.owner_id, branch.thread, branch.history, new)
        stored = []
        for message, fresh in self._fresh:
            protocol = fresh.content.protocol
            message.deleted |= message.seq in deleted
            kept = redaction.of_new(protocol, fresh.raw, self.scrubber, message.deleted)
            content = contents.Packed.of(protocol, *kept) if kept else fresh.content
            stored.append((message, contents.Stored(content, redacted=bool(kept))))
        if deleted:
            self._heads = {number: blanks.blank(raw) for number, raw in self._heads.items()}
            self.events.append({"kind": "withheld", "data": {"messages": len(deleted)}})
        elif self.scrubber:
            self._heads = {number: blanks.edited(raw, self.scrubber.text) for number, raw in self._heads.items()}
        if self.changes.keys() & {"title", "project"} and any(message.deleted for message in self.messages):
            self.changes |= {"title": redaction.CONTINUED, "project": ""}
        return stored

    def _save(self, branch: BranchState) -> None:
        row = branch.row()
        saved = branch.saved
        if not row.id:
            values = {name: value for name, value in structs.asdict(row).items() if name != "id"}
            branch.id = database.insert(models.Branch, session_id=self.id, version=self.version, **values)
        elif row != saved:
            columns = zip(Row.__struct_fields__, structs.astuple(row), structs.astuple(saved), strict=True)
            changed = {name: value for name, value, was in columns if value != was}
            database.update(models.Branch, row.id, version=self.version, **changed)
        branch.saved = structs.replace(row, id=branch.id)

    def _remember(self, message: Message) -> None:
        self.messages.append(message)
        self.keys.setdefault(message.key, message.seq)

    def _item_numbers(self) -> Iterator[int]:
        for number in itertools.count(self.next_item):
            self.changes["next_item"] = number + 1
            yield number
