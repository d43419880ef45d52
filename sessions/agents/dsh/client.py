"""What DSH's requests say of it, when it compacts, and where it keeps its logs."""

from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.client import Client, home_folder

NAME = "dsh"
TITLE = "DeepSeek Harness"
COMMAND = "dsh --profile web"
PROGRAMS: tuple[str, ...] = ()


def identify(headers: Mapping[str, str]) -> Client | None:
    if not (session := headers.get("x-deepseek-harness-session-id")):
        return None
    return Client(NAME, session, session, compacting="x-deepseek-harness-compact" in headers)


def usual_window(model: str) -> int | None:
    return None


def compacts_at(window: int, max_output: int) -> int:
    return min(window * 8 // 10, window - max_output - 65_536)


def log_folders() -> list[Path]:
    return [home_folder("DSH_HOME", ".dsh") / "sessions"]
