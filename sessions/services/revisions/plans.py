"""Preparing revisions: in a worker while the agent runs its tools, or inline when a request would not fit."""

from collections.abc import Callable
from functools import partial
from typing import cast

from django.conf import settings
from msgspec import Struct, structs

from sessions import vocab
from sessions.engine.conditions.situation import Cause, Decision, Plan, Situation
from sessions.engine.history.ledger import Withdrawn
from sessions.engine.index.frames import Files
from sessions.engine.planning import planner, schedule, summaries
from sessions.engine.planning.releases import releases_due
from sessions.errors import Stale
from sessions.models import Job, Revision
from sessions.services import jobs
from sessions.services.accounts.callers import Caller
from sessions.services.archive import events, fold_files, snapshots, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.snapshots import Snapshot
from sessions.services.archive.state import SessionState
from sessions.services.revisions import lifecycle, summary_model


class IdleTimer(Struct, frozen=True):
    """After `delay` seconds of silence on this branch, call `when_idle`."""

    delay: float
    owner_id: int
    session_id: int
    branch: int
    version: int
    at: float


def make_plan(
    snapshot: Snapshot, cause: Cause, cut_at: int | None = None, renew: Callable[[], None] | None = None
) -> Plan | Decision:
    """A plan whose files are on disk, or why there is none. Only a job, given `renew`, calls the summary model."""
    situation = snapshot.situation
    files = fold_files.paths(snapshot.session_id) if situation.policy.archive_files else None
    if files and not situation.policy.tier_files:
        files = Files(files.archive)
    try:
        summary = renew and summaries.wants_summary(situation, cause)
        plan = summary_model.summarize(snapshot, cause, files, renew) if renew and summary else None
        outcome = plan or planner.plan(
            situation, "compact" if cause == "tidy" else cause, snapshot.archive, cut_at, files
        )
    except vocab.NoMeter:
        return Decision("no-meter", "vocabulary")
    if isinstance(outcome, Decision):
        return outcome
    outcome = structs.replace(outcome, cause=cause)
    return _write_files(snapshot, outcome, files) if files else outcome


def _write_files(snapshot: Snapshot, plan: Plan, files: Files) -> Plan | Decision:
    if not (fold := plan.change.fold):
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
        text = fold.text.replace(f"file={files.tiers}/{fold.tier}.md", f"file={files.archive}", 1)
        return structs.replace(plan, change=structs.replace(plan.change, fold=structs.replace(fold, text=text)))
    return plan


def prepare(
    job: Job, branch: int, cause: Cause, version: int, at: float | None = None, person: int | None = None
) -> object:
    """The job. It plans as of the moment `at` that called for it, or for a `person`'s "Compact now"."""
    assert job.session_id is not None
    snapshot = snapshots.snapshot(job.session_id, branch, at)
    situation = snapshot.situation
    if version != situation.surface.ledger.version or (cause == "cold" and situation.now < situation.meter.at):
        return {"outcome": "overtaken"}
    outcome = make_plan(snapshot, cause, renew=partial(jobs.progress, job, seconds=settings.FOLDCTL_SUMMARY_TIMEOUT))
    with store.editing(job.session_id) as state:
        current = state.branch(branch)
        if isinstance(outcome, Decision):
            events.log(state, branch, outcome.kind, outcome.reason, situation, cause=cause)
            if cause == "tidy" and current.ledger.summary_asked:
                state.enter(current, Withdrawn((), summary=True))
            return {"outcome": outcome.kind, "reason": outcome.reason}
        if (
            lifecycle.is_stale(state, current, outcome, situation)
            or _abandoned(state, current)
            or not (person or cause == "overflow" or _may_replace(state, current, situation))
        ):
            events.log(state, branch, "superseded", "state_changed", situation, cause=cause)
            return {"outcome": "overtaken"}
        automatic = situation.policy.may_force if cause == "overflow" else situation.policy.mode == "auto"
        return {"revision": lifecycle.propose(state, current, outcome, situation, automatic, person).number}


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
    if situation.near_limit:
        events.log(state, branch.number, "near-limit", situation.policy.mode, situation)
    branch.meter.reason = decision.reason
    return decision.reason, following.idle_delay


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
    if situation.policy.mode == "auto" and releases_due(situation) and _may_replace(state, branch, situation):
        plan = planner.plan(situation, "release", state.archive)  # it reads no content, so it is quick
        if isinstance(plan, Plan):
            lifecycle.propose(state, branch, plan, situation, automatic=True)
            lifecycle.apply(state, branch, situation, at)
            situation = snapshots.situate(state, branch, caller, now)
    return situation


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
    return schedule.Waiting(cast(Cause, row.cause), approved, row.automatic, row.created_at.timestamp())


def _may_replace(state: SessionState, branch: BranchState, situation: Situation) -> bool:
    return schedule.may_replace(situation, _waiting(state, branch))


def _abandoned(state: SessionState, branch: BranchState) -> bool:
    """Whether the conversation has since moved to a branch that left this one."""
    children = (b for b in state.branches.values() if (b.parent, b.thread) == (branch.number, branch.thread))
    return any(child.active_at > branch.active_at and child.aside == branch.aside for child in children)
