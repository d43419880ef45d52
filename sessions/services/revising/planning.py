"""Preparing revisions: in a worker while the agent runs its tools, or inline when a request would not fit."""

from collections.abc import Callable
from functools import partial
from typing import cast

from django.conf import settings
from msgspec import Struct, structs

from sessions import vocab
from sessions.engine import planner, schedule, summaries
from sessions.engine.foldtext import Files
from sessions.engine.ledger import Withdrawn
from sessions.engine.releases import releases_due
from sessions.engine.situation import Cause, Decision, Plan, Situation
from sessions.errors import Stale
from sessions.models import Job, Revision
from sessions.services import jobs
from sessions.services.archive import events, situations, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.situations import Snapshot
from sessions.services.archive.state import SessionState
from sessions.services.revising import foldfiles, revisions, summarizing
from sessions.services.users.people import Caller


class Wake(Struct, frozen=True):
    """After `delay` seconds of silence on this branch, call `when_idle`."""

    delay: float
    owner_id: int
    session_id: int
    branch: int
    version: int
    at: float


def draw_up(
    snapshot: Snapshot, cause: Cause, cut_at: int | None = None, renew: Callable[[], None] | None = None
) -> Plan | Decision:
    """A plan whose files are on disk, or why there is none. Only a job, given `renew`, calls the summary model."""
    situation = snapshot.situation
    files = foldfiles.paths(snapshot.session_id) if situation.policy.archive_files else None
    if files and not situation.policy.tier_files:
        files = Files(files.archive)
    try:
        summary = renew and summaries.wants_summary(situation, cause)
        plan = summarizing.summarize(snapshot, cause, files, renew) if renew and summary else None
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
        foldfiles.write_archive(files, snapshot.span_of(fold), snapshot.archive)
    except OSError as error:
        return Decision("archive-failed", type(error).__name__)
    try:
        if files.tiers:
            foldfiles.write_tier(files, snapshot, fold)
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
    snapshot = situations.snapshot(job.session_id, branch, at)
    situation = snapshot.situation
    if version != situation.surface.ledger.version or (cause == "cold" and situation.now < situation.meter.at):
        return {"outcome": "overtaken"}
    outcome = draw_up(snapshot, cause, renew=partial(jobs.progress, job, seconds=settings.FOLDCTL_SUMMARY_TIMEOUT))
    with store.editing(job.session_id) as state:
        current = state.branch(branch)
        if isinstance(outcome, Decision):
            events.log(state, branch, outcome.mark, outcome.reason, situation, cause=cause)
            if cause == "tidy" and current.ledger.summary_asked:
                state.enter(current, Withdrawn((), summary=True))
            return {"outcome": outcome.mark, "reason": outcome.reason}
        if (
            revisions.is_stale(state, current, outcome, situation)
            or _abandoned(state, current)
            or not (person or cause == "overflow" or _may_replace(state, current, situation))
        ):
            events.log(state, branch, "superseded", "state_changed", situation, cause=cause)
            return {"outcome": "overtaken"}
        automatic = situation.policy.may_force if cause == "overflow" else situation.policy.mode == "auto"
        return {"revision": revisions.propose(state, current, outcome, situation, automatic, person).number}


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


def when_idle(wake: Wake) -> None:
    _enqueue(wake.owner_id, wake.session_id, wake.branch, "cold", wake.version, wake.at)


def take_up(state: SessionState, branch: BranchState, caller: Caller, now: float, at: int | None = None) -> Situation:
    """Apply what is due with the request in hand, and return the situation that results."""
    situation = situations.situate(state, branch, caller, now)
    waiting = _waiting(state, branch)
    match schedule.before_request(situation, waiting) if waiting else "wait":
        case "drop":
            revisions.supersede(state, branch, "mode_changed")
        case "apply":
            revisions.apply(state, branch, situation, at)
            situation = situations.situate(state, branch, caller, now)
    if situation.policy.mode == "auto" and releases_due(situation) and _may_replace(state, branch, situation):
        plan = planner.plan(situation, "release", state.archive)  # it reads no content, so it is quick
        if isinstance(plan, Plan):
            revisions.propose(state, branch, plan, situation, automatic=True)
            revisions.apply(state, branch, situation, at)
            situation = situations.situate(state, branch, caller, now)
    return situation


def force(session_id: int, number: int, caller: Caller, cause: Cause, now: float, cut_at: int | None = None) -> bool:
    """Shrink a branch for the request in hand, if its mode allows. Returns whether it was revised."""
    snapshot = situations.snapshot(session_id, number, now)
    situation, version = snapshot.situation, snapshot.surface.ledger.version
    if not situation.policy.may_force:
        return False
    if summaries.wants_summary(situation, cause):
        job = _enqueue(caller.user_id, session_id, number, cause, version, now)
        jobs.wait(job, settings.FOLDCTL_SUMMARY_TIMEOUT + 5)
        with store.editing(session_id) as state:
            if take_up(state, state.branch(number), caller, now).surface.ledger.version != version:
                return True
    outcome = draw_up(snapshot, cause, cut_at)
    with store.editing(session_id) as state:
        branch = state.branch(number)
        if isinstance(outcome, Decision):
            events.log(state, number, outcome.mark, outcome.reason, situation, cause=cause)
            return False
        try:
            revisions.propose(state, branch, outcome, situation, automatic=True)
        except Stale:
            return branch.ledger.version != version
        revisions.apply(state, branch, situations.situate(state, branch, caller, now))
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
