"""Claude Code takes its endpoint from the environment, which each of its settings files can override."""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from sessions.agents.base.install import Install, Setting
from sessions.agents.base.launch import (
    VENDORS,
    Call,
    Gateway,
    Plan,
    Setup,
    ToolServer,
    host_of,
    own_folder,
    parse_settings,
    past_proxy,
    table,
)
from sessions.agents.subscriptions import CLAUDE_TOKEN
from sessions.engine.history.items import TOOL_SERVER
from sessions.errors import Refused
from sessions.protocols.jsonbytes import Json

RESUME = CHOOSE = "--resume"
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
SHELL = "the environment"
COSTS = [
    "Behind any custom base URL, Claude Code turns off Remote Control, and can skip your organisation's"
    " server-managed settings.",
    f"This setting wins over an {BASE_URL} in your shell. If you switch providers that way, start those sessions with"
    " `foldctl run claude`. The gateway keeps a key from the wrong endpoint only if it knows both vendors.",
]
FROM_SHELL = (
    "That endpoint is this shell's. From now on every session goes there, with whichever key or login it has."
    f" `{BASE_URL}= foldctl enable claude` goes back to Anthropic's."
)


def setup(folder: str, env: dict[str, str], settings: Json, tools: ToolServer | None) -> Setup:
    """A base URL in the environment would lose to one in the user's settings; `--settings` wins over both."""
    merged = settings | {"env": table(settings, "env") | env}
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
    env = Environment({}, VENDORS["anthropic"], "its default")
    return setup(gateway.folder, env.through(gateway), {}, gateway.tools)


def needs_tools(env: Mapping[str, str]) -> bool:
    """Whether it may be on a subscription, and can be given our MCP server. That does no harm with a key."""
    has_key = any(env.get(name) and not env[name].startswith(CLAUDE_TOKEN) for name in KEYS)
    return not has_key and not (_managed_folder() / "managed-mcp.json").exists()  # it would refuse to start


def folder(env: Mapping[str, str]) -> Path:
    return own_folder(env, "CLAUDE_CONFIG_DIR", ".claude")


class Environment(Struct):
    """The variables that Claude Code ends up with."""

    values: dict[str, str]
    endpoint: str
    origin: str  # of the endpoint

    @property
    def source(self) -> str:
        return f"{host_of(self.endpoint)}, from {self.origin}"

    @property
    def network(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if name.upper() in NETWORK}

    def through(self, gateway: Gateway) -> dict[str, str]:
        url = gateway.url_for(self.endpoint)
        features = FIRST_PARTY_FEATURES if self.endpoint.rstrip("/") == VENDORS["anthropic"] else {}
        unset = {name: value for name, value in features.items() if name not in self.values}
        return {BASE_URL: url, "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"} | unset | past_proxy(self.values, url)


def plan(call: Call) -> Plan:
    given = call.options("--settings")
    settings = _given_settings(call, given[-1][1]) if given else {}
    env = _environment(call, settings)

    def for_gateway(gateway: Gateway) -> Setup:
        tools = gateway.tools if needs_tools(env.values) else None
        return setup(gateway.folder, env.through(gateway), settings, tools)

    args = list(call.args)
    for place, _ in reversed(given):
        del args[place]
    return Plan(env.source, for_gateway, args, network=env.network, secret=bool(given))


def install(call: Call) -> Install:
    env = _environment(structs.replace(call, args=["--setting-sources", "user"]), {})
    settings = folder(call.env) / "settings.json"
    state = _state_file(call)
    lacks_tools = needs_tools(env.values) and not table(call.read(state, json.loads), "mcpServers", TOOL_SERVER)

    def changes(gateway: Gateway) -> Iterator[Setting]:
        for name, value in env.through(gateway).items():
            yield Setting(settings, ("env", name), value)
        if gateway.tools and lacks_tools:
            yield Setting(settings, ("permissions", "allow"), TOOLS_RULE, listed=True)
            yield Setting(state, ("mcpServers", TOOL_SERVER), mcp_entry(gateway.tools))

    if env.origin != SHELL or env.endpoint.rstrip("/") == VENDORS["anthropic"]:
        return Install(env.source, changes, COSTS, env.network)
    return Install(env.source, changes, [FROM_SHELL, *COSTS], env.network, {BASE_URL: env.endpoint})


def _environment(call: Call, given: Json) -> Environment:
    home = folder(call.env)
    layers = [(SHELL, call.env), *_file_layers(call, home), ("--settings", table(given, "env"))]
    for path in _managed_files(home):
        layers.append((str(path), table(call.read(path, json.loads), "env")))
        if BASE_URL in layers[-1][1]:
            raise Refused(f"{path} fixes {BASE_URL}, and nothing can override that. Ask its administrator.")
    env = {name: str(value) for _, layer in layers for name, value in layer.items()}
    _check_reach(env)
    origin = next((name for name, layer in reversed(layers) if layer.get(BASE_URL)), "its default")
    return Environment(env, env.get(BASE_URL) or VENDORS["anthropic"], origin)


def _state_file(call: Call) -> Path:
    return (folder(call.env) if call.env.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"


def _given_settings(call: Call, value: str) -> dict[str, Any]:
    if value.lstrip().startswith("{"):
        return parse_settings(value, json.loads, "--settings")
    if not (path := call.cwd / value).exists():
        raise Refused(f"The settings file {path} does not exist.")
    return call.read(path, json.loads)


def _file_layers(call: Call, home: Path) -> list[tuple[str, dict[str, Any]]]:
    """Weakest first."""
    state_file = _state_file(call)
    state = call.read(state_file, json.loads)
    project = call.cwd / ".claude"
    root = next((folder for folder in (call.cwd, *call.cwd.parents) if (folder / ".git").exists()), call.cwd)
    paths = [("user", home / "settings.json"), ("project", project / "settings.json")]
    paths += [("local", folder / "settings.local.json") for folder in (project, root / ".claude")]
    sources = [value.split(",") for _, value in call.options("--setting-sources")] or [["user", "project", "local"]]
    layers = [(str(state_file), table(state, "env"))]
    for source, path in paths:
        env = table(call.read(path, json.loads), "env") if source in sources[-1] else {}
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
            raise Refused(f"{name} is set, so Claude Code {reason}. foldctl cannot come between.")
