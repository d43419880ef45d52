"""What Claude Code's requests say of it, when it compacts, and where it keeps its logs."""

import re
from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.client import Client, home_folder

NAME = "claude"
TITLE = "Claude Code"
COMMAND = "claude"
PROGRAMS: tuple[str, ...] = ("claude-cli/", "claude-code/")
LONG_WINDOW = 1_000_000
LONG_BETA = "context-1m"
SHORT_WINDOW = 200_000
COMPACTION_WINDOW = 400_000  # what version 2.1.358 uses of a longer one
SHORT_BY_DEFAULT = re.compile(r"claude-(?:sonnet|opus)-4(?![-.][7-9])")  # unless the user adds `[1m]` to the name


def identify(headers: Mapping[str, str]) -> Client | None:
    if not (session := headers.get("x-claude-code-session-id")):
        return None
    helper = headers.get("x-claude-code-agent-id")
    kind = headers.get("x-claude-code-request-class")
    return Client(
        NAME,
        session,
        thread=f"{session}/{helper}" if helper else session,
        parent=session if helper else "",
        compacting=kind == "compaction",
        auxiliary=kind == "auxiliary",
        window=LONG_WINDOW if LONG_BETA in headers.get("anthropic-beta", "") else None,
        full=headers.get("x-claude-code-compaction") == "auto",
    )


def usual_window(model: str) -> int | None:
    return SHORT_WINDOW if SHORT_BY_DEFAULT.search(model) else None


def compacts_at(window: int, max_output: int) -> int:
    return min(window, COMPACTION_WINDOW) - min(max_output, 20_000) - 13_000


def log_folders() -> list[Path]:
    return [home_folder("CLAUDE_CONFIG_DIR", ".claude") / "projects"]
