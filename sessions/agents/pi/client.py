"""When pi compacts, and where it keeps its logs."""

from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.client import Client, home_folder

NAME = "pi"
TITLE = "pi"
COMMAND = "pi"
PROGRAMS: tuple[str, ...] = ()


def identify(headers: Mapping[str, str]) -> Client | None:
    """It has no header of its own. Our hook sends foldctl's."""
    return None


def compacts_at(window: int, max_output: int) -> int:
    return window - 16_384


def log_folders() -> list[Path]:
    return [home_folder("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"]
