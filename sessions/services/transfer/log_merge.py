"""Adding a log's messages to a session that may already hold some of them, from an earlier import or seen live."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from sessions.agents.base.log import Log, LogBranch, LogCall, LogEntry
from sessions.engine.history.alignment import align
from sessions.engine.history.items import price_reasoning
from sessions.engine.history.ledger import Edited
from sessions.engine.history.messages import Identity, Message, Part, is_issued, label
from sessions.models import Branch
from sessions.services.archive import contents
from sessions.services.archive.branches import BranchState
from sessions.services.archive.contents import NewMessage
from sessions.services.archive.state import SessionState

Kind = Branch.Kind
KINDS = {"rewind": Kind.REWIND, "compaction": Kind.COMPACTION, "side": Kind.SIDE}
Wanted = LogEntry | Message  # a message of the log, or the live one that stands for it


class PreparedLog:
    """The slow work on a log's messages, done before the session is locked."""

    def __init__(self, log: Log, stored_keys: set[bytes], counts: dict[str, int]) -> None:
        """`counts` has the tokens of the texts that were counted ahead."""
        self.protocol = log.protocol
        self.identities: dict[LogEntry, Identity] = {}
        self._fresh: dict[LogEntry, NewMessage] = {}
        self._stored_keys = stored_keys
        self._counts = counts

    def add(self, entry: LogEntry) -> None:
        assert entry.parsed
        self.identities[entry] = entry.parsed.identity(self.protocol)
        if self.identities[entry].key not in self._stored_keys:
            self.fresh(entry)

    def price_reasoning(self) -> None:
        replies = defaultdict[LogCall, list[Part]](list)
        for entry, fresh in self._fresh.items():
            if entry.call:
                replies[entry.call] += fresh.parts
        for call, parts in replies.items():
            price_reasoning(parts, call.usage.output)

    def fresh(self, entry: LogEntry) -> NewMessage:
        if entry not in self._fresh:
            self._fresh[entry] = NewMessage.of(
                self.protocol, entry.raw, entry.parsed, self.identities[entry], self._count
            )
        return self._fresh[entry]

    def _count(self, text: str) -> int:
        return self._counts[text] if text in self._counts else contents.count(text)


class Merge:
    """Whatever it has done, doing it again adds nothing. So it can stop between any two messages."""

    def __init__(self, state: SessionState, prepared: PreparedLog, replies: dict[str, int]) -> None:
        """`replies` has the slot of each imported call's reply, by the call's id."""
        self.state = state
        self.prepared = prepared
        self.replies = replies
        self.stored: dict[LogEntry, Message] = {}
        self.taken: set[int] = set()  # the slots in `stored`
        self.homes: dict[LogBranch, BranchState] = {}
        self.earlier: dict[str, dict[tuple[bytes, float], Message]] = {}  # by thread, and then by key and time
        self.lengths: dict[LogBranch, list[int]] = {}  # where the log's places differ from those of the home

    def branch(self, branch: LogBranch) -> Iterator[int]:
        """Yields the size of each message that it adds."""
        wanted = self._over_live(branch)
        home = self._home(branch, wanted)
        self.homes[branch] = home
        for n, each in enumerate(wanted):
            count = len(self.state.messages)
            self._put(home, n, each)
            if len(self.state.messages) > count:
                yield self.state.messages[-1].size
        last = datetime.fromtimestamp(max(entry.at for entry in branch.entries), UTC)
        if not home.route.live and last > home.active_at:
            self.state.touch(home).active_at = last

    def _home(self, branch: LogBranch, wanted: Sequence[Wanted]) -> BranchState:
        """The stored branch that has all these messages, or that they continue, or else a new one."""
        claimed = set(self.homes.values())
        parent = self.homes.get(branch.parent) if branch.parent else None
        found = []
        continued = []
        for each in self._candidates():
            if each in claimed and each is not parent and not each.route.live:
                continue
            found.append((shared := self._shared(each, wanted), each))
            own = each.thread == label(branch.thread)
            if shared == len(wanted) and (own or each.route.live):
                return each
            if own and 0 < shared == each.length and not each.route.live and each not in claimed:
                continued.append(each)
        if continued:
            return max(continued, key=lambda each: each.length)
        return self._open(branch, parent, *max(found, key=lambda pair: pair[0], default=(0, None)))

    def _candidates(self) -> list[BranchState]:
        return [each for each in self.state.branches.values() if each.protocol == self.prepared.protocol]

    def _over_live(self, branch: LogBranch) -> list[Wanted]:
        """A log has the replies as they were sent, but not always the rest. Up to the last, the live history stands."""
        identities = [self.prepared.identities[entry] for entry in branch.entries]
        replies = [n for n, identity in enumerate(identities) if identity.role == "assistant"]
        pairs: dict[int, Message] = {}
        history: list[Message] = []
        for live in (each for each in self._candidates() if each.route.live):
            found = align([m for m in live.history if m.role == "assistant"], [identities[n] for n in replies])
            paired = {n: message for n, message in zip(replies, found, strict=True) if message}
            if max(paired, default=-1) > max(pairs, default=-1):
                pairs = paired
                history = live.history
        if not pairs:
            return list(branch.entries)
        position = {message.slot: n for n, message in enumerate(history)}
        lengths = []
        reached = 0
        for n in range(end := max(pairs) + 1):
            lengths.append(position[pairs[n].slot] if n in pairs else reached)
            if n in pairs:
                reached = lengths[-1] + 1
                self.stored[branch.entries[n]] = pairs[n]
        self.lengths[branch] = [*lengths, *range(reached, reached + len(branch.entries) - end + 1)]
        # Without a later call, whatever follows that reply is the live history's to bring.
        more = branch.entries[end:] if any(entry.call for entry in branch.entries[end:]) else []
        return [*history[:reached], *more]

    def _shared(self, stored: BranchState, wanted: Sequence[Wanted]) -> int:
        for n, (message, each) in enumerate(zip(stored.history, wanted, strict=False)):
            if isinstance(each, Message):
                same = each.slot == message.slot
            else:
                same = self.prepared.identities[each].key == message.key or self._is_version(message, each)
            if not same:
                return n
        return min(stored.length, len(wanted))

    def _is_version(self, message: Message, entry: LogEntry) -> bool:
        """Whether one is the other, caught before the agent had written all of it."""
        if known := self.stored.get(entry):
            return known.slot == message.slot
        identity = self.prepared.identities[entry]
        if message.slot in self.taken or message.role != identity.role or not entry.parsed:
            return False
        if entry.call:
            return self.prepared.protocol == "anthropic" and self.replies.get(entry.call.id) == message.slot
        old = {p.call for p in message.parts if p.call}
        new = {b.call for b in entry.parsed.blocks if b.call}
        return bool(old & new) and (old < new or new < old or (old == new and all(map(is_issued, old))))

    def _open(
        self, branch: LogBranch, parent: BranchState | None, shared: int, like: BranchState | None
    ) -> BranchState:
        state = self.state
        if branch.origin == "start" and branch.parent_thread:
            kind = Kind.SUBAGENT
            parent = next(
                (b for b in reversed(state.branches.values()) if b.thread == label(branch.parent_thread)), None
            )
        elif like and shared and like.thread == label(branch.thread) and not parent:
            kind = Kind.FORK
            parent = like
        else:
            kind = KINDS.get(branch.origin, Kind.MAIN)
        common = like.history[:shared] if like else []
        in_parent = zip(common, parent.history if parent else (), strict=False)
        home = state.add_branch(
            kind,
            self.prepared.protocol,
            label(branch.thread),
            parent,
            shared=sum(a.slot == b.slot for a, b in in_parent),
        )
        home.active_at = datetime.fromtimestamp(branch.entries[0].at, UTC)
        self._append(home, common)
        return home

    def _put(self, home: BranchState, place: int, each: Wanted) -> None:
        present = home.history[place] if place < len(home.history) else None
        if isinstance(each, Message):
            self._append(home, [] if present else [each])
            return
        message = self.stored.get(each) or present or self._moved(home, each)
        # Of two versions, the longer is the later.
        grown = message and message.key != self.prepared.identities[each].key and len(each.raw) > message.size
        if message is None or (grown and each not in self.stored and not home.route.live):
            before = home.history[:place] if present else home.history
            message = self.state.add_message(self.prepared.fresh(each), each.at, before, edits=message)
        if present is None:
            self._append(home, [message])
        elif present.slot == message.slot and present.seq < message.seq and not home.route.live:
            self.state.enter(home, Edited(message.slot, message.seq))
        self.stored[each] = message
        self.taken.add(message.slot)

    def _moved(self, home: BranchState, entry: LogEntry) -> Message | None:
        """The same message on another branch, where an earlier import put it because it misread what came before."""
        if home.thread not in self.earlier:
            imported = (each for each in self._candidates() if each.thread == home.thread and not each.route.live)
            self.earlier[home.thread] = {(m.key, round(m.at, 3)): m for each in imported for m in each.history}
        found = self.earlier[home.thread].get((self.prepared.identities[entry].key, round(entry.at, 3)))
        return found if found and found.slot not in self.taken else None

    def _append(self, home: BranchState, messages: Sequence[Message]) -> None:
        for message in messages:
            if message.seq != message.slot:
                self.state.enter(home, Edited(message.slot, message.seq))
        if messages:
            self.state.extend(home, messages)
