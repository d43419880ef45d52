"""All that foldctl knows of one agent. Each agent's `agent` module fills this in."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct

from sessions.agents.base.client import Client
from sessions.agents.base.launch import Gateway, Install, Invocation, LaunchPlan, Setup


class Agent(Struct, frozen=True, kw_only=True):
    name: str
    title: str

    # Its requests
    identify: Callable[[Mapping[str, str]], Client | None] | None = None  # by its own headers, if it has any
    programs: tuple[str, ...] = ()  # how its user agent starts, if it loads no hook of ours
    compacts_at: Callable[[int, int], int]  # the prompt size, given the window and the output allowance
    short_windows: Mapping[str, int] = {}  # by a pattern of the models to which it gives less than the provider does

    # Its command
    command: str
    resume: str = ""  # the argument before the id of a session to carry on
    choose: str = ""  # the one with which it offers its sessions, or else carries on the latest
    plan: Callable[
        [Invocation], LaunchPlan
    ]  # for `run`; raises Refused if foldctl cannot stand before the endpoint in use
    install: Callable[
        [Invocation], Install
    ]  # the same for `enable`; the call has no program if only an editor has the agent
    usual_setup: Callable[[Gateway], Setup]  # for its vendor's own endpoint, on a machine that cannot be looked at

    # Its files
    folder: Callable[[Mapping[str, str]], Path]  # of the user's own settings, given the environment
    logs: tuple[str, ...] = ()  # the folders in that one which hold logs that can be imported

    def log_folders(self) -> list[Path]:
        return [self.folder(os.environ) / name for name in self.logs]


def home_folder(variable: str, default: str) -> Callable[[Mapping[str, str]], Path]:
    """Returns an `Agent.folder` that is `default` in the user's home, unless this environment variable moves it."""
    return lambda env: Path(env.get(variable) or Path.home() / default).expanduser().absolute()
