"""A revision's life inside a session's transaction: proposed, approved, applied."""

from collections.abc import Set
from datetime import UTC, datetime
from typing import Any

import msgspec
from django.db.models import Max
from django.utils import timezone
from msgspec import Struct

from sessions.engine.conditions.economics import Figures
from sessions.engine.conditions.situation import Plan, Situation
from sessions.engine.history import ranges
from sessions.engine.history.items import items_in
from sessions.engine.history.ledger import Applied, Change, Edited, Undone, Unlinked, Withdrawn
from sessions.engine.history.surface import Surface
from sessions.engine.planning import summaries
from sessions.engine.planning.observations import reset_waste
from sessions.engine.planning.pricing import price_change
from sessions.errors import Stale
from sessions.models import Entry, Revision
from sessions.services.archive import events, scope
from sessions.services.archive.branches import BranchState
from sessions.services.archive.codecs import compress, decompress, pack, unpack
from sessions.services.archive.state import SessionState
from sessions.services.revisions import memory, records

State = Revision.State


class Origin(Struct, frozen=True):
    """Who asked for a revision, and how. By default the planner did."""

    person: int | None = None
    dry_run: bool = False
    pins: tuple[int, ...] = ()
    unpins: tuple[int, ...] = ()
    replaces: int | None = None  # the number of the proposal that it reworks

    @classmethod
    def reworking(cls, revision: Revision, person: int) -> "Origin":
        return cls(person, revision.dry_run, tuple(revision.pins), tuple(revision.unpins), revision.number)


PLANNER = Origin()


def change_of(revision: Revision) -> Change:
    """Returns a revision's change, which is empty if it was automatic and was replaced before anyone saw it."""
    if revision.entry:
        applied: Applied = unpack(decompress(revision.entry.packed), Applied)
        return applied.change
    return unpack(decompress(revision.packed), Change) if revision.packed else Change()


def record_all(session_id: int) -> None:
    """Write the rows of a session whose revisions were copied in: a fork, or an imported export."""
    for revision in Revision.objects.filter(session_id=session_id).select_related("entry").order_by("number"):
        records.write(revision, change_of(revision))


def figures_of(revision: Revision) -> Figures:
    return msgspec.convert(revision.figures, Figures)


def pending(state: SessionState, branch: BranchState) -> list[Revision]:
    """The branch's open revision, and its dry runs."""
    found = [revision for revision in state.dry_runs if revision.branch_id == branch.id]
    return [state.open[branch.number], *found] if branch.number in state.open else found


def removes_pinned(state: SessionState, change: Change, pinned: frozenset[int]) -> bool:
    if not pinned:
        return False
    span = ranges.unpack(change.fold.span) if change.fold else []
    released = {release.item for release in change.releases}
    if not pinned.isdisjoint(released):
        return True
    for message in state.messages if released else [state.messages[slot] for slot in span]:
        calls = {part.call for part in message.parts if part.kind == "result" and part.item in released}
        if any(p.item in pinned and (p.call in calls or message.slot in span) for p in message.parts):
            return True
    return False


def is_stale(state: SessionState, branch: BranchState, plan: Plan, situation: Situation, origin: Origin) -> bool:
    """Whether the session has changed so that a plan made in `situation` can no longer be proposed."""
    if plan.version != branch.ledger.version:
        return True
    if removes_pinned(state, plan.change, state.pinned.difference(origin.unpins)):
        return True
    cancelled = situation.queued - branch.ledger.queued.keys()
    if hides(plan.change, set(), cancelled):
        return True
    undecided = [revision.number for revision in pending(state, branch) if revision.state == State.PROPOSED]
    if origin.replaces is not None and origin.replaces not in undecided:
        return True
    return _outdated(state, branch, plan.change, len(situation.surface.ledger.entries))


def hides(change: Change, slots: Set[int], items: Set[int]) -> bool:
    """Whether it folds any of these slots or releases any of these items."""
    covered = ranges.unpack(change.fold.covers) if change.fold and slots else ()
    return not slots.isdisjoint(covered) or any(release.item in items for release in change.releases)


def _outdated(state: SessionState, branch: BranchState, change: Change, seen: int) -> bool:
    """Whether the client has changed what this would hide, since the ledger had `seen` entries."""
    later = branch.ledger.entries[seen:]
    harmless = ("respelled", "pruned") if branch.thread else ("respelled",)
    edited = {entry.slot for entry in later if isinstance(entry, Edited) and entry.change not in harmless}
    unlinked = any(isinstance(entry, Unlinked) for entry in later)
    return unlinked or hides(change, edited, items_in(state.messages[slot] for slot in edited))


def obstacle(state: SessionState, branch: BranchState, revision: Revision, change: Change) -> str:
    """Why a pending revision can no longer apply, or "" if it can."""
    if revision.version != branch.ledger.version:
        return "ledger_changed"
    return "client_edit" if _outdated(state, branch, change, revision.entries) else ""


def withdraw(state: SessionState, branch: BranchState, stale: list[Applied], reason: str) -> int | None:
    """Undo revisions that no longer fit the history, and the folds built on them. Returns the cut of the last fold."""
    cut = None
    for applied in branch.ledger.revisions:
        fold = applied.change.fold
        if applied not in stale and not (fold and cut is not None):
            continue
        cut = fold.cut if fold else cut
        state.enter(branch, Undone(applied.revision), at=0)  # a rewind must not bring it back
        events.log(state, branch.number, "undone", reason, revision=applied.revision)
        if state.editing:
            row = Revision.objects.filter(session_id=state.id, number=applied.revision, branch__thread=branch.thread)
            row.filter(state=State.APPLIED).update(state=State.UNDONE, changed_at=timezone.now())
    if stale and state.editing:
        supersede_all(state, branch, reason)
    return cut


def propose(
    state: SessionState,
    branch: BranchState,
    plan: Plan,
    situation: Situation,
    automatic: bool,
    origin: Origin = PLANNER,
) -> Revision:
    """Make a plan the branch's open revision, or a dry run beside it. `situation` is the one that it was planned in."""
    if is_stale(state, branch, plan, situation, origin):
        raise Stale("The session changed while this was being planned. Try again.")
    for earlier in pending(state, branch):
        if _gives_way(earlier, plan, origin):
            drop(state, branch, earlier, "replanned")
    state.flush()
    fold = plan.change.fold
    at = datetime.fromtimestamp(situation.now, UTC)
    newest = Revision.objects.filter(session_id=state.id).aggregate(number=Max("number"))["number"]
    kind = "release"
    if fold:
        kind = "summary" if fold.summary else "fold"
    revision = Revision.objects.create(
        session_id=state.id, branch_id=branch.id, number=(newest or 0) + 1,
        state=State.APPROVED if automatic else State.PROPOSED, automatic=automatic, asked_by_id=origin.person,
        dry_run=origin.dry_run, pins=list(origin.pins), unpins=list(origin.unpins), kind=kind, cause=plan.cause,
        version=plan.version, length=len(situation.surface.history), entries=len(situation.surface.ledger.entries),
        packed=compress(pack(plan.change)), figures=msgspec.to_builtins(plan.figures), created_at=at, changed_at=at,
    )  # fmt: skip
    _remember(state, branch, revision)
    records.write(revision, plan.change)
    kind = "folding" if automatic else "would-fold"
    by = revision.asked_by.get_username() if revision.asked_by else ""
    shape = _shape(plan.change, plan.figures)
    events.log(state, branch.number, kind, plan.cause, situation, revision.number, by, **shape)
    return revision


def _gives_way(earlier: Revision, plan: Plan, origin: Origin) -> bool:
    """A dry run replaces nothing but what it reworks, and the same person's last one of its kind."""
    if earlier.number == origin.replaces:
        return True
    if earlier.is_preview:
        return (earlier.cause, earlier.asked_by_id) == (plan.cause, origin.person)
    return not origin.dry_run


def move(state: SessionState, branch: BranchState, revision: Revision, to: Revision.State, **values: object) -> None:
    sources = [source for source, targets in Revision.MOVES.items() if to in targets]
    values = {"state": to, "changed_at": timezone.now()} | values
    if not Revision.objects.filter(pk=revision.pk, state__in=sources).update(**values):
        now = Revision.objects.get(pk=revision.pk).state
        raise Stale(
            "Revision {revision} is {state}, so it cannot be {new_state}.",
            revision=revision.number,
            state=now,
            new_state=to,
        )
    _forget(state, revision)
    if to in Revision.OPEN:
        _remember(state, branch, Revision.objects.get(pk=revision.pk))


def _remember(state: SessionState, branch: BranchState, revision: Revision) -> None:
    if revision.is_preview:
        state.dry_runs += (revision,)
    else:
        state.open[branch.number] = revision


def _forget(state: SessionState, revision: Revision) -> None:
    state.open = {number: other for number, other in state.open.items() if other != revision}
    state.dry_runs = tuple(other for other in state.dry_runs if other != revision)


def drop(state: SessionState, branch: BranchState, revision: Revision, reason: str, by: str = "") -> None:
    """Supersede one pending revision. Nothing is kept of one that no person had a part in."""
    if revision.automatic and not revision.is_chosen:
        erase(state, branch, revision, State.SUPERSEDED)
    else:
        move(state, branch, revision, State.SUPERSEDED)
    events.log(state, branch.number, "superseded", reason, revision=revision.number, by=by)


def erase(state: SessionState, branch: BranchState, revision: Revision, to: Revision.State) -> None:
    move(state, branch, revision, to, packed=b"")
    records.erase(revision)


def supersede(state: SessionState, branch: BranchState, reason: str, by: str = "") -> None:
    """Drop the branch's open revision, if it has one."""
    if revision := state.open.get(branch.number):
        drop(state, branch, revision, reason, by)


def supersede_all(state: SessionState, branch: BranchState, reason: str, by: str = "") -> None:
    """Drop the branch's open revision and its dry runs, none of which can apply once the ledger has moved on."""
    for revision in pending(state, branch):
        drop(state, branch, revision, reason, by)


def drop_foreign(state: SessionState, branch: BranchState) -> None:
    """Drop the pending folds that quote what this conversation may not read."""
    for revision in pending(state, branch):
        fold = change_of(revision).fold
        if fold and not scope.readable(state, branch).issuperset(ranges.unpack(fold.covers)):
            drop(state, branch, revision, "foreign_text")


def hand_over(state: SessionState, parent: BranchState, branch: BranchState) -> None:
    """The conversation has moved to `branch`. A pending revision follows it if all that it covers came along."""
    for revision in pending(state, parent):
        fold = change_of(revision).fold
        came_along = fold is None or any(message.slot >= fold.cut for message in branch.history[-1:])
        if not came_along or revision.version != branch.ledger.version or branch.kind == "compaction":
            drop(state, parent, revision, branch.kind)
            continue
        state.flush()
        length = min(revision.length, branch.length)
        entries = len(branch.ledger.entries)
        Revision.objects.filter(pk=revision.pk).update(branch_id=branch.id, length=length, entries=entries)
        _forget(state, revision)
        _remember(state, branch, Revision.objects.get(pk=revision.pk))


def apply(state: SessionState, branch: BranchState, situation: Situation, at: int | None = None) -> None:
    """Put the branch's approved revision into its ledger. `at` is the seq of the first message of this request."""
    revision = state.open[branch.number]
    before = situation.surface
    meter = branch.meter
    change = change_of(revision)
    asked = dict(branch.ledger.queued)
    if reason := obstacle(state, branch, revision, change):
        supersede(state, branch, reason)
        return
    seq = state.enter(branch, Applied(revision.number, change), at)
    after = branch.surface
    figures = price_change(situation, after)
    folded = {p.item for m in after.line if m.slot in branch.ledger.covered for p in m.parts} if asked else set()
    if settled := tuple(item for item in branch.ledger.queued if item in folded or item in revision.pins):
        state.enter(branch, Withdrawn(settled), at)
    state.flush()
    entry = Entry.objects.get(session_id=state.id, seq=seq)
    when = datetime.fromtimestamp(situation.now, UTC)
    priced = msgspec.to_builtins(figures)
    move(state, branch, revision, State.APPLIED, entry=entry, packed=b"", figures=priced, changed_at=when)
    supersede_all(state, branch, "ledger_changed")
    reset_waste(meter)
    person = revision.decided_by or revision.asked_by
    by = person.get_username() if person else ""
    if fold := change.fold:
        meter.fold_rejected_at = 0
        summaries.expect(meter, figures.before, after.tokens, fold.summary)
        kind = "summarized" if fold.summary else "folded"
        events.log(
            state, branch.number, kind, revision.cause, situation, revision.number, by, **_shape(change, figures)
        )
        memory.feed(state, revision)
    if change.releases:
        meter.release_rejected_at = 0
        items = [release.item for release in change.releases]
        requests = dict.fromkeys(asked[item] for item in items if item in asked)
        # Beside a fold, the rest of the change is the fold's.
        fewer = figures.before - figures.after
        thinking = figures.thinking_lost
        if fold:
            fewer = round(_released_tokens(before, after, set(items)) * meter.scale)
            thinking = 0
        events.log(
            state, branch.number, "released", revision.cause, situation, revision.number, by, items=items,
            fewer=fewer, thinking=thinking, waiting=list(branch.ledger.queued),
            reasons=[{"by": request.by, "reason": request.reason} for request in requests],
        )  # fmt: skip


def _released_tokens(before: Surface, after: Surface, items: set[int]) -> int:
    """Net of placeholders, and counting a result with its attachments once."""
    old = {piece.message.slot: piece.tokens for piece in before.pieces if piece.message}
    changed = [
        (old.get(piece.message.slot, piece.message.tokens), piece.tokens)
        for piece in after.pieces
        if piece.message and piece.role != "assistant" and any(part.item in items for part in piece.message.parts)
    ]
    return sum(was - now for was, now in changed)


def _shape(change: Change, figures: Figures) -> dict[str, Any]:
    shape: dict[str, Any] = {"before": figures.before, "after": figures.after, "releases": len(change.releases)}
    if fold := change.fold:
        messages = ranges.count(fold.span)
        shape |= {"tier": fold.tier, "start_seq": fold.span[0][0], "end_seq": fold.span[-1][1], "messages": messages}
    return shape
