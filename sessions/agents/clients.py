"""The known agents as clients: which one sent a request, and what follows from that."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from sessions.agents.base.client import Client
from sessions.agents.claude import client as claude
from sessions.agents.codex import client as codex
from sessions.agents.dsh import client as dsh
from sessions.agents.opencode import client as opencode
from sessions.agents.pi import client as pi

STEP_TOKENS = 25_000  # the most that Claude Code lets one tool return
SESSION_HEADERS = ("x-foldctl-session", "session-id", "x-session-id", "x-session-affinity")


class KnownAgent(Protocol):
    """What each agent's `client` module provides."""

    NAME: str
    TITLE: str
    COMMAND: str  # that starts it
    PROGRAMS: tuple[str, ...]  # how it names itself in a request, if it loads no hook of ours

    def identify(self, headers: Mapping[str, str]) -> Client | None: ...

    def compacts_at(self, window: int, max_output: int) -> int: ...

    def log_folders(self) -> list[Path]: ...


AGENTS: dict[str, KnownAgent] = {"claude": claude, "codex": codex, "opencode": opencode, "pi": pi, "dsh": dsh}
TITLES = {name: agent.TITLE for name, agent in AGENTS.items()}


def identify(headers: Mapping[str, str]) -> Client:
    """`headers` has lower-case names."""
    for agent in AGENTS.values():
        if client := agent.identify(headers):
            return client
    session = next(filter(None, map(headers.get, SESSION_HEADERS)), "")
    program = headers.get("x-foldctl-agent") or headers.get("user-agent", "").replace("/", " ").partition(" ")[0]
    return Client(program.lower(), session, session)


def is_from(agent: str, headers: Mapping[str, str]) -> bool:
    """Whether this agent sent the request, and not some other program that was given its address."""
    if hooked := headers.get("x-foldctl-agent"):
        return hooked == agent
    # Some of an agent's side requests belong to no session, and older versions name none.
    program = headers.get("originator") or headers.get("user-agent", "")
    return identify(headers).agent == agent or (agent in AGENTS and program.lower().startswith(AGENTS[agent].PROGRAMS))


def compaction_limit(agent: str, window: int | None, max_output: int) -> int | None:
    """The prompt size up to which an agent will not compact by itself.

    It adds the reply and its tools' results to the last prompt and decides before we see them, so they need room.
    """
    if window is None or agent not in AGENTS:
        return None
    seen = AGENTS[agent].compacts_at(window, max_output)
    return seen - min(seen // 10, STEP_TOKENS)
