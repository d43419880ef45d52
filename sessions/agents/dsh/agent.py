"""DSH loads a hook that redirects each call, so its settings need no reading."""

from collections.abc import Mapping

from sessions.agents.base.agent import Agent, home_folder
from sessions.agents.base.client import Client
from sessions.agents.base.launch import (
    HOOKED,
    File,
    Gateway,
    Install,
    Invocation,
    LaunchPlan,
    Setting,
    Setup,
    hook,
    hook_file,
    refuse_without_model,
)

NAME = "dsh"


def identify(headers: Mapping[str, str]) -> Client | None:
    if not (session := headers.get("x-deepseek-harness-session-id")):
        return None
    return Client(NAME, session, session, compacting="x-deepseek-harness-compact" in headers)


def setup(gateway: Gateway) -> Setup:
    patch = "- id: session-log-deepseek\n  disabled: true\n- insert:\n    - id: foldctl\n      name: ./dsh.mjs"
    return Setup(["--patch", f"{gateway.folder}/dsh.yml"], files=hook(NAME, gateway.routes) | {"dsh.yml": patch})


def plan(call: Invocation) -> LaunchPlan:
    refuse_without_model(call, "dsh", ("plugin",))
    named = bool(call.args) and not call.args[0].startswith("-")  # `dsh web` is short for `dsh --profile web`
    return LaunchPlan(HOOKED, setup, call.args, int(named))


def install(call: Invocation) -> Install:
    def changes(gateway: Gateway) -> list[Setting | File]:
        patch = {"insert": [{"id": "foldctl-enabled", "name": "./foldctl.mjs"}]}  # a run adds its own beside it
        plugin = hook_file("dsh", call.folder / "foldctl.mjs", gateway)
        return [plugin, Setting(call.folder / "cordis.patch.yml", (), patch, listed=True)]

    return Install(HOOKED, changes)


AGENT = Agent(
    name=NAME,
    title="DeepSeek Harness",
    identify=identify,
    compacts_at=lambda window, max_output: min(window * 8 // 10, window - max_output - 65_536),
    command="dsh --profile web",  # whose page lists the sessions to resume
    plan=plan,
    install=install,
    usual_setup=setup,
    folder=home_folder("DSH_HOME", ".dsh"),
    logs=("sessions",),
)
