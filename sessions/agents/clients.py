"""The known agents: which one sent a request, and what follows from that."""

import re
from collections.abc import Mapping

from msgspec import structs

from sessions.agents import subscriptions
from sessions.agents.base.agent import Agent
from sessions.agents.base.client import Client
from sessions.agents.claude import agent as claude
from sessions.agents.codex import agent as codex
from sessions.agents.copilot import agent as copilot
from sessions.agents.dsh import agent as dsh
from sessions.agents.opencode import agent as opencode
from sessions.agents.pi import agent as pi
from sessions.protocols.wire import Envelope

STEP_TOKENS = 25_000  # the most that Claude Code lets one tool return
SESSION_HEADERS = ("x-foldctl-session", "session-id", "x-session-id", "x-session-affinity")
WINDOW = re.compile(r"[1-9][0-9]{3,8}")


AGENTS: dict[str, Agent] = {each.NAME: each.AGENT for each in (claude, codex, opencode, pi, dsh, copilot)}
TITLES = {name: agent.title for name, agent in AGENTS.items()}


def identify(headers: Mapping[str, str]) -> Client:
    """Returns what these headers, whose names are in lower case, say of the program that sent them."""
    client = _sender(headers)
    if subscription := subscriptions.of_request(headers):
        client = structs.replace(client, subscription=subscription)
    if says_compacted(headers):
        client = structs.replace(client, compacted=True)
    if WINDOW.fullmatch(stated := headers.get("x-foldctl-window", "")):  # from our hook
        return structs.replace(client, window=int(stated))
    return client


def with_body(client: Client, envelope: Envelope, opening: bytes) -> Client:
    """The client with what only the request's body says of it. `opening` is the key of the first message."""
    if client.agent == copilot.NAME and not client.session:
        return copilot.with_session(client, envelope.head, opening.hex()[:16])
    betas = bytes(envelope.fields.get("anthropic_beta", b""))  # where Bedrock's InvokeModel takes them
    if client.agent == claude.NAME and claude.LONG_BETA.encode() in betas:
        return structs.replace(client, window=claude.LONG_WINDOW)
    return client


def says_compacted(headers: Mapping[str, str]) -> bool:
    return headers.get("x-foldctl-compacted", "").lower() in ("1", "true")


def _sender(headers: Mapping[str, str]) -> Client:
    for agent in AGENTS.values():
        if agent.identify and (client := agent.identify(headers)):
            return client
    session = next(filter(None, map(headers.get, SESSION_HEADERS)), "")
    program = headers.get("x-foldctl-agent") or headers.get("user-agent", "").replace("/", " ").partition(" ")[0]
    return Client(program.lower(), session, session)


def is_from(agent: str, headers: Mapping[str, str]) -> bool:
    """Whether this agent sent the request, and not some other program that was given its address."""
    if hooked := headers.get("x-foldctl-agent"):
        return hooked == agent
    # Some of an agent's side requests belong to no session, and older versions name none.
    program = headers.get("originator") or headers.get("user-agent", "")
    return identify(headers).agent == agent or (agent in AGENTS and program.lower().startswith(AGENTS[agent].programs))


def usual_window(agent: str, model: str, listed: int | None) -> int | None:
    """The window that an agent gives a model unless it is told otherwise."""
    short = AGENTS[agent].short_windows if agent in AGENTS else {}
    own = [window for pattern, window in short.items() if re.search(pattern, model)]
    return min(filter(None, (*own, listed)), default=None)


def compaction_limit(agent: str, window: int | None, max_output: int, compacted_at: int | None = None) -> int | None:
    """The prompt size up to which an agent will not compact by itself. `compacted_at` is where it was seen to."""
    expected = AGENTS[agent].compacts_at(window, max_output) if window and agent in AGENTS else None
    line = min((size for size in (expected, compacted_at) if size and size > 0), default=None)
    return line and less_a_step(line)


def less_a_step(size: int) -> int:
    """Returns the size less room for one step, which an agent adds and judges before we see it."""
    return size - min(size // 10, STEP_TOKENS)
