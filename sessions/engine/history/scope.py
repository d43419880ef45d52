"""What a conversation's model may be given: the text that this conversation sent or received, and no other's.

A branch may read:

1. the messages that it presents now, with the hidden rounds behind their replies. With no id, that is all;
2. with an id, also what it once held and the client has since edited or left out;
3. and likewise what each earlier branch held, if the client is proven to have compacted that one into this.

Under 2 and 3 it never reads another thread's messages, nor what a parent went on to after the branch left it. So after
a rewind, the abandoned messages stay in the archive for people, and the model's tools cannot find them.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from msgspec import Struct

from sessions.engine.history import ranges
from sessions.engine.history.branches import Line, Tree
from sessions.engine.history.ledger import Applied, DroppedThinking, Edited, Note, Rounds, Tools, Unlinked
from sessions.engine.history.messages import Message


class ForeignEntries(Struct):
    """Ledger entries that may quote text which a conversation may not read."""

    rounds: list[Rounds] = []
    revisions: list[Applied] = []


def readable(tree: Tree, branch: Line) -> frozenset[int]:
    """The seqs of the messages that the branch may read."""
    seqs = {message.seq for message in branch.history}
    seqs.update(_hidden(branch, {message.slot for message in branch.history}))
    if not branch.thread:
        return frozenset(seqs)
    barred = set[int]()  # slots of another thread, and those that a parent gained after it was compacted
    left_behind = set[int]()  # seqs that a parent gained after a rewind or a retry left it
    for child, parent in tree.lineage(branch):
        if parent.thread != branch.thread:
            barred.update(ranges.unpack(parent.path))
        elif tree.is_proven(child.number):
            began = _oldest(message.slot for message in _new_in(tree, child, parent))
            barred.update(slot for slot in ranges.unpack(parent.path) if slot > began)
        else:
            left_behind.update(_after_leaving(tree, child, parent))
    for own in _own_branches(tree, branch):
        slots = (own.ledger.omitted - left_behind).union(ranges.unpack(own.path)) - barred
        edits = {entry.seq for entry in own.ledger.entries if isinstance(entry, Edited) and entry.slot in slots}
        seqs.update(slots, edits - left_behind, _hidden(own, slots))
    return frozenset(seqs)


def _own_branches(tree: Tree, branch: Line) -> Iterator[Line]:
    """The branch, and those that its conversation is proven to have compacted away."""
    yield branch
    held = _ever_held(branch)
    for child, parent in tree.lineage(branch):
        if parent.thread != branch.thread:
            return
        if not tree.is_proven(child.number):
            continue
        new = _new_in(tree, child, parent)
        # A summary may pose as a reply, so the opening runs to the first call or the first reply that we saw made.
        opening = list(takewhile(lambda message: not message.made_on and not message.paired, new))
        if new and held.isdisjoint(message.slot for message in new[max(len(opening) - 1, 0) :]):
            continue  # it left before the summary
        held = _ever_held(parent)
        yield parent


def _new_in(tree: Tree, child: Line, parent: Line) -> list[Message]:
    old = set(ranges.unpack(parent.path))
    return [tree.messages[slot] for slot in ranges.unpack(child.path) if slot not in old]


def _after_leaving(tree: Tree, child: Line, parent: Line) -> Iterator[int]:
    """The seqs of what the parent sent after the child left it. The child's ledger may name them all the same."""
    left = tree.first_after(parent, max(ranges.unpack(child.path)[: child.shared], default=-1))
    entries = (tree.entries[seq] for seq in ranges.unpack(parent.entry_seqs))
    edits = (entry.seq for entry in entries if isinstance(entry, Edited))
    return (seq for seq in chain(ranges.unpack(parent.path), edits) if seq >= left)


def derived_from_prefix(tree: Tree, branch: Line, length: int, rounds: bool) -> list[int]:
    """The seqs of the ledger entries that were made from the branch's first `length` messages, and nothing else."""
    history = branch.history[:length]
    slots = {message.slot for message in history}
    claimed = (message.seq for message in history if rounds or message.slot not in branch.ledger.rounds)
    foreign = foreign_entries(tree, branch, frozenset(claimed))
    in_force = {applied.revision for applied in branch.ledger.revisions}
    in_force -= {applied.revision for applied in foreign.revisions}
    left = next((message.slot for message in branch.history[length:]), len(tree.messages))

    def passes(seq: int) -> bool:
        match entry := tree.entries[seq]:
            case Tools() | DroppedThinking() | Unlinked():
                return True
            case Note(after=slot) | Edited(slot=slot):
                return slot in slots
            case Rounds():
                reply = entry.replaces[0]
                return rounds and reply in slots and reply in branch.ledger.rounds and entry not in foreign.rounds
            case Applied():
                return entry.revision in in_force and tree.entry_ats[seq] <= left
        return False

    return list(filter(passes, ranges.unpack(branch.entry_seqs)))


def foreign_entries(tree: Tree, branch: Line, claimed: frozenset[int]) -> ForeignEntries:
    """Returns the hidden rounds and folds of this branch that may quote any message but the `claimed` seqs."""
    slots = {tree.messages[seq].slot for seq in claimed}
    entries = [(seq, tree.entries[seq]) for seq in ranges.unpack(branch.entry_seqs)]
    # For each slot that once held other words than those claimed, the entry that says when it last changed.
    changed = {
        entry.slot: seq
        for seq, entry in entries
        if isinstance(entry, Edited) and entry.change != "respelled" and entry.slot not in claimed
    }
    found = ForeignEntries(list(_foreign_rounds(tree, branch, slots, changed)))
    slots.update(_hidden(branch, slots))
    slots.difference_update(seq for rounds in found.rounds for seq in rounds.messages)
    planned = tree.planned_after(branch.number) if changed else {}
    for applied in branch.ledger.revisions:
        if not (fold := applied.change.fold):
            continue
        covered = ranges.unpack(fold.covers)
        outdated = any(changed[slot] > planned.get(applied.revision, -1) for slot in changed.keys() & covered)
        if found.revisions or outdated or not slots.issuperset(covered):
            found.revisions.append(applied)
    return found


def _foreign_rounds(tree: Tree, branch: Line, slots: set[int], changed: dict[int, int]) -> Iterator[Rounds]:
    """The hidden rounds that could read more than these slots when they ran, since a search may quote any of it."""
    wide = bool(branch.thread) or not branch.route.checked  # whether they could read under the rules 2 and 3
    searched = [branch, *tree.compacted_from(branch)] if wide else []
    oldest = _oldest(slot for each in searched for slot in _ever_held(each) - slots)
    strangers = [
        (set(ranges.unpack(parent.entry_seqs)), _oldest(_ever_held(parent) - slots))
        for child, parent in tree.lineage(branch)
        if parent.thread != child.thread
    ]
    for seq in ranges.unpack(branch.entry_seqs):
        entry = tree.entries[seq]
        if isinstance(entry, Rounds) and (reply := entry.replaces[0]) in slots and reply in branch.ledger.rounds:
            inherited = _oldest(first for seqs, first in strangers if seq in seqs)
            edited = _oldest(slot for slot, when in changed.items() if wide or when > seq)
            if min(oldest, inherited, edited) <= entry.replaces[-1] or not slots.issuperset(entry.replaces):
                yield entry


def _oldest(slots: Iterable[float]) -> float:
    return min(slots, default=math.inf)


def _ever_held(branch: Line) -> set[int]:
    return branch.ledger.omitted.union(ranges.unpack(branch.path))


def _hidden(branch: Line, slots: set[int]) -> list[int]:
    """Returns the seqs of the hidden rounds behind the replies in these slots."""
    return [seq for slot, hidden in branch.ledger.rounds.items() if slot in slots for seq in hidden]
