"""A revision's life inside a session's transaction: proposed, approved, applied."""

from collections.abc import Set
from datetime import UTC, datetime
from typing import Any

import msgspec
from django.db.models import Max
from django.utils import timezone

from sessions.engine.conditions.economics import Figures, price_change
from sessions.engine.conditions.situation import Plan, Situation
from sessions.engine.history import ranges
from sessions.engine.history.items import items_in
from sessions.engine.history.ledger import Applied, Change, Edited, Undone, Unlinked, Withdrawn
from sessions.engine.history.surface import Surface
from sessions.engine.planning import summaries
from sessions.engine.planning.observations import reset_waste
from sessions.errors import Stale
from sessions.models import Entry, Revision
from sessions.services.archive import events
from sessions.services.archive.branches import BranchState
from sessions.services.archive.codecs import compress, decompress, pack, unpack
from sessions.services.archive.state import SessionState
from sessions.services.revisions import memory, records

State = Revision.State


def change_of(revision: Revision) -> Change:
    """Empty for an automatic revision that was replaced before anyone saw it."""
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


def is_stale(state: SessionState, branch: BranchState, plan: Plan, situation: Situation) -> bool:
    """`situation` is the one that it was planned in."""
    if plan.version != branch.ledger.version or removes_pinned(state, plan.change, state.pinned):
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
        supersede(state, branch, reason)
    return cut


def propose(
    state: SessionState,
    branch: BranchState,
    plan: Plan,
    situation: Situation,
    automatic: bool,
    asked_by: int | None = None,
) -> Revision:
    """Make a plan the branch's open revision. `situation` is the one that it was planned in."""
    if is_stale(state, branch, plan, situation):
        raise Stale("The session changed while this was being planned. Try again.")
    supersede(state, branch, "replanned")
    state.flush()
    fold = plan.change.fold
    at = datetime.fromtimestamp(situation.now, UTC)
    newest = Revision.objects.filter(session_id=state.id).aggregate(number=Max("number"))["number"]
    kind = "release"
    if fold:
        kind = "summary" if fold.summary else "fold"
    revision = state.open[branch.number] = Revision.objects.create(
        session_id=state.id, branch_id=branch.id, number=(newest or 0) + 1,
        state=State.APPROVED if automatic else State.PROPOSED, automatic=automatic, asked_by_id=asked_by,
        kind=kind, cause=plan.cause,
        version=plan.version, length=len(situation.surface.history), entries=len(situation.surface.ledger.entries),
        packed=compress(pack(plan.change)), figures=msgspec.to_builtins(plan.figures), created_at=at, changed_at=at,
    )  # fmt: skip
    records.write(revision, plan.change)
    kind = "folding" if automatic else "would-fold"
    events.log(state, branch.number, kind, plan.cause, situation, revision.number, **_shape(plan.change, plan.figures))
    return revision


def move(state: SessionState, revision: Revision, to: Revision.State, **values: object) -> None:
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
    for number, waiting in list(state.open.items()):
        if waiting.pk == revision.pk:
            del state.open[number]
            if to in Revision.OPEN:
                state.open[number] = Revision.objects.get(pk=revision.pk)


def supersede(state: SessionState, branch: BranchState, reason: str) -> None:
    if revision := state.open.get(branch.number):
        move(state, revision, State.SUPERSEDED, **({"packed": b""} if revision.automatic else {}))
        if revision.automatic:
            records.erase(revision)
        events.log(state, branch.number, "superseded", reason, revision=revision.number)


def hand_over(state: SessionState, parent: BranchState, branch: BranchState) -> None:
    """The conversation has moved to `branch`. An open revision follows it if all that it covers came along."""
    if not (revision := state.open.get(parent.number)):
        return
    fold = change_of(revision).fold
    came_along = fold is None or any(message.slot >= fold.cut for message in branch.history[-1:])
    if not came_along or revision.version != branch.ledger.version or branch.kind == "compaction":
        supersede(state, parent, branch.kind)
        return
    state.flush()
    length = min(revision.length, branch.length)
    entries = len(branch.ledger.entries)
    Revision.objects.filter(pk=revision.pk).update(branch_id=branch.id, length=length, entries=entries)
    del state.open[parent.number]
    state.open[branch.number] = Revision.objects.get(pk=revision.pk)


def apply(state: SessionState, branch: BranchState, situation: Situation, at: int | None = None) -> None:
    """Put the branch's approved revision into its ledger. `at` is the seq of the first message of this request."""
    revision = state.open[branch.number]
    before = situation.surface
    meter = branch.meter
    change = change_of(revision)
    asked = dict(branch.ledger.queued)
    if revision.version != branch.ledger.version:
        supersede(state, branch, "stale")
        return
    if _outdated(state, branch, change, revision.entries):
        supersede(state, branch, "client_edit")
        return
    seq = state.enter(branch, Applied(revision.number, change), at)
    after = branch.surface
    figures = price_change(before, after, meter, situation.prices)
    folded = {p.item for m in after.line if m.slot in branch.ledger.covered for p in m.parts} if asked else set()
    if settled := tuple(item for item in branch.ledger.queued if item in folded):
        state.enter(branch, Withdrawn(settled), at)
    state.flush()
    entry = Entry.objects.get(session_id=state.id, seq=seq)
    when = datetime.fromtimestamp(situation.now, UTC)
    move(state, revision, State.APPLIED, entry=entry, packed=b"", figures=msgspec.to_builtins(figures), changed_at=when)
    reset_waste(meter)
    by = revision.decided_by.get_username() if revision.decided_by else ""
    if fold := change.fold:
        meter.held = False
        summaries.expect(meter, figures.before, after.tokens, fold.summary)
        kind = "summarized" if fold.summary else "folded"
        events.log(
            state, branch.number, kind, revision.cause, situation, revision.number, by, **_shape(change, figures)
        )
        memory.feed(state, revision)
    if change.releases:
        items = [release.item for release in change.releases]
        requests = dict.fromkeys(asked[item] for item in items if item in asked)
        events.log(
            state, branch.number, "released", revision.cause, situation, revision.number, by, items=items,
            fewer=round(_released_tokens(before, after, set(items)) * meter.scale), waiting=list(branch.ledger.queued),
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
