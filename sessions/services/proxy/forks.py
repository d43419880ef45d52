"""What a new conversation takes over from one whose history it begins with: folds, ids, and so the provider's cache."""

import copy

from msgspec import Struct, structs

from sessions.engine.conditions.meter import Meter
from sessions.engine.history import placement, ranges
from sessions.engine.history.items import items_in
from sessions.engine.history.ledger import Applied, DroppedThinking, Edited, Entry, Fold, Note, Rounds, Unlinked
from sessions.engine.history.messages import Message
from sessions.models import Branch, Revision
from sessions.models import Entry as EntryRow
from sessions.services.archive import contents, scope, store
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.proxy.arrivals import Arrival
from sessions.services.revisions import lifecycle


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


def take(session_id: int, arrival: Arrival, rounds: bool) -> Inheritance | None:
    with store.reading(session_id) as state:
        tree = scope.tree(state)
        parent, length = placement.longest_prefix(tree, arrival)
        if not parent:
            return None
        fork = placement.fork(tree, parent, length, rounds=rounds)
        branch = state.branch(parent.number)
        entries = [(state.entry_ats[seq], state.entries[seq]) for seq in fork.entries]
        if fork.unlinked:
            entries.append((0, Unlinked(fork.unlinked)))
        if any(isinstance(entry, Applied) and _names_files(entry.change.fold) for _, entry in entries):
            entries = [(at, entry) for at, entry in entries if not isinstance(entry, Applied)]
        history = fork.shared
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
    return bool(fold and fold.names_file)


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
            moved = {-1: -1, fold.cut: len(slots)} | slots  # a fork may end just before the tail
            sections = tuple(structs.replace(section, slot=moved[section.slot]) for section in fold.sections)
            fold = structs.replace(fold, cut=moved[fold.cut], sections=sections)
            fold = structs.replace(fold, span=runs(fold.span), covers=runs(fold.covers), quotes=runs(fold.quotes))
            return structs.replace(entry, change=structs.replace(entry.change, fold=fold))
    return entry
