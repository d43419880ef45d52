"""The settings that point an agent at the gateway for good. `foldctl enable` writes them into its own files."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from sessions.agents.base.launch import HOOKED, Gateway, hook


class Setting(Struct):
    path: Path
    keys: tuple[str, ...]
    value: Any
    listed: bool = False  # the value joins the list at these keys


class File(Struct):
    """One that is foldctl's alone."""

    path: Path
    text: str


class Install(Struct):
    source: str  # for a person: where the agent's calls go, and what says so
    changes: Callable[[Gateway], Iterable[Setting | File]]
    costs: list[str] = []  # what the user gives up
    network: dict[str, str] = {}  # proxies and certificates from the agent's own settings
    shell: dict[str, str] = {}  # the shell's variables that the settings stand for from now on


def hook_file(agent: str, path: Path, gateway: Gateway) -> File:
    (text,) = hook(agent, gateway.routes, gateway.tools, lasting=True).values()
    return File(path, f"// Written by `foldctl enable`, and removed by `foldctl disable`.\n{text}\n")


def hooked(agent: str, path: Path) -> Install:
    """For an agent that loads whatever is in a certain folder."""
    return Install(HOOKED, lambda gateway: [hook_file(agent, path, gateway)])
