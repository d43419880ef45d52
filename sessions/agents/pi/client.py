"""When pi compacts, and where it keeps its logs."""

import re
from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.client import Client, home_folder

NAME = "pi"
TITLE = "pi"
COMMAND = "pi"
PROGRAMS: tuple[str, ...] = ()
SHORT_WINDOW = 272_000  # OpenAI charges more above this
SHORT_BY_DEFAULT = re.compile(r"gpt-(?:5\.[45]|[56](?:\.\d)?-(?:sol|terra|luna|astra))")


def identify(headers: Mapping[str, str]) -> Client | None:
    """It has no header of its own. Our hook sends foldctl's."""
    return None


def usual_window(model: str) -> int | None:
    return SHORT_WINDOW if SHORT_BY_DEFAULT.fullmatch(model) else None


def compacts_at(window: int, max_output: int) -> int:
    return window - 16_384


def log_folders() -> list[Path]:
    return [home_folder("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"]
