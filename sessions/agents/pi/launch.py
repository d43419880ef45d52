"""pi loads a hook that redirects each call, so its settings need no reading."""

from sessions.agents.base.launch import HOOKED, Call, Gateway, Plan, Routes, Setup, hook, refuse_without_model

COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")


def setup(folder: str, routes: Routes) -> Setup:
    return Setup(["--extension", f"{folder}/pi.mjs"], files=hook("pi", routes))


def usual_setup(gateway: Gateway) -> Setup:
    return setup(gateway.folder, gateway.routes)


def plan(call: Call) -> Plan:
    refuse_without_model(call, "pi", COMMANDS)
    return Plan(HOOKED, lambda gateway: setup(gateway.folder, gateway.routes), call.args)
