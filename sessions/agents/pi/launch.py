"""pi loads a hook that redirects each call, so its settings need no reading."""

from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.install import Install, hooked
from sessions.agents.base.launch import HOOKED, Call, Gateway, Plan, Setup, hook, own_folder, refuse_without_model

RESUME = "--session"
CHOOSE = "--resume"
COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")


def usual_setup(gateway: Gateway) -> Setup:
    return Setup(["--extension", f"{gateway.folder}/pi.mjs"], files=hook("pi", gateway.routes, gateway.tools))


def plan(call: Call) -> Plan:
    refuse_without_model(call, "pi", COMMANDS)
    return Plan(HOOKED, usual_setup, call.args)


def folder(env: Mapping[str, str]) -> Path:
    return own_folder(env, "PI_CODING_AGENT_DIR", ".pi/agent")


def install(call: Call) -> Install:
    return hooked("pi", folder(call.env) / "extensions" / "foldctl.js")
