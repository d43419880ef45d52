"""What a request's headers say about the agent that sent it."""

from collections.abc import Mapping

from msgspec import Struct


class Client(Struct, frozen=True):
    agent: str = ""  # claude, codex, opencode, pi, dsh, or the first word of the user agent
    session: str = ""  # the agent's own id, which its log files carry too
    thread: str = ""  # one conversation within it
    parent: str = ""  # the thread that started this one, for a sub-agent
    compacting: bool = False  # the client is asking the model for its own summary


def identify(headers: Mapping[str, str]) -> Client:
    """`headers` has lower-case names."""
    get = headers.get
    if session := get("x-claude-code-session-id"):
        helper = get("x-claude-code-agent-id")
        compacting = get("x-claude-code-request-class") == "compaction"
        return Client(
            "claude", session, f"{session}/{helper}" if helper else session, session * bool(helper), compacting
        )
    if session := get("x-deepseek-harness-session-id"):
        return Client("dsh", session, session, compacting="x-deepseek-harness-compact" in headers)
    if session := get("x-opencode-session-id"):
        parent = get("x-parent-session-id", "")
        return Client("opencode", parent or session, session, parent)
    if thread := get("thread-id"):
        compacting = '"compaction"' in get("x-codex-turn-metadata", "")
        return Client("codex", get("session-id", thread), thread, get("x-codex-parent-thread-id", ""), compacting)
    names = ("x-foldctl-session", "session-id", "x-session-id", "x-session-affinity")
    session = next(filter(None, map(get, names)), "")
    agent = get("x-foldctl-agent") or get("user-agent", "").replace("/", " ").partition(" ")[0]
    return Client(agent.lower(), session, session)


def compaction_line(agent: str, window: int | None, max_output: int) -> int | None:
    """The prompt size up to which an agent was seen not to compact by itself."""
    if window is None:
        return None
    return {
        "claude": min(300_000, window - min(max_output, 20_000) - 13_000),
        "codex": min(window, 272_000) * 9 // 10,
        "opencode": window - max(max_output, 20_000),
        "pi": window - 16_384,
        "dsh": min(window * 8 // 10, window - max_output - 65_536),
    }.get(agent)
