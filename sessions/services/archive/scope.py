"""What a conversation's model may be given: the text that this conversation sent or received, and no other's.

A session holds more than that, such as its sub-agents and what a rewind left behind.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from cachetools import LRUCache, cached
from msgspec import Struct, field

from sessions.engine.history import ranges
from sessions.engine.history.ledger import Applied, Edited, Rounds
from sessions.engine.history.messages import Message
from sessions.models import Branch, Request, Revision
from sessions.services.archive import summaries
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState

Kind = Branch.Kind


class Tainted(Struct):
    """Ledger entries that may quote text to which a conversation has no claim."""

    rounds: list[Rounds] = field(default_factory=list)
    revisions: list[Applied] = field(default_factory=list)


def readable(state: SessionState, branch: BranchState) -> frozenset[int]:
    """The seqs that the context tools may read.

    With an id, a conversation keeps what it once sent and has since pruned or compacted away. With none, it has
    only what it presents now.
    """
    seqs = {message.seq for message in branch.history}
    seqs.update(_hidden(branch, {message.slot for message in branch.history}))
    if not branch.thread:
        return frozenset(seqs)
    foreign = set[int]()
    left_behind = set[int]()
    later = set[int]()  # what a branch went on to after it was compacted
    for child, parent in _lineage(state, branch):
        if parent.thread != branch.thread:
            foreign.update(ranges.unpack(parent.path))
        elif _is_proven(state, child):
            began = min((message.slot for message in _new_in(state, child, parent)), default=math.inf)
            later.update(slot for slot in ranges.unpack(parent.path) if slot > began)
        else:
            left_behind.update(_after_leaving(state, child, parent))
    for own in _own_branches(state, branch):
        slots = (own.ledger.omitted - left_behind).union(ranges.unpack(own.path)) - foreign - later
        edits = {entry.seq for entry in own.ledger.entries if isinstance(entry, Edited) and entry.slot in slots}
        seqs.update(slots, edits - left_behind, _hidden(own, slots))
    return frozenset(seqs)


def _own_branches(state: SessionState, branch: BranchState) -> Iterator[BranchState]:
    """The branch, and those that its conversation is proven to have compacted away."""
    yield branch
    held = _ever_held(branch)
    for child, parent in _lineage(state, branch):
        if parent.thread != branch.thread:
            return
        if not _is_proven(state, child):
            continue
        new = _new_in(state, child, parent)
        opening = _opening(new)
        if new and held.isdisjoint(message.slot for message in new[max(len(opening) - 1, 0) :]):
            continue  # it left before the summary
        held = _ever_held(parent)
        yield parent


@cached(LRUCache(4096), key=lambda state, branch: (state.id, state.epoch, branch.number), lock=threading.Lock())
def _is_earlier_proven(state: SessionState, branch: BranchState) -> bool:
    """Whether there is proof of a compaction that 0.2.0 stored without asking for any."""
    parent = state.branch(branch.parent)
    first = Request.objects.filter(branch_id=branch.id).order_by("pk").first()
    if first is None or first.imported:  # an agent's log says where it compacted
        return first is not None
    sent = branch.history[branch.shared : first.length]
    opening = [block for blocks in state.archive.read(sent) for block in blocks]
    earlier = [b for b in state.branches.values() if b.thread == branch.thread and b.number < branch.number]
    summarized = summaries.summarized(state, earlier, opening)
    return summaries.has_providers_summary(opening) or any(
        parent.number in (each.number, _rewound_from(each)) for each in summarized
    )


def _rewound_from(branch: BranchState) -> int | None:
    return branch.parent if branch.kind == Kind.REWIND else None


def _is_proven(state: SessionState, branch: BranchState) -> bool:
    """Whether the branch is known to be a compaction of its parent."""
    if branch.kind != Kind.COMPACTION:
        return False
    return branch.route.proven or not branch.route.live or _is_earlier_proven(state, branch)


def _new_in(state: SessionState, child: BranchState, parent: BranchState) -> list[Message]:
    old = set(ranges.unpack(parent.path))
    return [state.messages[slot] for slot in ranges.unpack(child.path) if slot not in old]


def _opening(messages: list[Message]) -> list[Message]:
    """Those before the first call, or the first reply that passed through us: a summary may pose as a reply."""
    return list(takewhile(lambda message: not message.made_on and not message.paired, messages))


def leaves_at(state: SessionState, parent: BranchState, last_shared: int) -> int:
    """The seq from which a branch's messages are its own, for one that shares them up to the slot `last_shared`."""
    return min((slot for slot in ranges.unpack(parent.path) if slot > last_shared), default=len(state.messages))


def _after_leaving(state: SessionState, child: BranchState, parent: BranchState) -> Iterator[int]:
    """The seqs of what the parent sent after the child left it. The child's ledger may name them all the same."""
    left = leaves_at(state, parent, max(ranges.unpack(child.path)[: child.shared], default=-1))
    entries = (state.entries[seq] for seq in ranges.unpack(parent.entry_seqs))
    edits = (entry.seq for entry in entries if isinstance(entry, Edited))
    return (seq for seq in chain(ranges.unpack(parent.path), edits) if seq >= left)


def compacted_from(state: SessionState, branch: BranchState) -> Iterator[BranchState]:
    """The branches that hold what the client's own compactions took out of this one, latest first. For people."""
    for child, parent in _lineage(state, branch):
        if child.kind == Kind.SUBAGENT or (child.kind == Kind.FORK and not child.shared):
            return
        if child.kind == Kind.COMPACTION:
            yield parent


@cached(LRUCache(1024), key=lambda state, branch: (state.id, state.epoch, branch.number), lock=threading.Lock())
def compacted_tokens(state: SessionState, branch: BranchState) -> int:
    """Of the messages that those compactions took out, on the provider's scale. It is settled once a branch starts."""
    tokens = 0.0
    counted = set[int]()
    for earlier in compacted_from(state, branch):
        counted = counted or set(ranges.unpack(branch.path))
        slots = set(ranges.unpack(earlier.path)) - counted
        tokens += earlier.meter.scale * sum(state.messages[slot].tokens for slot in slots)
        counted |= slots
    return round(tokens)


def tainted(state: SessionState, branch: BranchState, claimed: frozenset[int]) -> Tainted:
    """What in this branch's ledger was made from more than the `claimed` seqs."""
    slots = {state.messages[seq].slot for seq in claimed}
    entries = [(seq, state.entries[seq]) for seq in ranges.unpack(branch.entry_seqs)]
    # For each slot that once held other words than those claimed, the entry that says when it last changed.
    changed = {
        entry.slot: seq
        for seq, entry in entries
        if isinstance(entry, Edited) and entry.change != "respelled" and entry.slot not in claimed
    }
    found = Tainted(list(_tainted_rounds(state, branch, slots, changed)))
    slots.update(_hidden(branch, slots))
    slots.difference_update(seq for rounds in found.rounds for seq in rounds.messages)
    planned = _planned_after(state, branch) if changed else {}
    for applied in branch.ledger.revisions:
        if not (fold := applied.change.fold):
            continue
        covered = ranges.unpack(fold.covers)
        outdated = any(changed[slot] > planned.get(applied.revision, -1) for slot in changed.keys() & covered)
        if found.revisions or outdated or not slots.issuperset(covered):
            found.revisions.append(applied)
    return found


def _tainted_rounds(
    state: SessionState, branch: BranchState, slots: set[int], changed: dict[int, int]
) -> Iterator[Rounds]:
    """A round's search could quote anything that was in its scope at the time."""
    wide = bool(branch.thread) or not branch.route.checked  # that scope reached past the history of the moment
    searched = [branch, *compacted_from(state, branch)] if wide else []
    oldest = _oldest(slot for each in searched for slot in _ever_held(each) - slots)
    strangers = [
        (set(ranges.unpack(parent.entry_seqs)), _oldest(_ever_held(parent) - slots))
        for child, parent in _lineage(state, branch)
        if parent.thread != child.thread
    ]
    for seq in ranges.unpack(branch.entry_seqs):
        entry = state.entries[seq]
        if isinstance(entry, Rounds) and (reply := entry.replaces[0]) in slots and reply in branch.ledger.rounds:
            inherited = min((first for seqs, first in strangers if seq in seqs), default=math.inf)
            edited = _oldest(slot for slot, when in changed.items() if wide or when > seq)
            if min(oldest, inherited, edited) <= entry.replaces[-1] or not slots.issuperset(entry.replaces):
                yield entry


def _planned_after(state: SessionState, branch: BranchState) -> dict[int, int]:
    """For each revision in force, the seq of the newest ledger entry that its plan had seen."""
    ledgers = {each.id: each.entry_seqs for each in state.branches.values()}
    numbers = [applied.revision for applied in branch.ledger.revisions]
    rows = Revision.objects.filter(session_id=state.id, number__in=numbers).values_list("number", "branch", "entries")
    return {number: max(ranges.unpack(ledgers[pk])[:entries], default=-1) for number, pk, entries in rows}


def _oldest(slots: Iterable[int]) -> float:
    return min(slots, default=math.inf)


def _ever_held(branch: BranchState) -> set[int]:
    return branch.ledger.omitted.union(ranges.unpack(branch.path))


def _hidden(branch: BranchState, slots: set[int]) -> list[int]:
    return [seq for slot, hidden in branch.ledger.rounds.items() if slot in slots for seq in hidden]


def _lineage(state: SessionState, branch: BranchState) -> Iterator[tuple[BranchState, BranchState]]:
    """Each branch with its parent, from this one up."""
    while branch.parent is not None:
        parent = state.branch(branch.parent)
        yield branch, parent
        branch = parent
