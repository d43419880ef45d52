"""Preparing revisions: in a worker while the agent runs its tools, or inline when a request would not fit."""

from functools import partial
from typing import cast

import msgspec
from django.conf import settings
from msgspec import Struct, structs

from sessions import vocab
from sessions.engine.conditions.situation import Cause, Decision, Plan, Situation
from sessions.engine.history.ledger import Fold, Withdrawn
from sessions.engine.index.frames import Files
from sessions.engine.planning import planner, schedule, summaries
from sessions.engine.planning.releases import releases_due
from sessions.errors import Refused, Stale
from sessions.models import Job, Revision
from sessions.services import jobs
from sessions.services.accounts.callers import Caller
from sessions.services.archive import events, fold_files, snapshots, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.snapshots import Snapshot
from sessions.services.archive.state import SessionState
from sessions.services.revisions import lifecycle, summary_model
from sessions.services.revisions.lifecycle import Origin
from sessions.services.revisions.summary_model import SummaryFailed

NO_METER = Decision("no-meter", "vocabulary")
WARNING_SECONDS = 24 * 3600  # a session that is still near its limit after this long is warned of again


class IdleTimer(Struct, frozen=True):
    """After `delay` seconds of silence on this branch, call `when_idle`."""

    delay: float
    owner_id: int
    session_id: int
    branch: int
    version: int
    at: float


def make_plan(snapshot: Snapshot, cause: Cause, cut_at: int | None = None) -> Plan | Decision:
    """A fold or a release whose files are on disk, or why there is none."""
    return _with_files(snapshot, draft(snapshot, cause, cut_at))


def draft(snapshot: Snapshot, cause: Cause, cut_at: int | None = None) -> Plan | Decision:
    """As `make_plan`, but nothing is written: the files that it names wait for `write_files`."""
    planned_as = "compact" if cause == "tidy" else cause
    try:
        outcome = planner.plan(snapshot.situation, planned_as, snapshot.archive, cut_at, _files(snapshot))
    except vocab.NoMeter:
        return NO_METER
    return structs.replace(outcome, cause=cause) if isinstance(outcome, Plan) else outcome


def write_files(snapshot: Snapshot, fold: Fold) -> None:
    """Write the archive and tier files that a drafted fold's text names."""
    files = fold_files.paths(snapshot.session_id)
    try:
        if fold.names_file:
            fold_files.write_archive(files, snapshot.span_of(fold), snapshot.archive)
        if fold.names_file == "tier":
            fold_files.write_tier(files, snapshot, fold)
    except OSError as error:
        raise Refused("The fold's files could not be written: {problem}.", problem=error.strerror) from None


def _files(snapshot: Snapshot) -> Files | None:
    policy = snapshot.situation.policy
    if not policy.archive_files:
        return None
    files = fold_files.paths(snapshot.session_id)
    return files if policy.tier_files else Files(files.archive)


def _with_files(snapshot: Snapshot, plan: Plan | Decision) -> Plan | Decision:
    files = _files(snapshot)
    if isinstance(plan, Decision) or not files or not (fold := plan.change.fold):
        return plan
    try:
        fold_files.write_archive(files, snapshot.span_of(fold), snapshot.archive)
    except OSError as error:
        return Decision("archive-failed", type(error).__name__)
    try:
        if files.tiers:
            fold_files.write_tier(files, snapshot, fold)
    except OSError as error:
        with store.editing(snapshot.session_id) as state:
            events.log(state, snapshot.branch, "index-failed", type(error).__name__, snapshot.situation)
        unwritten = f"file={files.tiers}/{fold.tier}.md"
        fold = fold.reworded(lambda text: text.replace(unwritten, f"file={files.archive}", 1))
        fold = structs.replace(fold, names_file="archive")
        return structs.replace(plan, change=structs.replace(plan.change, fold=fold))
    return plan


def prepare(
    job: Job,
    branch: int,
    cause: Cause,
    version: int,
    at: float | None = None,
    person: int | None = None,
    reworks: dict[str, object] | None = None,
) -> object:
    """The job. It plans as of the moment `at` that called for it, or for a `person`'s "Compact now".

    `reworks` is the `Origin` of a summary that the person is having written again.
    """
    assert job.session_id is not None
    origin = msgspec.convert(reworks, Origin) if reworks else Origin(person)
    snapshot = snapshots.snapshot(job.session_id, branch, at).repinned(origin.pins, origin.unpins)
    situation = snapshot.situation
    outdated = version != situation.surface.ledger.version or (cause == "cold" and situation.now < situation.meter.at)
    if outdated and not person:
        return {"outcome": "overtaken"}
    failure = None
    outcome: Plan | Decision | None = None
    try:
        if summaries.wants_summary(situation, cause):
            renew = partial(jobs.progress, job, seconds=settings.FOLDCTL_SUMMARY_TIMEOUT)
            outcome = summary_model.summarize(snapshot, cause, _files(snapshot), renew)
    except SummaryFailed as error:
        failure = error.text
    except vocab.NoMeter:
        outcome = NO_METER
    result = _submit(snapshot, cause, outcome or draft(snapshot, cause), origin)
    if failure and "revision" in result:
        raise jobs.Failed(result, "{reason} A fold was prepared in its place.", reason=failure)
    if failure:
        raise jobs.Failed(result, "{reason} The session is unchanged.", reason=failure)
    if result.get("outcome") in events.FAULTS:
        raise jobs.Failed(
            result, "Nothing was folded ({problem}). The session's timeline says why.", problem=result["outcome"]
        )
    if person and result.get("outcome") == "overtaken":
        raise jobs.Failed(result, "The session changed while this was being planned. Try again.")
    if person and "revision" not in result:
        raise jobs.Failed(result, "There was too little to summarize or fold. The session is unchanged.")
    return result


def _submit(snapshot: Snapshot, cause: Cause, outcome: Plan | Decision, origin: Origin) -> dict[str, object]:
    """Make a job's draft a revision, if it is still wanted. Returns the job's result."""
    situation = snapshot.situation
    automatic = situation.policy.may_force if cause == "overflow" else situation.policy.mode == "auto"
    if automatic or not origin.person:
        outcome = _with_files(snapshot, outcome)
    with store.editing(snapshot.session_id) as state:
        branch = state.branch(snapshot.branch)
        if isinstance(outcome, Decision):
            events.log(state, branch.number, outcome.kind, outcome.reason, situation, cause=cause)
            if cause == "tidy" and branch.ledger.summary_asked:
                state.enter(branch, Withdrawn((), summary=True))
            return {"outcome": outcome.kind, "reason": outcome.reason}
        if (
            lifecycle.is_stale(state, branch, outcome, situation, origin)
            or _abandoned(state, branch)
            or not (origin.person or _is_wanted(state, branch, outcome, situation))
        ):
            events.log(state, branch.number, "superseded", "state_changed", situation, cause=cause)
            return {"outcome": "overtaken"}
        if origin.replaces:
            automatic = False
        elif origin.person:
            waiting = state.open.get(branch.number)
            approved_by_hand = waiting is not None and waiting.is_chosen and not waiting.automatic
            automatic = automatic and state.live and not approved_by_hand
            origin = structs.replace(origin, dry_run=not automatic)
        return {"revision": lifecycle.propose(state, branch, outcome, situation, automatic, origin).number}


def _is_wanted(state: SessionState, branch: BranchState, plan: Plan, situation: Situation) -> bool:
    """Whether the planner's own plan may become the branch's open revision, given what has happened meanwhile."""
    waiting = state.open.get(branch.number)
    if waiting and waiting.is_chosen:
        return False
    if plan.cause == "overflow":
        return True
    if plan.cause == "release":
        return waiting is None
    if structs.replace(situation, paused=state.paused).held:
        return False
    # A job that is retried puts its summary in the place of the fold that it fell back on.
    summary = plan.change.fold is not None and plan.change.fold.summary
    fell_back = summary and waiting is not None and (waiting.kind, waiting.cause) == ("fold", plan.cause)
    return fell_back or _may_replace(state, branch, situation)


def is_preparing(session_id: int) -> bool:
    return Job.objects.filter(session_id=session_id, kind__in=Job.REVISING, state__in=Job.UNFINISHED).exists()


def after_reply(state: SessionState, branch: BranchState, situation: Situation) -> tuple[str, float | None]:
    """Start a job if the planner has work. Returns its reason, and the silence after which to call `when_idle`."""
    following = schedule.after_reply(situation, _waiting(state, branch))
    decision = following.decision
    if decision.cause:
        _enqueue(state.owner_id, state.id, branch.number, decision.cause, branch.ledger.version, situation.now)
    elif decision.reason != branch.meter.reason:
        events.log(state, branch.number, "idle", decision.reason, situation)
    _warn(state, branch, situation)
    branch.meter.reason = decision.reason
    return decision.reason, following.idle_delay


def _warn(state: SessionState, branch: BranchState, situation: Situation) -> None:
    meter = branch.meter
    if not situation.near_limit:
        meter.warned_at = 0.0
    elif situation.now - meter.warned_at > WARNING_SECONDS:
        meter.warned_at = situation.now
        events.log(state, branch.number, "near-limit", situation.policy.mode, situation)


def when_idle(idle_timer: IdleTimer) -> None:
    _enqueue(idle_timer.owner_id, idle_timer.session_id, idle_timer.branch, "cold", idle_timer.version, idle_timer.at)


def apply_due(state: SessionState, branch: BranchState, caller: Caller, now: float, at: int | None = None) -> Situation:
    """Apply what is due with the request in hand, and return the situation that results."""
    situation = snapshots.situate(state, branch, caller, now)
    waiting = _waiting(state, branch)
    match schedule.before_request(situation, waiting) if waiting else "wait":
        case "drop":
            lifecycle.supersede(state, branch, "mode_changed")
        case "apply":
            lifecycle.apply(state, branch, situation, at)
            situation = snapshots.situate(state, branch, caller, now)
    automatic = situation.policy.mode == "auto" and not situation.paused
    if automatic and releases_due(situation) and _may_replace(state, branch, situation):
        plan = planner.plan(situation, "release", state.archive)  # it reads no content, so it is quick
        if isinstance(plan, Plan):
            lifecycle.propose(state, branch, plan, situation, automatic=True)
            lifecycle.apply(state, branch, situation, at)
            situation = snapshots.situate(state, branch, caller, now)
    return situation


def withdraw_unguarded(state: SessionState, branch: BranchState) -> int | None:
    """Undo the indexes that quote tool output as user text, if the provider now judges calls by that text.

    Returns the cut at which to fold again, or None if there were none.
    """
    ledger = branch.ledger
    if not branch.route.safeguards or all(fold.guarded or fold.summary for fold in ledger.folds):
        return None
    folds = [applied for applied in ledger.revisions if applied.change.fold]
    return lifecycle.withdraw(state, branch, folds, "safeguards")


def force(session_id: int, number: int, caller: Caller, cause: Cause, now: float, cut_at: int | None = None) -> bool:
    """Shrink a branch for the request in hand, if its mode allows. Returns whether it was revised."""
    snapshot = snapshots.snapshot(session_id, number, now)
    situation = snapshot.situation
    version = snapshot.surface.ledger.version
    if not situation.policy.may_force:
        return False
    if summaries.wants_summary(situation, cause):
        job = _enqueue(caller.user_id, session_id, number, cause, version, now)
        jobs.wait(job, settings.FOLDCTL_SUMMARY_TIMEOUT + 5)
        with store.editing(session_id) as state:
            if apply_due(state, state.branch(number), caller, now).surface.ledger.version != version:
                return True
    outcome = make_plan(snapshot, cause, cut_at)
    with store.editing(session_id) as state:
        branch = state.branch(number)
        if isinstance(outcome, Decision):
            events.log(state, number, outcome.kind, outcome.reason, situation, cause=cause)
            return False
        try:
            lifecycle.propose(state, branch, outcome, situation, automatic=True)
        except Stale:
            return branch.ledger.version != version
        lifecycle.apply(state, branch, snapshots.situate(state, branch, caller, now))
    return True


def _enqueue(owner_id: int, session_id: int, branch: int, cause: Cause, version: int, at: float) -> int:
    key = f"{session_id}:{branch}:{version}"
    return jobs.enqueue(
        Job.Kind.PREPARE_FOLD, owner_id, session_id, key, branch=branch, cause=cause, version=version, at=at
    )


def _waiting(state: SessionState, branch: BranchState) -> schedule.Waiting | None:
    if not (row := state.open.get(branch.number)):
        return None
    approved = row.state == Revision.State.APPROVED
    return schedule.Waiting(cast(Cause, row.cause), approved, row.automatic)


def _may_replace(state: SessionState, branch: BranchState, situation: Situation) -> bool:
    return schedule.may_replace(situation, _waiting(state, branch))


def _abandoned(state: SessionState, branch: BranchState) -> bool:
    """Whether the conversation has since moved to a branch that left this one."""
    children = (b for b in state.branches.values() if (b.parent, b.thread) == (branch.number, branch.thread))
    return any(child.active_at > branch.active_at and child.aside == branch.aside for child in children)
