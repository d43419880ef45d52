"""DSH loads a hook that redirects each call, so its settings need no reading."""

from sessions.agents.base.launch import HOOKED, Call, Gateway, Plan, Routes, Setup, hook, refuse_without_model


def setup(folder: str, routes: Routes) -> Setup:
    patch = "- id: session-log-deepseek\n  disabled: true\n- insert:\n    - id: foldctl\n      name: ./dsh.mjs"
    return Setup(["--patch", f"{folder}/dsh.yml"], files=hook("dsh", routes) | {"dsh.yml": patch})


def usual_setup(gateway: Gateway) -> Setup:
    return setup(gateway.folder, gateway.routes)


def plan(call: Call) -> Plan:
    refuse_without_model(call, "dsh", ("plugin",))
    named = bool(call.args) and not call.args[0].startswith("-")  # `dsh web` is short for `dsh --profile web`
    return Plan(HOOKED, lambda gateway: setup(gateway.folder, gateway.routes), call.args, int(named))
