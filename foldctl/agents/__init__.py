"""The agents that `foldctl run` can start: where each already sends its calls, and how to come between."""

from collections.abc import Callable

from foldctl.agents import claude, codex, hooked
from foldctl.agents.call import Call, Plan

# Each raises Refused if foldctl cannot stand between the agent and the endpoint that it already uses.
PLANNERS: dict[str, Callable[[Call], Plan]] = {
    "claude": claude.plan,
    "codex": codex.plan,
    "opencode": hooked.opencode,
    "pi": hooked.pi,
    "dsh": hooked.dsh,
}
