"""What Codex's requests say of it, when it compacts, and where it keeps its logs."""

from collections.abc import Mapping

from sessions.agents.base.agent import Agent, home_folder
from sessions.agents.base.client import Client
from sessions.agents.codex import launch

NAME = "codex"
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


AGENT = Agent(
    name=NAME,
    title="Codex",
    identify=identify,
    programs=("codex",),
    compacts_at=lambda window, max_output: min(window, 272_000) * 9 // 10,
    command="codex",
    resume="resume",
    choose="resume",
    plan=launch.plan,
    install=launch.install,
    usual_setup=launch.usual_setup,
    folder=home_folder("CODEX_HOME", ".codex"),
    logs=("sessions", "archived_sessions"),
)
