"""pi loads a hook that redirects each call, so its settings need no reading."""

from sessions.agents.base.launch import HOOKED, Call, Gateway, Plan, Setup, hook, refuse_without_model

COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")


def usual_setup(gateway: Gateway) -> Setup:
    return Setup(["--extension", f"{gateway.folder}/pi.mjs"], files=hook("pi", gateway.routes, gateway.tools))


def plan(call: Call) -> Plan:
    refuse_without_model(call, "pi", COMMANDS)
    return Plan(HOOKED, usual_setup, call.args)
