"""Finding a session's obstacle: why its requests fail, or what keeps it from folding as it grows.

`reports/activity/remedies.py` has the words for each code.
"""

from django.utils import timezone

from sessions.engine.conditions.situation import Situation
from sessions.engine.planning import timing
from sessions.models import Job
from sessions.protocols import anthropic, complaints
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.proxy.placement import SERVER_HELD

GROWN = 80_000  # tokens; the default policy has usually folded a prompt before it is this large
# These need nobody, or are shown in their own right. Any other reason is reported, so that a new one is never silent.
NOT_OBSTACLES = ("prepared", "awaiting_approval", "paused")
WAITS_BELOW_TRIGGER = ("below_trigger", "short_session", "not_paid_back", "too_little_to_remove", "mid_turn")
ASIDE_FAILED = "aside_failed"
FAILING = (*complaints.ALL_CODES, ASIDE_FAILED)


def note_failure(state: SessionState, branch: BranchState, code: str) -> None:
    if _is_main(state, branch):
        state.changes["obstacle"] = code
    elif state.header.obstacle not in FAILING:
        state.changes["obstacle"] = ASIDE_FAILED


def note_answer(state: SessionState, branch: BranchState) -> None:
    """An answer to a title request or a sub-agent may be another model's, so it does not end the main failure."""
    if state.header.obstacle == ASIDE_FAILED or (state.header.obstacle in FAILING and _is_main(state, branch)):
        state.changes["obstacle"] = ""


def note(state: SessionState, branch: BranchState, situation: Situation, reason: str) -> None:
    """Set the session's obstacle after a reply. `reason` is that of the planner's decision on it."""
    if _is_main(state, branch):
        state.changes["obstacle"] = _find(state.id, branch, situation, reason)


def note_unfolded(state: SessionState, branch: BranchState) -> None:
    """Set the session's obstacle after the reply to a request that went as its client sent it."""
    if branch.thread == SERVER_HELD:
        state.changes["obstacle"] = "thread" if branch.protocol == anthropic.NAME else "server_held"
    elif _is_main(state, branch):
        state.changes["obstacle"] = "as_sent"


def _is_main(state: SessionState, branch: BranchState) -> bool:
    return not branch.aside or state.branch() is branch


def _find(session_id: int, branch: BranchState, situation: Situation, reason: str) -> str:
    """Return the branch's obstacle, or "" if it has none."""
    if situation.near_limit:
        return "near_limit"
    is_above_trigger = situation.size > situation.thresholds.trigger or situation.over_limit
    if reason in NOT_OBSTACLES or not (is_above_trigger or situation.size > GROWN):
        return ""
    decision = timing.assess(situation)  # `reason` may be about a summary instead
    if decision.cause:
        return "disabled" if reason == "disabled" else _of_jobs(session_id, branch)
    if decision.reason == "no_way_back":
        return of_tools(branch.route)
    if decision.reason in NOT_OBSTACLES or (decision.reason in WAITS_BELOW_TRIGGER and not is_above_trigger):
        return ""
    return decision.reason


def of_tools(route: Route) -> str:
    """Return why the model has no tool to fetch folded text back."""
    if route.has_mcp_tools:
        return "tools_denied"
    if route.why_no_tools in ("subscription", "tools_off", "tools_refused"):
        return route.why_no_tools
    return "no_way_back"


def _of_jobs(session_id: int, branch: BranchState) -> str:
    """Return why the jobs for a fold that is due have made none so far, or "" if they may just need a moment."""
    jobs = Job.objects.filter(session=session_id, kind=Job.Kind.PREPARE_FOLD).order_by("-pk")
    jobs = jobs.filter(arguments__branch=branch.number, arguments__version=branch.ledger.version)
    for job in jobs[:2]:  # the one that this reply asked for, and the one before
        if job.state == Job.State.QUEUED and job.due_at < timezone.now() - Job.LATE:
            return "worker_late"
        if job.error:
            return "fault"
        if job.result and job.result.get("outcome") == "no-safe-cut":
            return "too_little_to_remove"
    return ""
