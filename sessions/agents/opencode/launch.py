"""opencode loads a hook that redirects each call, so its settings need no reading. One hook serves versions 1 and 2."""

import json
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from sessions.agents.base.install import Install, hooked
from sessions.agents.base.launch import HOOKED, Call, Gateway, Plan, Setup, hook, own_folder, parse_settings
from sessions.errors import Refused
from sessions.protocols.jsonbytes import Json

RESUME = "--session"
CHOOSE = "--continue"
# From version 2, one background server makes the calls for all of a user's terminals. It would not load a run's hook.
OWN_SERVER = "--standalone"
NEWER = "opencode v"  # how `--version` starts from version 2 on
RESTART = "opencode 2 keeps a server in the background. `opencode service restart` restarts it."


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


def plan(call: Call) -> Plan:
    _check_plugins(call)
    if call.args[:1] == ["attach"] or call.flag("--attach", "--server"):
        raise Refused("The server that opencode attaches to makes the model calls. Use `foldctl run opencode serve`.")
    config = parse_settings(call.env.get("OPENCODE_CONFIG_CONTENT", ""), json.loads, "OPENCODE_CONFIG_CONTENT")
    args = [OWN_SERVER] if not call.flag(OWN_SERVER) and _shares_a_server(call) else []
    return Plan(HOOKED, lambda gateway: structs.replace(setup(gateway, config), args=args), call.args)


def folder(env: Mapping[str, str]) -> Path:
    usual = own_folder(env, "XDG_CONFIG_HOME", ".config") / "opencode"  # on every system
    return own_folder(env, "OPENCODE_CONFIG_DIR", str(usual))


def install(call: Call) -> Install:
    _check_plugins(call)
    return structs.replace(hooked("opencode", folder(call.env) / "plugins" / "foldctl.js"), costs=[RESTART])


def _check_plugins(call: Call) -> None:
    if call.flag("--pure") or call.env.get("OPENCODE_PURE", "").lower() in ("1", "true"):
        raise Refused("In pure mode opencode loads no plugin, and foldctl needs one to see its calls.")


def _shares_a_server(call: Call) -> bool:
    return call.ask("--version").stdout.startswith(NEWER.encode())
