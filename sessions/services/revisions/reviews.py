"""What a person does to a branch: dry runs, approval, rejection, undo, pauses, pins and "Compact now".

Callers have checked that the person may. Each action is safe to repeat.
"""

from collections.abc import Callable, Iterable, Set

import msgspec
from django.contrib.auth.models import User
from more_itertools import unique_everseen
from msgspec import Struct, structs

from sessions.engine.conditions.cuts import Cuts
from sessions.engine.conditions.economics import Figures
from sessions.engine.conditions.situation import MARGIN, Cause, Decision, Plan
from sessions.engine.history.items import items_in
from sessions.engine.history.ledger import Applied, Change, Undone, Withdrawn
from sessions.engine.history.messages import Message
from sessions.engine.history.ranges import unpack
from sessions.engine.planning import planner, summaries
from sessions.engine.planning.observations import reset_waste
from sessions.engine.planning.pricing import price_change
from sessions.errors import NotFound, Refused, Stale
from sessions.models import Job, Revision
from sessions.services import database, jobs
from sessions.services.accounts import audit, callers
from sessions.services.archive import events, snapshots, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.snapshots import Snapshot
from sessions.services.archive.state import SessionState
from sessions.services.revisions import lifecycle, plans
from sessions.services.revisions.lifecycle import Origin, change_of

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


class Verdicts(Struct):
    refusals: list[Refused] = []
    cancelled: list[Revision] = []  # approved earlier, and replaced by one that was approved now


class Displaced(Struct):
    """A pending revision that would have removed an item which is now pinned."""

    revision: Revision  # as it was until then
    renewal: Revision | Job | None  # None if it is not proposed again


def preview(revision: Revision) -> Preview:
    snapshot = snapshots.as_of(revision.session_id, revision.branch.number, revision.length, revision.entries)
    if revision.state == State.PROPOSED:
        snapshot = snapshot.repinned(revision.pins, revision.unpins)
    change = lifecycle.change_of(revision)
    leaving = snapshot.surface.ledger.history(unpack(change.fold.span) if change.fold else ())
    return Preview(snapshot, change, lifecycle.figures_of(revision), leaving)


def dry_run(session_id: int, user: User, branch: int | None = None, cut_at: int | None = None) -> Revision:
    """Prepare a fold to look at. `cut_at` is the slot of a message that starts the tail."""
    return _propose(session_id, branch, "person", Origin(user.pk, dry_run=True), cut_at)


def propose_releases(session_id: int, user: User, branch: int | None = None) -> Revision:
    """The proposal of the queued releases, or else a dry run of them, whether or not they pay for a cache break."""
    with store.reading(session_id) as state:
        chosen = state.branch(branch)
        for revision in lifecycle.pending(state, chosen):
            items = {release.item for release in change_of(revision).releases}
            if (revision.state, revision.kind) == (State.PROPOSED, "release") and items == chosen.ledger.queued.keys():
                return Revision.objects.get(pk=revision.pk)
    return _propose(session_id, branch, "release", Origin(user.pk, dry_run=True))


def offer_releases(session_id: int, branch: int | None = None) -> None:
    """Under review, put the queued releases before a person now, since the agent's next reply may be far off."""
    with store.editing(session_id) as state:
        _offer_releases(state, state.branch(branch))


def cancel_release(session_id: int, user: User, item: int, branch: int | None = None) -> list[Revision]:
    """Take an item off the queue. Returns the revisions that a person had approved, and that went with it."""
    with store.editing(session_id) as state:
        chosen = state.branch(branch)
        if item in chosen.ledger.released:
            raise Stale("Item {item} has already been released. Undo its revision to bring it back.", item=item)
        if item not in chosen.ledger.queued:
            return []
        by = user.get_username()
        state.enter(chosen, Withdrawn((item,)))
        events.log(state, chosen.number, "release-cancelled", by=by, items=[item])
        audit.record(user, "release-cancelled", state.id, item_numbers=[item])
        releasing = [one for one in lifecycle.pending(state, chosen) if lifecycle.hides(change_of(one), set(), {item})]
        for revision in releasing:
            lifecycle.drop(state, chosen, revision, "release_cancelled", by)
        if releasing:
            _offer_releases(state, chosen)
        return [revision for revision in releasing if revision.is_chosen]


def compact_now(session_id: int, user: User, branch: int | None = None, reworks: Origin | None = None) -> int:
    """Start a summary, or a fold if there is no summary model. Returns the job's id."""
    snapshot = snapshots.snapshot(session_id, branch)
    if reworks:
        snapshot = snapshot.repinned(reworks.pins, reworks.unpins)
    if reason := summaries.why_not_compact(snapshot.situation):
        raise NothingToFold(Decision("no-safe-cut", reason))
    with database.writing():
        if not reworks:  # that only makes a proposal
            audit.record(user, "compacted", session_id)
        return jobs.enqueue(
            Job.Kind.SUMMARIZE, snapshot.owner_id, session_id, f"{session_id}:{snapshot.branch}:compact",
            branch=snapshot.branch, cause="compact", version=snapshot.surface.ledger.version, person=user.pk,
            reworks=msgspec.to_builtins(reworks),
        )  # fmt: skip


def retry(job: Job, user: User) -> Job:
    """Run a failed job again. What it does to a session is then this person's act, whoever first asked for it."""
    with database.writing():
        if job.kind in Job.REVISING:
            audit.record(user, "retried", job.session_id)
        for origin in (job.arguments, job.arguments.get("reworks") or {}):
            if origin.get("person"):
                origin["person"] = user.pk
        return jobs.retry(job)


def approve(revision: Revision, user: User) -> Revision | None:
    """It applies with the branch's next request. Returns the one that it replaces, if a person had approved that."""
    revision.refresh_from_db()
    if revision.state == State.PROPOSED and revision.session.live:
        _make_ready(revision)
    with store.editing(revision.session_id) as state:
        branch = _branch_of(state, revision)
        if revision.state in (State.APPROVED, State.APPLIED):
            return None
        if not state.live:
            raise Refused("A fold on an imported session is only a dry run, so it cannot be approved.")
        by = user.get_username()
        rival = state.open.get(branch.number) if revision.is_preview else None
        if rival:
            lifecycle.drop(state, branch, rival, "other_approved", by)
        # Only what it really changes is kept, since rejecting it later takes that back.
        pins = [item for item in revision.pins if item not in state.pinned]
        unpins = [item for item in revision.unpins if item in state.pinned]
        lifecycle.move(state, branch, revision, State.APPROVED, decided_by=user, pins=pins, unpins=unpins)
        _repin(state, user, pins, unpins)
        events.log(state, branch.number, "approved", revision=revision.number, by=by)
        audit.record(user, "approved", state.id, revision=revision.number)
        return rival if rival and rival.is_chosen else None


def reject(revision: Revision, user: User) -> None:
    """Skip it. If it was the planner's, the planner asks again once history has grown. Queued releases stay queued."""
    with store.editing(revision.session_id) as state:
        branch = _branch_of(state, revision)
        if revision.state == State.REJECTED:
            return
        by = user.get_username()
        lifecycle.move(state, branch, revision, State.REJECTED, decided_by=user)
        if revision.state == State.APPROVED:
            _repin(state, user, pins=revision.unpins, unpins=revision.pins)
        if revision.is_planners:
            _skip(state, branch, revision)
        events.log(state, branch.number, "rejected", revision=revision.number, by=by)
        audit.record(user, "rejected", state.id, revision=revision.number)


def discard(revision: Revision, user: User) -> None:
    with store.editing(revision.session_id) as state:
        branch = _branch_of(state, revision)
        if revision.state == State.DISCARDED:
            return
        if not revision.dry_run:
            raise Refused("Revision {revision} is not a dry run. Reject it instead.", revision=revision.number)
        lifecycle.erase(state, branch, revision, State.DISCARDED)
        events.log(state, branch.number, "discarded", revision=revision.number, by=user.get_username())


def decide(revisions: list[Revision], user: User, verdict: str, check: Callable[[Revision], None]) -> Verdicts:
    """Approve, reject or discard each that `check` does not refuse. One that is refused does not hold up the others."""
    act = {"approve": approve, "reject": reject, "discard": discard}[verdict]
    verdicts = Verdicts()
    for revision in revisions:
        try:
            check(revision)
            if verdict == "approve":
                _check_alone(revision, revisions)
            if cancelled := act(revision, user):
                verdicts.cancelled.append(cancelled)
        except Refused as refusal:
            verdicts.refusals.append(refusal)
    return verdicts


def _check_alone(revision: Revision, chosen: list[Revision]) -> None:
    """A branch takes one revision at a time, so approving a second would cancel the first."""
    rivals = {one.number for one in chosen if one.branch_id == revision.branch_id and one.state in Revision.OPEN}
    if len(rivals) > 1:
        numbers = ", ".join(map(str, sorted(rivals)))
        raise Refused("Revisions {numbers} exclude each other, so none was approved. Choose one.", numbers=numbers)


def undo_figures(revision: Revision) -> Figures:
    """What undoing would cost. Raises what `undo` would."""
    with store.reading(revision.session_id) as state:
        return _price_undo(state, _branch_to_undo(state, revision), revision)


def undo(revision: Revision, user: User) -> None:
    """Undo a revision and pause the session, since the planner would remove the same messages again."""
    with store.editing(revision.session_id) as state:
        revision.refresh_from_db()
        if revision.state == State.UNDONE and not _holders(state, revision):
            return
        branch = _branch_to_undo(state, revision)
        figures = _price_undo(state, branch, revision)
        if revision.state != State.UNDONE:
            lifecycle.move(state, branch, revision, State.UNDONE)
        by = user.get_username()
        lifecycle.supersede_all(state, branch, "undo", by)
        state.enter(branch, Undone(revision.number))
        reset_waste(branch.meter)
        audit.record(user, "undone", state.id, revision=revision.number)
        events.log(
            state, branch.number, "undone", "", None, revision.number, by, before=figures.before, after=figures.after
        )
        _set_paused(state, user, True, "undo")


def pause(session_id: int, user: User, paused: bool = True) -> None:
    """While it is paused, the session has no automatic revisions short of the limit."""
    with store.editing(session_id) as state:
        if paused and not state.live:
            raise Refused("This session was imported, so the planner does nothing to it that could be paused.")
        if state.paused != paused:
            audit.record(user, "paused" if paused else "resumed", state.id)
        _set_paused(state, user, paused)


def pin(session_id: int, user: User, item: int, pinned: bool = True) -> list[Displaced]:
    """Nothing removes a pinned item. One that is already folded comes back with the next fold.

    A proposal that would have removed it is made again with the pin.
    """
    with store.editing(session_id) as state:
        _check_item(state, item)
        if pinned == (item in state.pinned):
            return []
        dropped = _repin(state, user, [item] if pinned else [], [] if pinned else [item])
        branch = state.branch()
        if pinned and item in branch.ledger.queued and item in items_in(branch.surface.line):
            state.enter(branch, Withdrawn((item,)))
            _offer_releases(state, branch)
    return [Displaced(revision, _renew(revision, user, item)) for revision in dropped]


def _renew(revision: Revision, user: User, pinned: int) -> Revision | Job | None:
    """Releases are offered again by `pin` itself, and what approves itself is planned again after the next reply."""
    fold = None if revision.automatic else change_of(revision).fold
    if not fold:
        return None
    unpins = tuple(item for item in revision.unpins if item != pinned)
    try:
        return _rework(revision, user, Origin(user.pk, revision.dry_run, tuple(revision.pins), unpins), fold.cut)
    except Refused:  # the pin stands all the same
        return None


def cuts_for(revision: Revision) -> list[int]:
    """The slots at which a proposal's tail could start, in the history as it is now."""
    snapshot = snapshots.snapshot(revision.session_id, revision.branch.number)
    return Cuts(snapshot.repinned(revision.pins, revision.unpins).situation).choices()


def move_cut(revision: Revision, user: User, position: int) -> Revision:
    """Propose the fold again, cut at this one of the cuts open to it."""
    _check_open(revision)
    if position >= len(cuts := cuts_for(revision)):
        raise Refused("A fold cannot be cut there.")
    origin = Origin.reworking(revision, user.pk)
    return _propose(revision.session_id, revision.branch.number, "person", origin, cuts[position])


def try_pin(revision: Revision, user: User, item: int, pinned: bool) -> Revision | Job:
    """Propose the revision anew with this pin changed, which the session does not see unless that is approved."""
    _check_open(revision)
    with store.reading(revision.session_id) as state:
        _check_item(state, item)
        own = state.pinned
    tried = own.union(revision.pins).difference(revision.unpins)
    tried = tried | {item} if pinned else tried - {item}
    origin = Origin.reworking(revision, user.pk)
    origin = structs.replace(origin, pins=tuple(sorted(tried - own)), unpins=tuple(sorted(own - tried)))
    fold = change_of(revision).fold
    return _rework(revision, user, origin, fold.cut if fold else None)


def refresh(revision: Revision, user: User) -> Revision | Job:
    """Propose the revision anew for the history as it is now, with the pins that were tried in it."""
    _check_open(revision)
    return _rework(revision, user, Origin.reworking(revision, user.pk))


def _rework(revision: Revision, user: User, origin: Origin, cut_at: int | None = None) -> Revision | Job:
    """A summary is written again by a job, so there is no new revision yet."""
    branch = revision.branch.number
    if revision.kind == "summary":
        return jobs.named(compact_now(revision.session_id, user, branch, origin))
    return _propose(revision.session_id, branch, "release" if revision.kind == "release" else "person", origin, cut_at)


def _propose(session_id: int, branch: int | None, cause: Cause, origin: Origin, cut_at: int | None = None) -> Revision:
    snapshot = snapshots.snapshot(session_id, branch).repinned(origin.pins, origin.unpins)
    outcome = plans.draft(snapshot, cause, cut_at)
    if isinstance(outcome, Decision):
        raise NothingToFold(outcome)
    with store.editing(session_id) as state:
        proposed = lifecycle.propose(state, state.branch(snapshot.branch), outcome, snapshot.situation, False, origin)
    return Revision.objects.get(pk=proposed.pk)


def _make_ready(revision: Revision) -> None:
    """Drop a proposal that can no longer apply, and write the files of one that a person drafted."""
    change = change_of(revision)
    with store.editing(revision.session_id) as state:
        branch = _branch_of(state, revision)
        obstacle = lifecycle.obstacle(state, branch, revision, change) if revision.state == State.PROPOSED else ""
        if obstacle:
            lifecycle.drop(state, branch, revision, obstacle)
    if obstacle:
        raise Stale(
            "The agent has changed what revision {revision} removes, so it cannot apply.", revision=revision.number
        )
    if change.fold and revision.asked_by_id:
        plans.write_files(snapshots.snapshot(revision.session_id, branch.number), change.fold)


def _offer_releases(state: SessionState, branch: BranchState) -> None:
    situation = snapshots.situate(state, branch, callers.caller(state.owner_id))
    if situation.policy.mode != "review" or not state.live:
        return
    plan = planner.plan(situation, "release", state.archive)  # it reads no content, so it is quick
    if isinstance(plan, Plan):
        waiting = state.open.get(branch.number)
        beside = waiting is not None and (waiting.state, waiting.kind) != (State.PROPOSED, "release")
        lifecycle.propose(state, branch, plan, situation, False, Origin(dry_run=beside))


def _branch_of(state: SessionState, revision: Revision) -> BranchState:
    """Returns a revision's branch, after reading the revision again under the session's lock."""
    revision.refresh_from_db()
    return state.branch(revision.branch.number)


def _skip(state: SessionState, branch: BranchState, revision: Revision) -> None:
    meter = state.touch(branch).meter
    if revision.kind == "release":
        meter.release_rejected_at = branch.surface.unfolded
    else:
        meter.fold_rejected_at = branch.surface.unfolded
    if revision.cause == "tidy":
        state.enter(branch, Withdrawn((), summary=True))


def _repin(state: SessionState, user: User, pins: Iterable[int], unpins: Iterable[int]) -> list[Revision]:
    """Change the session's pins, and drop what would remove one. Returns those that a person had a part in."""
    by = user.get_username()
    added = set(pins) - state.pinned
    removed = state.pinned.intersection(unpins)
    changes: dict[audit.Action, Set[int]] = {"pinned": added, "unpinned": removed}
    for kind, items in changes.items():
        if items:
            state.changes["pinned"] = sorted(state.pinned ^ items)
            events.log(state, None, kind, by=by, items=sorted(items))
            audit.record(user, kind, state.id, item_numbers=sorted(items))
    dropped = []
    for branch in state.branches.values() if added else ():
        for revision in lifecycle.pending(state, branch):
            if lifecycle.removes_pinned(state, change_of(revision), frozenset(added)):
                lifecycle.drop(state, branch, revision, "pinned", by)
                dropped.append(revision)
    return [revision for revision in dropped if revision.is_chosen or not revision.automatic]


def _set_paused(state: SessionState, user: User, paused: bool, reason: str = "") -> None:
    if state.paused == paused:
        return
    by = user.get_username()
    state.changes["paused"] = paused
    events.log(state, None, "paused" if paused else "resumed", reason, by=by)
    for number, waiting in list(state.open.items()) if paused else ():
        if waiting.automatic and not waiting.is_chosen:
            lifecycle.supersede(state, state.branch(number), "paused", by)


def _check_item(state: SessionState, item: int) -> None:
    if not 0 < item < state.next_item:
        raise NotFound("Session {session} has no item {item}.", session=state.id, item=item)


def _holders(state: SessionState, revision: Revision) -> list[BranchState]:
    """The latest branch of each conversation, if the revision is in force there. The main conversation's is first."""
    latest = unique_everseen(state.latest_first(), key=lambda branch: branch.thread)
    return [b for b in latest if any(each.revision == revision.number for each in b.ledger.revisions)]


def _branch_to_undo(state: SessionState, revision: Revision) -> BranchState:
    holders = _holders(state, revision)
    if not holders:
        raise Stale("Revision {revision} is not in force, so there is nothing to undo.", revision=revision.number)
    newest: Applied = holders[0].ledger.revisions[-1]
    if newest.revision != revision.number:
        raise Stale("Undo revision {revision} first: it came later.", revision=newest.revision)
    waiting = state.open.get(holders[0].number)
    if waiting and waiting.is_chosen:
        raise Stale(
            "Revision {revision} is approved, and builds on this one. Reject it first.", revision=waiting.number
        )
    return holders[0]


def _price_undo(state: SessionState, branch: BranchState, revision: Revision) -> Figures:
    situation = snapshots.situate(state, branch, callers.caller(state.owner_id))
    after = situation.surface.under(branch.ledger.plus(Undone(revision.number)))
    figures = price_change(situation, after)
    undone = situation.on(after)
    if undone.over_limit and undone.tight_on_tokens:
        limit = situation.thresholds.limit or 0
        raise Refused(
            "Undone, the prompt would be about {tokens:,} tokens. It must stay under {most:,}, which leaves a margin"
            " below the limit of {limit:,}.",
            tokens=undone.size,
            most=int(limit * MARGIN),
            limit=limit,
        )
    if undone.over_limit:
        raise Refused("Undone, the request would hold more bytes or images than the provider takes.")
    return figures


def _check_open(revision: Revision) -> None:
    if revision.state != Revision.State.PROPOSED:
        raise Stale("Revision {revision} is no longer waiting for a decision.", revision=revision.number)
