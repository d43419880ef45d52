"""Copilot CLI takes a provider of the user's own from the environment alone."""

import re
from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.install import Install
from sessions.agents.base.launch import VENDORS, Call, Gateway, Plan, Setup, host_of, own_folder, refuse_without_model
from sessions.agents.copilot.client import NAME
from sessions.errors import NotSetUp, Refused

RESUME = CHOOSE = "--resume"
COMMANDS = ("app", "login", "help", "config", "update", "version", "sessions", "plugin", "mcp", "skill", "completion")
BASE_URL = "COPILOT_PROVIDER_BASE_URL"
HEADERS = "COPILOT_PROVIDER_HEADERS"
MOST_TOKENS = "COPILOT_PROVIDER_MAX_PROMPT_TOKENS"
# It compacts by its own count of the unfolded history, whatever usage is reported.
NO_LIMIT = str(10**9)
AZURE_PATH = re.compile(r"(?<!/)/openai(?:/.*)?$")  # it drops this from an Azure address, and adds its own


def setup(url: str, env: Mapping[str, str]) -> Setup:
    """A limit that the user gave it becomes the window that foldctl keeps to."""
    headers = [*env.get(HEADERS, "").splitlines(), f"x-foldctl-agent: {NAME}"]
    if (limit := env.get(MOST_TOKENS)) and limit != NO_LIMIT:
        headers.append(f"x-foldctl-window: {limit}")
    given = {BASE_URL: url, HEADERS: "\n".join(dict.fromkeys(headers)), MOST_TOKENS: NO_LIMIT}
    return Setup(env=given | {"COPILOT_PROVIDER_TRANSPORT": "http"})


def usual_setup(gateway: Gateway) -> Setup:
    return setup(gateway.url_for(VENDORS["openai"]), {})


def plan(call: Call) -> Plan:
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
    return Plan(source, lambda gateway: setup(gateway.url_for(endpoint), call.env), call.args)


def folder(env: Mapping[str, str]) -> Path:
    return own_folder(env, "COPILOT_HOME", ".copilot")


def install(call: Call) -> Install:
    raise Refused("Copilot CLI takes its provider from the environment alone. Start it with `foldctl run copilot`.")
