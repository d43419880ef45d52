"""DSH loads a hook that redirects each call, so its settings need no reading."""

from collections.abc import Mapping
from pathlib import Path

from sessions.agents.base.install import File, Install, Setting, hook_file
from sessions.agents.base.launch import (
    HOOKED,
    Call,
    Gateway,
    Plan,
    Routes,
    Setup,
    hook,
    own_folder,
    refuse_without_model,
)

RESUME = CHOOSE = ""  # its page lists them


def setup(folder: str, routes: Routes) -> Setup:
    patch = "- id: session-log-deepseek\n  disabled: true\n- insert:\n    - id: foldctl\n      name: ./dsh.mjs"
    return Setup(["--patch", f"{folder}/dsh.yml"], files=hook("dsh", routes) | {"dsh.yml": patch})


def usual_setup(gateway: Gateway) -> Setup:
    return setup(gateway.folder, gateway.routes)


def plan(call: Call) -> Plan:
    refuse_without_model(call, "dsh", ("plugin",))
    named = bool(call.args) and not call.args[0].startswith("-")  # `dsh web` is short for `dsh --profile web`
    return Plan(HOOKED, lambda gateway: setup(gateway.folder, gateway.routes), call.args, int(named))


def folder(env: Mapping[str, str]) -> Path:
    return own_folder(env, "DSH_HOME", ".dsh")


def install(call: Call) -> Install:
    home = folder(call.env)

    def changes(gateway: Gateway) -> list[Setting | File]:
        patch = {"insert": [{"id": "foldctl-enabled", "name": "./foldctl.mjs"}]}  # a run adds its own beside it
        plugin = hook_file("dsh", home / "foldctl.mjs", gateway)
        return [plugin, Setting(home / "cordis.patch.yml", (), patch, listed=True)]

    return Install(HOOKED, changes)
