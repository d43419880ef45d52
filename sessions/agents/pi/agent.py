"""pi loads a hook that redirects each call, so its settings need no reading."""

from sessions.agents.base.agent import Agent, home_folder
from sessions.agents.base.launch import (
    HOOKED,
    Gateway,
    Install,
    Invocation,
    LaunchPlan,
    Setup,
    hook,
    hook_file,
    refuse_without_model,
)

NAME = "pi"
COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")


def usual_setup(gateway: Gateway) -> Setup:
    return Setup(["--extension", f"{gateway.folder}/pi.mjs"], files=hook("pi", gateway.routes, gateway.tools))


def plan(call: Invocation) -> LaunchPlan:
    refuse_without_model(call, "pi", COMMANDS)
    return LaunchPlan(HOOKED, usual_setup, call.args)


def install(call: Invocation) -> Install:
    return Install(HOOKED, lambda gateway: [hook_file(NAME, call.folder / "extensions/foldctl.js", gateway)])


AGENT = Agent(
    name=NAME,
    title="pi",
    compacts_at=lambda window, max_output: window - 16_384,
    short_windows={r"\Agpt-(?:5\.[45]|[56](?:\.\d)?-(?:sol|terra|luna|astra))\Z": 272_000},  # OpenAI charges more above
    command="pi",
    resume="--session",
    choose="--resume",
    plan=plan,
    install=install,
    usual_setup=usual_setup,
    folder=home_folder("PI_CODING_AGENT_DIR", ".pi/agent"),
    logs=("sessions",),
)
