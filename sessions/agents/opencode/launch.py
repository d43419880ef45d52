"""opencode loads a hook that redirects each call, so its settings need no reading."""

import json

from sessions.agents.base.launch import (
    HOOKED,
    Call,
    Gateway,
    Plan,
    Routes,
    Setup,
    hook,
    parse_settings,
)
from sessions.errors import Refused
from sessions.protocols.jsonbytes import Json


def setup(folder: str, routes: Routes, config: Json) -> Setup:
    merged = config | {"plugin": [*config.get("plugin", ()), f"{folder}/opencode.mjs"]}
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(merged), "OPENCODE_DISABLE_PRUNE": "1"}
    # Given any plugin, opencode waits for an npm install, which offline retries for a minute. The hook unsets this.
    env["NPM_CONFIG_FETCH_RETRIES"] = "00"
    return Setup(env=env, files=hook("opencode", routes))


def usual_setup(gateway: Gateway) -> Setup:
    return setup(gateway.folder, gateway.routes, {})


def plan(call: Call) -> Plan:
    if call.flag("--pure") or call.env.get("OPENCODE_PURE", "").lower() in ("1", "true"):
        raise Refused("In pure mode opencode loads no plugin, and foldctl needs one to see its calls.")
    if call.args[:1] == ["attach"] or call.flag("--attach"):
        raise Refused("The server that opencode attaches to makes the model calls. Use `foldctl run opencode serve`.")
    config = parse_settings(call.env.get("OPENCODE_CONFIG_CONTENT", ""), json.loads, "OPENCODE_CONFIG_CONTENT")
    return Plan(HOOKED, lambda gateway: setup(gateway.folder, gateway.routes, config), call.args)
