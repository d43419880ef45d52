"""Learning the size at which an agent compacts by itself, where its settings put that below the usual one."""

from sessions.services.archive import snapshots
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.proxy.arrivals import Arrival

# After a longer pause, Claude Code may compact because it is idle, and any agent may have worked without us.
LONGEST_PAUSE = 180
LOWEST_LINE = 20_000  # a fold could not keep an agent's prompt below this
LEAST_SHARE = 0.8  # of the size now: a large last result says little about where the line is


def learned(state: SessionState, branch: BranchState, arrival: Arrival) -> int | None:
    """The lowest that the session has shown for this agent and model, this request included.

    Call this before the branch takes the request's route. Every branch is asked, since a compaction starts a new one.
    """
    routes = (each.route for each in state.branches.values())
    lines = [route.compacted_at for route in routes if route.compacted_at and _is_like(route, arrival)]
    if arrival.client.full and (shown := _shown(state, branch, arrival)):
        lines.append(shown)
    return min(lines, default=None)


def _is_like(route: Route, arrival: Arrival) -> bool:
    return (route.agent, route.model, route.agent_window) == (arrival.agent, arrival.model, arrival.client.window)


def _shown(state: SessionState, branch: BranchState, arrival: Arrival) -> int | None:
    """The line lies between the last prompt, which the agent sent, and the one that it would have sent now."""
    meter = branch.meter
    if not _is_like(branch.route, arrival) or arrival.now - meter.at > LONGEST_PAUSE:
        return None
    situation = snapshots.situate(state, branch, arrival.caller, arrival.now)
    if not situation.folds:  # Codex is then left to count its own reasoning, so it compacts at any size
        return None
    line = max(meter.reported, round(LEAST_SHARE * situation.size))
    return line if line >= LOWEST_LINE else None
