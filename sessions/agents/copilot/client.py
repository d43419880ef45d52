"""What Copilot CLI's requests say of it."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from sessions.agents.base.client import Client

NAME = "copilot"
TITLE = "Copilot CLI"
COMMAND = "copilot"
PROGRAMS: tuple[str, ...] = ()
SUB_AGENT = "sub-agent"
SESSION_FOLDER = re.compile(rb'<session_context>\\nSession folder: [^"\n]{0,500}?session-state[/\\]+([0-9a-f-]{36})')


def identify(headers: Mapping[str, str]) -> Client | None:
    """It names itself as the vendor's SDK, so `foldctl run` has it send our header. No header names its session."""
    if headers.get("x-foldctl-agent") != NAME or "x-foldctl-session" in headers:
        return None
    kind = headers.get("x-interaction-type")
    thread = SUB_AGENT if kind == "conversation-subagent" else ""
    return Client(NAME, thread=thread, compacting=kind == "conversation-compaction")


def with_session(client: Client, head: bytes, opening: str) -> Client:
    """The client with the session that its system prompt names, if it names exactly one.

    A sub-agent has no id. Its `opening` message, which holds the millisecond at which it started, stands for one.
    """
    named = set(SESSION_FOLDER.findall(head))
    if len(named) != 1:
        return structs.replace(client, thread="")
    session = named.pop().decode()
    if client.thread == SUB_AGENT:
        return structs.replace(client, session=session, thread=f"{session}/{opening}", parent=session)
    return structs.replace(client, session=session, thread=session)


def usual_window(model: str) -> int | None:
    return None


def compacts_at(window: int, max_output: int) -> int:
    """`foldctl run` lifts its own limit."""
    return window


def log_folders() -> list[Path]:
    """None, since its logs cannot be imported."""
    return []
