"""What points each agent at the gateway for one run. `foldctl run` applies it; the Connect page shows it."""

import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files

from msgspec import Struct

from sessions.protocols.jsonbytes import Json

TITLES = {"claude": "Claude Code", "codex": "Codex", "opencode": "opencode", "pi": "pi", "dsh": "DeepSeek Harness"}
VENDORS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "deepseek": "https://api.deepseek.com",
}
USUAL_ENDPOINTS = (*VENDORS.values(), VENDORS["deepseek"] + "/v1", VENDORS["deepseek"] + "/anthropic")
LOOPBACK = ("127.0.0.1", "localhost", "::1")
# Claude Code turns these off for any base URL but Anthropic's own.
FIRST_PARTY_FEATURES = {"ENABLE_TOOL_SEARCH": "true", "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1"}

RESERVED_FOR = "~"  # in a gateway URL, between the upstream's name and the only agent that is folded on it
GATEWAY_URL = re.compile(rf"(.*?/g/[^/]+/[^/{RESERVED_FOR}]+)[^/]*(.*)")


class Setup(Struct):
    args: list[str] = []
    env: dict[str, str] = {}
    files: dict[str, str] = {}  # to be written into the folder that the set-up was made for


class Routes(Struct):
    """How a hook inside an agent finds the gateway URL that stands for an endpoint."""

    known: Mapping[str, str]
    resolver: Sequence[str] | None = None  # a command that prints it for any other; without one, those go direct


def vendor_of(endpoint: str) -> tuple[str, str] | None:
    """The upstream that stands for a vendor's own address, and the path below it."""
    places = ((name, endpoint.removeprefix(url)) for name, url in VENDORS.items() if endpoint.startswith(url))
    return next(((name, path) for name, path in places if path[:1] in ("", "/")), None)


def reserved(url: str, agent: str) -> str:
    """A gateway URL for this agent alone. The programs that an agent starts inherit its base URL."""
    return GATEWAY_URL.sub(rf"\1{RESERVED_FOR}{agent}\2", url)


def claude(folder: str, url: str, env: Mapping[str, str], settings: Json) -> Setup:
    """A base URL in the environment would lose to one in the user's settings; `--settings` wins over both."""
    ours = {**env, "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"}
    merged = settings | {"env": settings.get("env", {}) | ours}
    return Setup(["--settings", f"{folder}/claude.json"], files={"claude.json": json.dumps(merged, indent=2)})


def codex(url: str, provider: str = "openai") -> Setup:
    """The provider keeps its name, since Codex ties logins and resumable sessions to it."""
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    return Setup(["-c", f"{key}={json.dumps(url)}"])


def opencode(folder: str, routes: Routes, config: Json) -> Setup:
    merged = config | {"plugin": [*config.get("plugin", ()), f"{folder}/opencode.mjs"]}
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(merged), "OPENCODE_DISABLE_PRUNE": "1"}
    # Given any plugin, opencode waits for an npm install, which offline retries for a minute. The hook unsets this.
    env["NPM_CONFIG_FETCH_RETRIES"] = "00"
    return Setup(env=env, files=_hook("opencode", routes))


def pi(folder: str, routes: Routes) -> Setup:
    return Setup(["--extension", f"{folder}/pi.mjs"], files=_hook("pi", routes))


def dsh(folder: str, routes: Routes) -> Setup:
    patch = "- id: session-log-deepseek\n  disabled: true\n- insert:\n    - id: foldctl\n      name: ./dsh.mjs"
    return Setup(["--patch", f"{folder}/dsh.yml"], files=_hook("dsh", routes) | {"dsh.yml": patch})


def _hook(agent: str, routes: Routes) -> dict[str, str]:
    """These agents can change provider in mid-session, so their calls are redirected one by one, from inside."""
    settings = json.dumps({"agent": agent, "routes": dict(routes.known), "resolver": routes.resolver}, indent=2)
    sources = [files(__package__).joinpath("hooks", f"{name}.mjs").read_text("utf-8") for name in ("redirect", agent)]
    return {f"{agent}.mjs": "\n".join([f"const settings = {settings};\n", *sources]).rstrip()}
