"""Copilot CLI takes a provider of the user's own from the environment alone. Its logs cannot be imported."""

import re
from collections.abc import Mapping

from msgspec import structs

from sessions.agents.base.agent import Agent, home_folder
from sessions.agents.base.client import Client
from sessions.agents.base.launch import Install, Invocation, LaunchPlan, Setup, host_of, refuse_without_model
from sessions.agents.base.vendors import VENDORS
from sessions.errors import NotSetUp, Refused

NAME = "copilot"
SUB_AGENT = "sub-agent"
SESSION_FOLDER = re.compile(rb'<session_context>\\nSession folder: [^"\n]{0,500}?session-state[/\\]+([0-9a-f-]{36})')
COMMANDS = ("app", "login", "help", "config", "update", "version", "sessions", "plugin", "mcp", "skill", "completion")
BASE_URL = "COPILOT_PROVIDER_BASE_URL"
HEADERS = "COPILOT_PROVIDER_HEADERS"
MOST_TOKENS = "COPILOT_PROVIDER_MAX_PROMPT_TOKENS"
# It compacts by its own count of the unfolded history, whatever usage is reported.
NO_LIMIT = str(10**9)
AZURE_PATH = re.compile(r"(?<!/)/openai(?:/.*)?$")  # it drops this from an Azure address, and adds its own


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


def setup(url: str, env: Mapping[str, str]) -> Setup:
    """A limit that the user gave it becomes the window that foldctl keeps to."""
    headers = [*env.get(HEADERS, "").splitlines(), f"x-foldctl-agent: {NAME}"]
    if (limit := env.get(MOST_TOKENS)) and limit != NO_LIMIT:
        headers.append(f"x-foldctl-window: {limit}")
    given = {BASE_URL: url, HEADERS: "\n".join(dict.fromkeys(headers)), MOST_TOKENS: NO_LIMIT}
    return Setup(env=given | {"COPILOT_PROVIDER_TRANSPORT": "http"})


def plan(call: Invocation) -> LaunchPlan:
    refuse_without_model(call, NAME, COMMANDS)
    if not (endpoint := call.env.get(BASE_URL)):
        raise NotSetUp(
            f"{BASE_URL} is not set, so Copilot CLI calls GitHub's models, which cannot be redirected."
            " `copilot help providers` says how to use a key of your own."
        )
    if call.flag("--connect"):
        raise Refused("With --connect, a remote session makes the model calls.")
    if call.env.get("COPILOT_PROVIDER_TYPE") == "azure":
        endpoint = AZURE_PATH.sub("", endpoint)
    source = f"{host_of(endpoint)}, from the environment"
    return LaunchPlan(source, lambda gateway: setup(gateway.url_for(endpoint), call.env), call.args)


def install(call: Invocation) -> Install:
    raise Refused("Copilot CLI takes its provider from the environment alone. Start it with `foldctl run copilot`.")


AGENT = Agent(
    name=NAME,
    title="Copilot CLI",
    identify=identify,
    compacts_at=lambda window, max_output: window,  # `setup` lifts its own limit
    command="copilot",
    resume="--resume",
    choose="--resume",
    plan=plan,
    install=install,
    usual_setup=lambda gateway: setup(gateway.url_for(VENDORS["openai"]), {}),
    folder=home_folder("COPILOT_HOME", ".copilot"),
)
