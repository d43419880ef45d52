"""What a request's headers say about the agent that sent it."""

from collections.abc import Mapping

from msgspec import Struct

STEP_TOKENS = 25_000  # the most that Claude Code lets one tool return
PROGRAMS = {"claude": ("claude-cli/", "claude-code/"), "codex": ("codex",)}  # how those without a hook name themselves


class Client(Struct, frozen=True):
    agent: str = ""  # claude, codex, opencode, pi, dsh, or the first word of the user agent
    session: str = ""  # the agent's own id, which its log files carry too
    thread: str = ""  # one conversation within it
    parent: str = ""  # the thread that started this one, for a sub-agent
    compacting: bool = False  # the client is asking the model for its own summary
    errand: bool = False  # for a title, a suggested prompt or the like: neither question nor reply joins the history


def identify(headers: Mapping[str, str]) -> Client:
    """`headers` has lower-case names."""
    get = headers.get
    if session := get("x-claude-code-session-id"):
        helper = get("x-claude-code-agent-id")
        thread, kind = f"{session}/{helper}" if helper else session, get("x-claude-code-request-class")
        return Client("claude", session, thread, session * bool(helper), kind == "compaction", kind == "auxiliary")
    if session := get("x-deepseek-harness-session-id"):
        return Client("dsh", session, session, compacting="x-deepseek-harness-compact" in headers)
    if session := get("x-opencode-session-id"):
        parent = get("x-parent-session-id", "")
        return Client("opencode", parent or session, session, parent)
    if thread := get("thread-id", ""):
        about, parent = get("x-codex-turn-metadata", ""), get("x-codex-parent-thread-id", "")
        compacting, errand = '"request_kind":"compaction"' in about, '"thread_source":"thread_title"' in about
        return Client("codex", get("session-id", thread), thread, parent, compacting, errand)
    names = ("x-foldctl-session", "session-id", "x-session-id", "x-session-affinity")
    session = next(filter(None, map(get, names)), "")
    agent = get("x-foldctl-agent") or get("user-agent", "").replace("/", " ").partition(" ")[0]
    return Client(agent.lower(), session, session)


def is_from(agent: str, headers: Mapping[str, str]) -> bool:
    """Whether this agent sent the request, and not some other program that was given its address."""
    if hooked := headers.get("x-foldctl-agent"):
        return hooked == agent
    # Some of an agent's side requests belong to no session, and older versions name none.
    program = headers.get("originator") or headers.get("user-agent", "")
    return identify(headers).agent == agent or program.lower().startswith(PROGRAMS.get(agent, ()))


def compaction_line(agent: str, window: int | None, max_output: int) -> int | None:
    """The prompt size up to which an agent will not compact by itself.

    It adds the reply and its tools' results to the last prompt and decides before we see them, so they need room.
    """
    if window is None:
        return None
    seen = {
        "claude": min(300_000, window - min(max_output, 20_000) - 13_000),
        "codex": min(window, 272_000) * 9 // 10,
        "opencode": window - max(max_output, 20_000),
        "pi": window - 16_384,
        "dsh": min(window * 8 // 10, window - max_output - 65_536),
    }.get(agent)
    return seen and seen - min(seen // 10, STEP_TOKENS)
