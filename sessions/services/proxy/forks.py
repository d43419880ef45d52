"""What a new conversation takes over from one whose history it begins with: folds, ids, and so the provider's cache."""

import copy

from msgspec import Struct, structs

from sessions.engine.conditions.meter import Meter
from sessions.engine.history import ranges
from sessions.engine.history.alignment import common_prefix
from sessions.engine.history.items import items_in
from sessions.engine.history.ledger import Applied, DroppedThinking, Edited, Entry, Fold, Note, Rounds, Tools, Unlinked
from sessions.engine.history.messages import Message
from sessions.models import Branch, Revision
from sessions.models import Entry as EntryRow
from sessions.services.archive import contents, scope, store
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.proxy.arrivals import Arrival
from sessions.services.revisions import lifecycle

BRANCHES = 32  # the most recent that are compared with a request


class Prefix(Struct, frozen=True):
    """The messages that a request presents exactly as a branch has them."""

    branch: BranchState
    length: int


class Inheritance(Struct, frozen=True, kw_only=True):
    """A prefix with all that was derived from it alone, lifted out of its session."""

    session_id: int
    history: list[Message]
    hidden: list[Message]
    stored: dict[int, contents.Stored]  # by seq
    entries: list[tuple[int, Entry]]  # each with the seq of the first message after it
    revisions: list[Revision]
    pinned: frozenset[int]
    meter: Meter
    route: Route


def longest_prefix(state: SessionState, arrival: Arrival) -> Prefix | None:
    """None unless it holds a reply: before that, nothing has been derived."""
    branches = [branch for branch in state.branches.values() if branch.protocol == arrival.wire.NAME]
    best = None
    for branch in sorted(branches, key=lambda branch: branch.rank, reverse=True)[:BRANCHES]:
        length = common_prefix(branch.history, arrival.identities)
        if length > (best.length if best else 0):
            best = Prefix(branch, length)
    replied = best and any(identity.role == "assistant" for identity in arrival.identities[: best.length])
    return best if replied else None


def inheritable(state: SessionState, prefix: Prefix, rounds: bool = True) -> list[int]:
    """The seqs of the ledger entries that were derived from the prefix and from nothing else.

    Without `rounds`, hidden rounds stay behind, as they must where it is not clear whose reply this is.
    """
    branch = prefix.branch
    history = branch.history[: prefix.length]
    slots = {message.slot for message in history}
    claimed = (message.seq for message in history if rounds or message.slot not in branch.ledger.rounds)
    tainted = scope.tainted(state, branch, frozenset(claimed))
    in_force = {applied.revision for applied in branch.ledger.revisions}
    in_force -= {applied.revision for applied in tainted.revisions}
    left = branch.history[prefix.length].slot if prefix.length < branch.length else len(state.messages)

    def passes(seq: int) -> bool:
        match entry := state.entries[seq]:
            case Tools() | DroppedThinking() | Unlinked():
                return True
            case Note(after=slot) | Edited(slot=slot):
                return slot in slots
            case Rounds():
                reply = entry.replaces[0]
                return rounds and reply in slots and reply in branch.ledger.rounds and entry not in tainted.rounds
            case Applied():
                return entry.revision in in_force and state.entry_ats[seq] <= left
        return False

    return list(filter(passes, ranges.unpack(branch.entry_seqs)))


def lost_rounds(prefix: Prefix, entries: list[Entry]) -> list[Entry]:
    """An entry for the replies that come without the hidden rounds which they had."""
    kept = {slot for entry in entries if isinstance(entry, Rounds) for slot in entry.replaces}
    history = prefix.branch.history[: prefix.length]
    lost = tuple(m.slot for m in history if m.slot in prefix.branch.ledger.rounds and m.slot not in kept)
    return [Unlinked(lost)] if lost else []


def take(session_id: int, arrival: Arrival, rounds: bool) -> Inheritance | None:
    with store.reading(session_id) as state:
        if not (prefix := longest_prefix(state, arrival)):
            return None
        branch = prefix.branch
        entries = [(state.entry_ats[seq], state.entries[seq]) for seq in inheritable(state, prefix, rounds)]
        entries += [(0, entry) for entry in lost_rounds(prefix, [entry for _, entry in entries])]
        if any(isinstance(entry, Applied) and _names_files(entry.change.fold) for _, entry in entries):
            entries = [(at, entry) for at, entry in entries if not isinstance(entry, Applied)]
        history = branch.history[: prefix.length]
        hidden = [state.messages[seq] for _, entry in entries if isinstance(entry, Rounds) for seq in entry.messages]
        numbers = [entry.revision for _, entry in entries if isinstance(entry, Applied)]
        return Inheritance(
            session_id=session_id,
            history=history,
            hidden=hidden,
            stored=contents.stored_rows(session_id, [message.seq for message in history + hidden]),
            entries=entries,
            revisions=list(Revision.objects.filter(session_id=session_id, number__in=numbers)),
            pinned=state.pinned & items_in(history + hidden),
            meter=copy.deepcopy(branch.meter),
            route=branch.route,
        )


def _names_files(fold: Fold | None) -> bool:
    """Such a fold sends the model to its first session's files, which go on growing."""
    return fold is not None and fold.names_files


def settle(state: SessionState, arrival: Arrival, inheritance: Inheritance) -> None:
    """Start an empty session with it. Items keep their ids, since the inherited texts use them."""
    messages = sorted(inheritance.history + inheritance.hidden, key=lambda message: message.slot)
    slots = {message.slot: n for n, message in enumerate(messages)}
    for message in messages:
        state.copy_message(message, inheritance.stored[message.seq])
    branch = state.add_branch(Branch.Kind.MAIN, arrival.wire.NAME, arrival.thread)
    branch.meter = inheritance.meter
    branch.route = structs.replace(inheritance.route, checked=True)
    state.extend(branch, [state.messages[slots[message.slot]] for message in inheritance.history])
    state.changes["pinned"] = sorted(inheritance.pinned)
    applied = {}
    for at, entry in inheritance.entries:
        if moved := _renumbered(entry, slots):
            seq = state.enter(branch, moved, sum(slot < at for slot in slots) if isinstance(moved, Applied) else 0)
            if isinstance(moved, Applied):
                applied[moved.revision] = seq
    if state.editing:
        _copy_revisions(state, branch, inheritance.revisions, applied)


def _copy_revisions(state: SessionState, branch: BranchState, rows: list[Revision], seqs: dict[int, int]) -> None:
    _ = branch.surface  # it is slow to build, and other writers wait from `flush` on
    state.flush()
    for revision in rows:
        seq = seqs[revision.number]
        revision.pk = None
        revision.session_id = state.id
        revision.branch_id = branch.id
        revision.state = Revision.State.APPLIED
        revision.entry = EntryRow.objects.get(session_id=state.id, seq=seq)
        revision.entries = seq
        revision.length = min(revision.length, branch.length)
        revision.save(force_insert=True)
    if rows:
        lifecycle.record_all(state.id)


def _renumbered(entry: Entry, slots: dict[int, int]) -> Entry | None:
    def each(old: list[int] | tuple[int, ...]) -> tuple[int, ...]:
        return tuple(slots[slot] for slot in old if slot in slots)

    def runs(old: ranges.Ranges) -> ranges.Ranges:
        return ranges.pack(each(ranges.unpack(old)))

    match entry:
        case Edited():  # only the version that the client presents comes along
            return None
        case Note():
            return structs.replace(entry, after=slots[entry.after])
        case Rounds():
            return Rounds(each(entry.replaces), each(entry.messages))
        case Unlinked():
            return Unlinked(each(entry.slots))
        case DroppedThinking():
            return DroppedThinking(runs(entry.slots))
        case Applied() if fold := entry.change.fold:
            cut = slots.get(fold.cut, len(slots))
            sections = tuple((slots[slot], tokens) for slot, tokens in fold.sections)
            fold = structs.replace(fold, name=fold.tier, cut=cut, sections=sections)
            fold = structs.replace(fold, span=runs(fold.span), covers=runs(fold.covers), quotes=runs(fold.quotes))
            return structs.replace(entry, change=structs.replace(entry.change, fold=fold))
    return entry
