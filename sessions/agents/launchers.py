"""The agents that `run` and `enable` know: where each already sends its calls, and how to come between."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from sessions.agents.base.install import Install
from sessions.agents.base.launch import Call, Gateway, Plan, Setup
from sessions.agents.claude import launch as claude
from sessions.agents.codex import launch as codex
from sessions.agents.copilot import launch as copilot
from sessions.agents.dsh import launch as dsh
from sessions.agents.opencode import launch as opencode
from sessions.agents.pi import launch as pi


class Launcher(Protocol):
    """What each agent's `launch` module provides."""

    RESUME: str  # the argument before the id of a session to carry on, if it has one
    CHOOSE: str  # the one with which it offers its sessions, or else carries on the latest

    def plan(self, call: Call) -> Plan:
        """Raises Refused if foldctl cannot stand between the agent and the endpoint that it already uses."""

    def usual_setup(self, gateway: Gateway) -> Setup:
        """For its vendor's own endpoint, on a machine whose settings cannot be read."""

    def folder(self, env: Mapping[str, str]) -> Path:
        """Where it keeps the user's own settings."""

    def install(self, call: Call) -> Install:
        """As `plan`, for every run and project. The call's program is empty if only an editor has the agent."""


LAUNCHERS: dict[str, Launcher] = {
    "claude": claude,
    "codex": codex,
    "opencode": opencode,
    "pi": pi,
    "dsh": dsh,
    "copilot": copilot,
}
