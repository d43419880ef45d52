"""What Codex's requests say of it, when it compacts, and where it keeps its logs."""

from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.client import Client, home_folder

NAME = "codex"
TITLE = "Codex"
COMMAND = "codex"
PROGRAMS: tuple[str, ...] = ("codex",)
# Without this on a response, Codex adds an estimate of all the reasoning in its unfolded history to the reported usage.
USAGE_IS_WHOLE = (b"x-reasoning-included", b"true")


def identify(headers: Mapping[str, str]) -> Client | None:
    if not (thread := headers.get("thread-id")):
        return None
    about = headers.get("x-codex-turn-metadata", "")
    return Client(
        NAME,
        headers.get("session-id", thread),
        thread,
        parent=headers.get("x-codex-parent-thread-id", ""),
        compacting='"request_kind":"compaction"' in about,
        auxiliary='"thread_source":"thread_title"' in about,
        # Some versions forget `USAGE_IS_WHOLE` between turns, so a compaction there shows no limit.
        full='"reason":"context_limit"' in about and '"phase":"mid_turn"' in about,
    )


def usual_window(model: str) -> int | None:
    return None


def compacts_at(window: int, max_output: int) -> int:
    return min(window, 272_000) * 9 // 10


def log_folders() -> list[Path]:
    home = home_folder("CODEX_HOME", ".codex")
    return [home / "sessions", home / "archived_sessions"]
