"""opencode loads a hook that redirects each call, so its settings need no reading. One hook serves versions 1 and 2."""

import json
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from sessions.agents.base.agent import Agent, home_folder
from sessions.agents.base.client import Client
from sessions.agents.base.launch import (
    HOOKED,
    Gateway,
    Install,
    Invocation,
    LaunchPlan,
    Setup,
    hook,
    hook_file,
    parse_settings,
)
from sessions.errors import Refused
from sessions.protocols.jsonbytes import Json

NAME = "opencode"
# From version 2, one background server makes the calls for all of a user's terminals. It would not load a run's hook.
OWN_SERVER = "--standalone"
NEWER = "opencode v"  # how `--version` starts from version 2 on
RESTART = "opencode 2 keeps a server in the background. `opencode service restart` restarts it."


def identify(headers: Mapping[str, str]) -> Client | None:
    if not (session := headers.get("x-opencode-session-id")):
        return None
    parent = headers.get("x-parent-session-id", "")
    return Client(NAME, parent or session, session, parent)


def setup(gateway: Gateway, config: Json) -> Setup:
    key = "plugins" if "plugins" in config else "plugin"  # version 2 knows both
    merged = config | {key: [*config.get(key, ()), gateway.folder]}  # and takes a folder, but no file
    # Given any plugin, opencode waits for an npm install, which offline retries for a minute. The hook unsets this.
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(merged), "NPM_CONFIG_FETCH_RETRIES": "00"}
    (text,) = hook("opencode", gateway.routes, gateway.tools).values()
    return Setup(env=env, files={"index.js": text})


def usual_setup(gateway: Gateway) -> Setup:
    words = f"$(opencode --version | sed -n 's/^{NEWER}.*/{OWN_SERVER}/p')"
    return structs.replace(setup(gateway, {}), shell_words=words)


def plan(call: Invocation) -> LaunchPlan:
    _check_plugins(call)
    if call.args[:1] == ["attach"] or call.flag("--attach", "--server"):
        raise Refused("The server that opencode attaches to makes the model calls. Use `foldctl run opencode serve`.")
    config = parse_settings(call.env.get("OPENCODE_CONFIG_CONTENT", ""), json.loads, "OPENCODE_CONFIG_CONTENT")
    shares_a_server = not call.flag(OWN_SERVER) and call.ask("--version").stdout.startswith(NEWER.encode())
    args = [OWN_SERVER] if shares_a_server else []
    return LaunchPlan(HOOKED, lambda gateway: structs.replace(setup(gateway, config), args=args), call.args)


def install(call: Invocation) -> Install:
    _check_plugins(call)
    return Install(HOOKED, lambda gateway: [hook_file(NAME, call.folder / "plugins/foldctl.js", gateway)], [RESTART])


def _check_plugins(call: Invocation) -> None:
    if call.flag("--pure") or call.env.get("OPENCODE_PURE", "").lower() in ("1", "true"):
        raise Refused("In pure mode opencode loads no plugin, and foldctl needs one to see its calls.")


def folder(env: Mapping[str, str]) -> Path:
    usual = home_folder("XDG_CONFIG_HOME", ".config")(env) / "opencode"  # on every system
    return home_folder("OPENCODE_CONFIG_DIR", str(usual))(env)


AGENT = Agent(
    name=NAME,
    title="opencode",
    identify=identify,
    compacts_at=lambda window, max_output: window - max(max_output, 20_000, window // 10),  # version 2 leaves a tenth
    command="opencode",
    resume="--session",
    choose="--continue",
    plan=plan,
    install=install,
    usual_setup=usual_setup,
    folder=folder,  # it has no logs there: it keeps its sessions in a database, and exports one when asked
)
