"""Claude Code takes its endpoint from the environment, which each of its settings files can override."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sessions.agents.base.launch import (
    VENDORS,
    Call,
    Gateway,
    Plan,
    Setup,
    ToolServer,
    host_of,
    parse_settings,
    past_proxy,
    read_settings,
    table,
)
from sessions.agents.subscriptions import CLAUDE_TOKEN
from sessions.engine.history.items import TOOL_SERVER
from sessions.errors import Refused
from sessions.protocols.jsonbytes import Json

BASE_URL = "ANTHROPIC_BASE_URL"
KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
TOOLS_RULE = f"mcp__{TOOL_SERVER}"  # allows them without a prompt; a user's own deny or ask rule still wins
MANAGED = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "MANTLE", "GATEWAY")
OUT_OF_REACH = {
    **{
        f"CLAUDE_CODE_USE_{cloud}": "reaches its provider by a route that has no base URL to change" for cloud in CLOUDS
    },
    "ANTHROPIC_UNIX_SOCKET": "talks to a socket",
    "ANTHROPIC_PROFILE": f"may take its endpoint from that profile (set {BASE_URL} to say which it is)",
    "CLAUDE_CODE_CLIENT_CERT": "shows its endpoint a client certificate, which foldctl cannot present",
}
NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS")
# Claude Code turns these off for any base URL but Anthropic's own.
FIRST_PARTY_FEATURES = {"ENABLE_TOOL_SEARCH": "true", "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1"}


def setup(folder: str, url: str, env: Mapping[str, str], settings: Json, tools: ToolServer | None) -> Setup:
    """A base URL in the environment would lose to one in the user's settings; `--settings` wins over both."""
    ours = {**env, "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"}
    merged = settings | {"env": settings.get("env", {}) | ours}
    made = Setup(["--settings", f"{folder}/claude.json"])
    if tools:
        permissions = table(settings, "permissions")
        merged["permissions"] = permissions | {"allow": [*permissions.get("allow", ()), TOOLS_RULE]}
        made.args.insert(0, f"--mcp-config={folder}/claude-mcp.json")  # apart, it would take the words after it too
        made.files["claude-mcp.json"] = json.dumps({"mcpServers": {TOOL_SERVER: mcp_entry(tools)}}, indent=2)
    made.files["claude.json"] = json.dumps(merged, indent=2)
    return made


def mcp_entry(tools: ToolServer) -> Json:
    return {"type": "http", "url": tools.url, "headers": tools.headers, "alwaysLoad": True}


def usual_setup(gateway: Gateway) -> Setup:
    return setup(gateway.folder, gateway.url_for(VENDORS["anthropic"]), FIRST_PARTY_FEATURES, {}, gateway.tools)


def needs_tools(env: Mapping[str, str]) -> bool:
    """Whether it may be on a subscription, and can be given our MCP server. That does no harm with a key."""
    has_key = any(env.get(name) and not env[name].startswith(CLAUDE_TOKEN) for name in KEYS)
    return not has_key and not (_managed_folder() / "managed-mcp.json").exists()  # it would refuse to start


def plan(call: Call) -> Plan:
    given = call.options("--settings")
    settings = _given_settings(call, given[-1][1]) if given else {}
    home = Path(call.env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    layers = [("the environment", call.env), *_file_layers(call, home), ("--settings", table(settings, "env"))]
    for path in _managed_files(home):
        layers.append((str(path), table(read_settings(path, json.loads), "env")))
        if BASE_URL in layers[-1][1]:
            raise Refused(f"{path} fixes {BASE_URL}, and nothing can override that. Ask its administrator.")
    env = {name: str(value) for _, layer in layers for name, value in layer.items()}
    _check_reach(env)
    endpoint = env.get(BASE_URL) or VENDORS["anthropic"]
    where = next((name for name, layer in reversed(layers) if layer.get(BASE_URL)), "its default")

    def for_gateway(gateway: Gateway) -> Setup:
        url = gateway.url_for(endpoint)
        features = FIRST_PARTY_FEATURES if endpoint.rstrip("/") == VENDORS["anthropic"] else {}
        unset = {name: value for name, value in features.items() if name not in env}
        tools = gateway.tools if needs_tools(env) else None
        return setup(gateway.folder, url, unset | past_proxy(env, url), settings, tools)

    args = list(call.args)
    for place, _ in reversed(given):
        del args[place]
    network = {name: value for name, value in env.items() if name.upper() in NETWORK}
    return Plan(f"{host_of(endpoint)}, from {where}", for_gateway, args, network=network, secret=bool(given))


def _given_settings(call: Call, value: str) -> dict[str, Any]:
    if value.lstrip().startswith("{"):
        return parse_settings(value, json.loads, "--settings")
    if not (path := call.cwd / value).exists():
        raise Refused(f"The settings file {path} does not exist.")
    return read_settings(path, json.loads)


def _file_layers(call: Call, home: Path) -> list[tuple[str, dict[str, Any]]]:
    """Weakest first."""
    state_file = (home if call.env.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"
    state = read_settings(state_file, json.loads)
    project = call.cwd / ".claude"
    root = next((folder for folder in (call.cwd, *call.cwd.parents) if (folder / ".git").exists()), call.cwd)
    paths = [("user", home / "settings.json"), ("project", project / "settings.json")]
    paths += [("local", folder / "settings.local.json") for folder in (project, root / ".claude")]
    sources = [value.split(",") for _, value in call.options("--setting-sources")] or [["user", "project", "local"]]
    layers = [(str(state_file), table(state, "env"))]
    for source, path in paths:
        env = table(read_settings(path, json.loads), "env") if source in sources[-1] else {}
        # Or a cloned repository could have the user's key sent to an address of its choice.
        if path.parent != home and not _is_trusted(call, state) and {BASE_URL, *NETWORK} & set(map(str.upper, env)):
            raise Refused(
                f"{path} redirects Claude Code. Run `claude` here once and decide whether to trust the folder."
            )
        layers.append((str(path), env))
    return layers


def _is_trusted(call: Call, state: dict[str, Any]) -> bool:
    folders = (table(state, "projects", folder.as_posix()) for folder in (call.cwd, *call.cwd.parents))
    return bool(call.flag("-p", "--print")) or any(folder.get("hasTrustDialogAccepted") for folder in folders)


def _managed_folder() -> Path:
    return Path(MANAGED.get(sys.platform, "/etc/claude-code"))


def _managed_files(home: Path) -> list[Path]:
    folder = _managed_folder()
    dropped = sorted(folder.glob("managed-settings.d/*.json"))
    return [folder / "managed-settings.json", *dropped, home / "remote-settings.json"]


def _check_reach(env: dict[str, str]) -> None:
    for name, reason in OUT_OF_REACH.items():
        if env.get(name, "").lower() not in ("", "0", "false") and not (
            name == "ANTHROPIC_PROFILE" and BASE_URL in env
        ):
            raise Refused(f"{name} is set, so Claude Code {reason}. Nothing was started.")
