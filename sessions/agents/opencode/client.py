"""What opencode's requests say of it, and when it compacts."""

from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.client import Client

NAME = "opencode"
TITLE = "opencode"
COMMAND = "opencode"
PROGRAMS: tuple[str, ...] = ()


def identify(headers: Mapping[str, str]) -> Client | None:
    if not (session := headers.get("x-opencode-session-id")):
        return None
    parent = headers.get("x-parent-session-id", "")
    return Client(NAME, parent or session, session, parent)


def usual_window(model: str) -> int | None:
    return None


def compacts_at(window: int, max_output: int) -> int:
    return window - max(max_output, 20_000, window // 10)  # version 2 leaves a tenth


def log_folders() -> list[Path]:
    """It keeps its sessions in a database, and exports one when asked."""
    return []
