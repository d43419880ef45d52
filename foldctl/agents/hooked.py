"""opencode, pi and DSH load a hook that redirects each call, so their settings need no reading."""

import json

from foldctl.agents.call import Call, Plan, parse_settings
from sessions.errors import Refused
from sessions.protocols import setups

SOURCE = "whichever endpoint each model already has"
PI_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")


def opencode(call: Call) -> Plan:
    if call.flag("--pure") or call.env.get("OPENCODE_PURE", "").lower() in ("1", "true"):
        raise Refused("In pure mode opencode loads no plugin, and foldctl needs one to see its calls.")
    if call.args[:1] == ["attach"] or call.flag("--attach"):
        raise Refused("The server that opencode attaches to makes the model calls. Use `foldctl run opencode serve`.")
    config = parse_settings(call.env.get("OPENCODE_CONFIG_CONTENT", ""), json.loads, "OPENCODE_CONFIG_CONTENT")
    return Plan(SOURCE, lambda gateway: setups.opencode(gateway.folder, gateway.routes, config), call.args)


def pi(call: Call) -> Plan:
    _needs_a_session(call, "pi", PI_COMMANDS)
    return Plan(SOURCE, lambda gateway: setups.pi(gateway.folder, gateway.routes), call.args)


def dsh(call: Call) -> Plan:
    _needs_a_session(call, "dsh", ("plugin",))
    named = bool(call.args) and not call.args[0].startswith("-")  # `dsh web` is short for `dsh --profile web`
    return Plan(SOURCE, lambda gateway: setups.dsh(gateway.folder, gateway.routes), call.args, int(named))


def _needs_a_session(call: Call, agent: str, commands: tuple[str, ...]) -> None:
    if call.args and call.args[0] in commands:
        raise Refused(f"`{agent} {call.args[0]}` calls no model. Run it without foldctl.")
