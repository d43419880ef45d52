"""The agents that `foldctl run` can start: where each already sends its calls, and how to come between."""

from typing import Protocol

from sessions.agents.base.launch import Call, Gateway, Plan, Setup
from sessions.agents.claude import launch as claude
from sessions.agents.codex import launch as codex
from sessions.agents.dsh import launch as dsh
from sessions.agents.opencode import launch as opencode
from sessions.agents.pi import launch as pi


class Launcher(Protocol):
    """What each agent's `launch` module provides."""

    def plan(self, call: Call) -> Plan:
        """Raises Refused if foldctl cannot stand between the agent and the endpoint that it already uses."""

    def usual_setup(self, gateway: Gateway) -> Setup:
        """For its vendor's own endpoint, on a machine whose settings cannot be read."""


LAUNCHERS: dict[str, Launcher] = {"claude": claude, "codex": codex, "opencode": opencode, "pi": pi, "dsh": dsh}
