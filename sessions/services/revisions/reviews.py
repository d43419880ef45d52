"""What a person does to a branch: dry runs, approval, rejection, undo, pins and "Compact now".

Callers have checked that the person may. Each action is safe to repeat.
"""

from django.contrib.auth.models import User
from msgspec import Struct

from sessions.engine.conditions.cuts import Cuts
from sessions.engine.conditions.economics import Figures, price_change
from sessions.engine.conditions.situation import Cause, Decision
from sessions.engine.history.items import items_in
from sessions.engine.history.ledger import Applied, Change, Undone, Withdrawn
from sessions.engine.history.messages import Message
from sessions.engine.history.ranges import unpack
from sessions.engine.planning.observations import reset_waste
from sessions.errors import NotFound, Refused, Stale
from sessions.models import Job, Revision
from sessions.services import jobs
from sessions.services.accounts import audit, callers
from sessions.services.archive import events, snapshots, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.snapshots import Snapshot
from sessions.services.archive.state import SessionState
from sessions.services.revisions import lifecycle, plans
from sessions.services.revisions.lifecycle import change_of

State = Revision.State


class NothingToFold(Refused):
    def __init__(self, decision: Decision) -> None:
        super().__init__(f"Nothing can be folded here ({decision.kind}: {decision.reason}).")
        self.decision = decision


class Preview(Struct):
    """A revision against the branch as it was when it was planned."""

    snapshot: Snapshot
    change: Change  # `change.fold.text` is exactly what the model will read
    figures: Figures
    leaving: list[Message]


def preview(revision: Revision) -> Preview:
    snapshot = snapshots.as_of(revision.session_id, revision.branch.number, revision.length, revision.entries)
    change = lifecycle.change_of(revision)
    leaving = snapshot.surface.ledger.history(unpack(change.fold.span) if change.fold else ())
    return Preview(snapshot, change, lifecycle.figures_of(revision), leaving)


def dry_run(session_id: int, user: User, branch: int | None = None, cut_at: int | None = None) -> Revision:
    """Propose a fold now, in place of any open revision. `cut_at` is the slot of a message that starts the tail."""
    return _propose(session_id, user, branch, "person", cut_at)


def propose_releases(session_id: int, user: User, branch: int | None = None) -> Revision:
    """Propose the queued releases now, whether or not they pay for their cache break."""
    return _propose(session_id, user, branch, "release")


def compact_now(session_id: int, user: User, branch: int | None = None) -> int:
    """Start a summary, or a fold if there is no summary model. Returns the job's id."""
    with store.reading(session_id) as state:
        chosen = state.branch(branch)
        owner = state.owner_id
        number = chosen.number
        version = chosen.ledger.version
    key = f"{session_id}:{number}:compact"
    return jobs.enqueue(
        Job.Kind.SUMMARIZE, owner, session_id, key, branch=number, cause="compact", version=version, person=user.pk
    )


def approve(revision: Revision, user: User) -> None:
    """It applies with the branch's next request."""
    with store.editing(revision.session_id) as state:
        revision.refresh_from_db()
        if revision.state in (State.APPROVED, State.APPLIED):
            return
        if not state.live:
            raise Refused("A fold on an imported session is only a dry run, so it cannot be approved.")
        lifecycle.move(state, revision, State.APPROVED, decided_by=user)
        events.log(state, revision.branch.number, "approved", revision=revision.number, by=user.get_username())
        audit.record(user, "approved", state.id, revision=revision.number)


def reject(revision: Revision, user: User) -> None:
    with store.editing(revision.session_id) as state:
        revision.refresh_from_db()
        if revision.state == State.REJECTED:
            return
        lifecycle.move(state, revision, State.REJECTED, decided_by=user)
        _leave_alone(state, state.branch(revision.branch.number), revision)
        events.log(state, revision.branch.number, "rejected", revision=revision.number, by=user.get_username())
        audit.record(user, "rejected", state.id, revision=revision.number)


def undo_figures(revision: Revision) -> Figures:
    """What undoing would cost. Raises what `undo` would."""
    with store.reading(revision.session_id) as state:
        return _price_undo(state, _branch_to_undo(state, revision), revision)


def undo(revision: Revision, user: User) -> None:
    with store.editing(revision.session_id) as state:
        revision.refresh_from_db()
        if revision.state == State.UNDONE and not _holders(state, revision):
            return
        branch = _branch_to_undo(state, revision)
        figures = _price_undo(state, branch, revision)
        if revision.state != State.UNDONE:
            lifecycle.move(state, revision, State.UNDONE)
        lifecycle.supersede(state, branch, "undo")
        state.enter(branch, Undone(revision.number))
        reset_waste(branch.meter)
        _leave_alone(state, branch, revision)
        audit.record(user, "undone", state.id, revision=revision.number)
        by = user.get_username()
        events.log(
            state, branch.number, "undone", "", None, revision.number, by, before=figures.before, after=figures.after
        )


def pin(session_id: int, user: User, item: int, pinned: bool = True) -> None:
    """Nothing removes a pinned item. One that is already folded comes back with the next fold."""
    with store.editing(session_id) as state:
        if not 0 < item < state.next_item:
            raise NotFound("Session {session} has no item {item}.", session=session_id, item=item)
        if pinned == (item in state.pinned):
            return
        state.changes["pinned"] = sorted(state.pinned ^ {item})
        for number, revision in list(state.open.items()):
            if lifecycle.removes_pinned(state, lifecycle.change_of(revision), state.pinned):
                lifecycle.supersede(state, state.branch(number), "pinned")
        branch = state.branch()
        if pinned and item in branch.ledger.queued and item in items_in(branch.surface.line):
            state.enter(branch, Withdrawn((item,)))
        events.log(state, None, "pinned" if pinned else "unpinned", by=user.get_username(), items=[item])


def _propose(session_id: int, user: User, branch: int | None, cause: Cause, cut_at: int | None = None) -> Revision:
    snapshot = snapshots.snapshot(session_id, branch)
    outcome = plans.make_plan(snapshot, cause, cut_at)
    if isinstance(outcome, Decision):
        raise NothingToFold(outcome)
    with store.editing(session_id) as state:
        proposed = lifecycle.propose(state, state.branch(snapshot.branch), outcome, snapshot.situation, False, user.pk)
    return Revision.objects.get(pk=proposed.pk)


def _leave_alone(state: SessionState, branch: BranchState, revision: Revision) -> None:
    state.touch(branch).meter.held |= hasattr(revision, "tier")
    released = revision.releases.order_by("pk").values_list("item", flat=True)
    state.enter(branch, Withdrawn(tuple(released), summary=True))


def _holders(state: SessionState, revision: Revision) -> list[BranchState]:
    """The latest branch of each conversation, if the revision is in force there. Most recent first."""
    latest = {b.thread: b for b in sorted(state.branches.values(), key=lambda b: b.rank)}
    holding = [b for b in latest.values() if any(each.revision == revision.number for each in b.ledger.revisions)]
    return sorted(holding, key=lambda branch: branch.active_at, reverse=True)


def _branch_to_undo(state: SessionState, revision: Revision) -> BranchState:
    holders = _holders(state, revision)
    if not holders:
        raise Stale("Revision {revision} is not in force, so there is nothing to undo.", revision=revision.number)
    newest: Applied = holders[0].ledger.revisions[-1]
    if newest.revision != revision.number:
        raise Stale("Undo revision {revision} first: it came later.", revision=newest.revision)
    return holders[0]


def _price_undo(state: SessionState, branch: BranchState, revision: Revision) -> Figures:
    situation = snapshots.situate(state, branch, callers.caller(state.owner_id))
    after = situation.surface.under(branch.ledger.plus(Undone(revision.number)))
    figures = price_change(situation.surface, after, branch.meter, situation.prices)
    undone = situation.on(after)
    if undone.over_limit and undone.tight_on_tokens:
        limit = situation.thresholds.limit
        raise Refused(
            "Undone, the prompt would be about {tokens:,} tokens, and the limit is {limit:,}.",
            tokens=figures.after,
            limit=limit,
        )
    if undone.over_limit:
        raise Refused("Undone, the request would hold more bytes or images than the provider takes.")
    return figures


def move_cut(revision: Revision, user: User, position: int) -> Revision:
    """Propose the fold again, cut at this one of the cuts open to it."""
    _check_open(revision)
    if position >= len(cuts := Cuts(preview(revision).snapshot.situation).choices()):
        raise Refused("A fold cannot be cut there.")
    return dry_run(revision.session_id, user, revision.branch.number, cuts[position])


def pin_and_propose(revision: Revision, user: User, item: int, pinned: bool) -> Revision | None:
    """Change a pin, and propose the revision anew. A summary is written again by a job, so there is none yet."""
    _check_open(revision)
    fold = change_of(revision).fold
    branch = revision.branch.number
    pin(revision.session_id, user, item, pinned)
    if fold is None:
        return propose_releases(revision.session_id, user, branch)
    if fold.summary:
        compact_now(revision.session_id, user, branch)
        return None
    return dry_run(revision.session_id, user, branch, fold.cut)


def decide(revisions: list[Revision], user: User, approving: bool) -> list[Refused]:
    """Approve or reject each. One that has gone stale does not hold up the others."""
    refusals = []
    for revision in revisions:
        try:
            (approve if approving else reject)(revision, user)
        except Refused as refusal:
            refusals.append(refusal)
    return refusals


def _check_open(revision: Revision) -> None:
    if revision.state != Revision.State.PROPOSED:
        raise Stale("Revision {revision} is no longer waiting for a decision.", revision=revision.number)
