"""Claude Code takes its endpoint from the environment, which each of its settings files can override."""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from sessions.agents.base.launch import (
    Gateway,
    Install,
    Invocation,
    LaunchPlan,
    Setting,
    Setup,
    ToolServer,
    host_of,
    parse_settings,
    past_proxy,
    table,
)
from sessions.agents.base.vendors import VENDORS
from sessions.agents.claude import clouds, device_policy
from sessions.agents.subscriptions import CLAUDE_TOKEN
from sessions.engine.history.items import TOOL_SERVER
from sessions.errors import Refused
from sessions.protocols.jsonbytes import Json

BASE_URL = "ANTHROPIC_BASE_URL"
KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
TOOLS_RULE = f"mcp__{TOOL_SERVER}"  # allows them without a prompt; a user's own deny or ask rule still wins
MANAGED = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
OUT_OF_REACH = {
    "CLAUDE_CODE_USE_GATEWAY": "signs in to a Claude apps gateway",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "takes a route that foldctl does not know",
    "ANTHROPIC_UNIX_SOCKET": "talks to a socket",
    "ANTHROPIC_PROFILE": f"may take its endpoint from that profile (set {BASE_URL} to say which it is)",
    "CLAUDE_CODE_CLIENT_CERT": "shows its endpoint a client certificate, which foldctl cannot present",
}
NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS")
REDIRECTS = {BASE_URL, *clouds.REDIRECTS, *NETWORK}
# Claude Code turns these off for any base URL but Anthropic's own.
FIRST_PARTY_FEATURES = {"ENABLE_TOOL_SEARCH": "true", "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1"}
SHELL = "the environment"
COSTS = [
    "Behind any custom base URL, Claude Code turns off Remote Control, and can skip your organisation's"
    " server-managed settings.",
    f"This setting wins over an {BASE_URL} in your shell. If you switch providers that way, start those sessions with"
    " `foldctl run claude`. Otherwise the other provider's key may be sent to this endpoint.",
]
FROM_SHELL = (
    "That endpoint is this shell's. From now on every session goes there, with whichever key or login it has."
    f" `{BASE_URL}= foldctl enable claude` goes back to Anthropic's."
)
CLOUD_COST = (
    "Every session on this route goes there from now on, with whichever key it has, even if a shell or a project names"
    " another region or resource. Start such a session with `foldctl run claude`. Sessions on other routes go direct."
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
    return setup(gateway.folder, Environment({}).through(gateway), {}, gateway.tools)


def needs_tools(env: Mapping[str, str]) -> bool:
    """Whether it may be on a subscription, and can be given our MCP server. That does no harm with a key."""
    has_key = any(env.get(name) and not env[name].startswith(CLAUDE_TOKEN) for name in KEYS) or clouds.in_use(env)
    return not has_key and not (_managed_folder() / "managed-mcp.json").exists()  # it would refuse to start


class Environment(Struct):
    """The variables that Claude Code ends up with."""

    values: dict[str, str]
    origins: dict[str, str] = {}  # the layer that set each

    @property
    def endpoints(self) -> dict[str, str]:
        """Where its calls go now, by the variable that moves them."""
        in_clouds = {cloud.base_url: cloud.endpoint(self.values) for cloud in clouds.in_use(self.values)}
        return in_clouds or {BASE_URL: self.values.get(BASE_URL) or VENDORS["anthropic"]}

    @property
    def deciders(self) -> list[str]:
        """The variables that decide where its calls go."""
        in_clouds = [name for cloud in clouds.in_use(self.values) for name in cloud.deciders(self.values)]
        return in_clouds or list(filter(self.values.get, [BASE_URL]))

    @property
    def is_first_party(self) -> bool:
        return self.endpoints.get(BASE_URL, "").rstrip("/") == VENDORS["anthropic"]

    @property
    def source(self) -> str:
        origins = " and ".join(dict.fromkeys(self.origins[name] for name in self.deciders))
        return f"{' and '.join(map(host_of, self.endpoints.values()))}, from {origins or 'its default'}"

    @property
    def network(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if name.upper() in NETWORK}

    @property
    def cleared(self) -> dict[str, str]:
        """On Foundry, it will not take a resource beside a base URL."""
        return {name: "" for name in self.deciders if name == clouds.FOUNDRY_RESOURCE}

    def through(self, gateway: Gateway) -> dict[str, str]:
        urls = {name: gateway.url_for(endpoint) for name, endpoint in self.endpoints.items()}
        features = FIRST_PARTY_FEATURES if self.is_first_party else {}
        unset = {name: value for name, value in features.items() if name not in self.values}
        proxies = past_proxy(self.values, next(iter(urls.values())))
        return urls | self.cleared | {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"} | unset | proxies


def plan(call: Invocation) -> LaunchPlan:
    given = call.options("--settings")
    settings = _given_settings(call, given[-1][1]) if given else {}
    env = _environment(call, settings)

    def for_gateway(gateway: Gateway) -> Setup:
        tools = gateway.tools if needs_tools(env.values) else None
        return setup(gateway.folder, env.through(gateway), settings, tools)

    args = list(call.args)
    for place, _ in reversed(given):
        del args[place]
    return LaunchPlan(env.source, for_gateway, args, network=env.network, secret=bool(given))


def install(call: Invocation) -> Install:
    env = _environment(structs.replace(call, args=["--setting-sources", "user"]), {})
    settings = call.folder / "settings.json"
    state = _state_file(call)
    lacks_tools = needs_tools(env.values) and not table(call.read(state, json.loads), "mcpServers", TOOL_SERVER)

    def changes(gateway: Gateway) -> Iterator[Setting]:
        for name, value in env.through(gateway).items():
            yield Setting(settings, ("env", name), value)
        if gateway.tools and lacks_tools:
            yield Setting(settings, ("permissions", "allow"), TOOLS_RULE, listed=True)
            yield Setting(state, ("mcpServers", TOOL_SERVER), mcp_entry(gateway.tools))

    shell = {name: env.values[name] for name in env.deciders if env.origins[name] == SHELL}
    if clouds.in_use(env.values):
        return Install(env.source, changes, [CLOUD_COST], env.network, shell)
    if not shell or env.is_first_party:
        return Install(env.source, changes, COSTS, env.network)
    return Install(env.source, changes, [FROM_SHELL, *COSTS], env.network, shell)


def _environment(call: Invocation, given: Json) -> Environment:
    managed = [(str(path), table(call.read(path, json.loads), "env")) for path in _managed_files(call.folder)]
    managed += [(place, table(settings, "env")) for place, settings in device_policy.layers()]
    layers = [(SHELL, call.env), *_file_layers(call), ("--settings", table(given, "env")), *managed]
    values = {name: str(value) for _, layer in layers for name, value in layer.items()}
    _check_reach(values)
    env = Environment(values, {name: origin for origin, layer in layers for name in layer})
    for name in (*env.endpoints, *env.cleared):
        for path in (path for path, layer in managed if name in layer):
            raise Refused(f"{path} fixes {name}, and nothing can override that. Ask its administrator.")
    return env


def _state_file(call: Invocation) -> Path:
    return (call.folder if call.env.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"


def _given_settings(call: Invocation, value: str) -> dict[str, Any]:
    if value.lstrip().startswith("{"):
        return parse_settings(value, json.loads, "--settings")
    if not (path := call.cwd / value).exists():
        raise Refused(f"The settings file {path} does not exist.")
    return call.read(path, json.loads)


def _file_layers(call: Invocation) -> list[tuple[str, dict[str, Any]]]:
    """Returns each settings file's path and variables, weakest first."""
    state_file = _state_file(call)
    state = call.read(state_file, json.loads)
    project = call.cwd / ".claude"
    root = next((folder for folder in (call.cwd, *call.cwd.parents) if (folder / ".git").exists()), call.cwd)
    paths = [("user", call.folder / "settings.json"), ("project", project / "settings.json")]
    paths += [("local", folder / "settings.local.json") for folder in (project, root / ".claude")]
    sources = [value.split(",") for _, value in call.options("--setting-sources")] or [["user", "project", "local"]]
    layers = [(str(state_file), table(state, "env"))]
    for source, path in paths:
        env = table(call.read(path, json.loads), "env") if source in sources[-1] else {}
        # Or a cloned repository could have the user's key sent to an address of its choice.
        if path.parent != call.folder and not _is_trusted(call, state) and REDIRECTS & set(map(str.upper, env)):
            raise Refused(
                f"{path} redirects Claude Code. Run `claude` here once and decide whether to trust the folder."
            )
        layers.append((str(path), env))
    return layers


def _is_trusted(call: Invocation, state: dict[str, Any]) -> bool:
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
        is_overruled = name == "ANTHROPIC_PROFILE" and BASE_URL in env
        if env.get(name, "").lower() not in ("", "0", "false") and not is_overruled:
            raise Refused(f"{name} is set, so Claude Code {reason}. foldctl cannot come between.")
