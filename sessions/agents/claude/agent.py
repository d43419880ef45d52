"""What Claude Code's requests say of it, when it compacts, and where it keeps its logs."""

from collections.abc import Mapping

from sessions.agents.base.agent import Agent, home_folder
from sessions.agents.base.client import Client
from sessions.agents.claude import launch

NAME = "claude"
LONG_WINDOW = 1_000_000
LONG_BETA = "context-1m"
COMPACTION_WINDOW = 400_000  # what version 2.1.358 uses of a longer one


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


def compacts_at(window: int, max_output: int) -> int:
    """It keeps room for its summary, of at most 20,000 tokens, and a margin."""
    return min(window, COMPACTION_WINDOW) - min(max_output, 20_000) - 13_000


AGENT = Agent(
    name=NAME,
    title="Claude Code",
    identify=identify,
    programs=("claude-cli/", "claude-code/"),
    compacts_at=compacts_at,
    short_windows={r"claude-(?:sonnet|opus)-4(?![-.][7-9])": 200_000},  # unless the user adds `[1m]` to the name
    command="claude",
    resume="--resume",
    choose="--resume",
    plan=launch.plan,
    install=launch.install,
    usual_setup=launch.usual_setup,
    folder=home_folder("CLAUDE_CONFIG_DIR", ".claude"),
    logs=("projects",),
)
