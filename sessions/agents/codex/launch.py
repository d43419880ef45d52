"""Codex takes its endpoint from the active provider in its layered configuration, or else from how it logged in."""

import json
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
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
    unknown_endpoint,
)
from sessions.agents.base.vendors import VENDORS
from sessions.engine.history.items import TOOL_SERVER
from sessions.errors import Refused

CHATGPT = "https://chatgpt.com/backend-api/codex"
TOKEN_VARIABLE = "FOLDCTL_TOOLS_TOKEN"
SYSTEM = Path("/etc/codex")
CLOUD_COPY = "cloud-config-bundle-cache.json"  # of the settings that a ChatGPT workspace hands out
ROUTING = ("model_provider", "model_providers", "openai_base_url")
ELSEWHERE = {
    "--oss": "Declare the local server under [model_providers] in config.toml and select it with model_provider.",
    "--remote": "The remote server makes the model calls; run foldctl there.",
    "--cloud": "Codex Cloud makes the model calls.",
}
COSTS = ["Codex's endpoint depends on its login and its provider. After you change either, run `foldctl enable` again."]


class Provider(Struct):
    name: str
    endpoint: str
    source: str
    lacks_tools: bool  # on a subscription, they come only over MCP


class Fragment(Struct):
    contents: str  # TOML


class Fragments(Struct):
    enterprise_managed: list[Fragment] = []  # strongest first


class Bundle(Struct):
    config_toml: Fragments
    requirements_toml: Fragments


class CloudCopy(Struct):
    expires_at: Annotated[datetime, msgspec.Meta(tz=True)]
    bundle: Bundle


def setup(url: str, provider: str = "openai", tools: ToolServer | None = None) -> Setup:
    """The provider keeps its name, since Codex ties logins and resumable sessions to it."""
    made = Setup(["-c", f"{'.'.join(_url_keys(provider))}={json.dumps(url)}"])
    if tools:
        made.env[TOKEN_VARIABLE] = tools.token
        for name, value in (mcp_entry(tools) | {"bearer_token_env_var": TOKEN_VARIABLE}).items():
            made.args += ["-c", f"mcp_servers.{TOOL_SERVER}.{name}={json.dumps(value)}"]
    return made


def _url_keys(provider: str) -> tuple[str, ...]:
    return ("openai_base_url",) if provider == "openai" else ("model_providers", provider, "base_url")


def mcp_entry(tools: ToolServer) -> dict[str, Any]:
    """Returns our MCP server's entry, without its token. By default Codex hides such tools from the model."""
    return {"url": tools.url, "default_tools_approval_mode": "approve", "omit_tools_from": ["deferred", "code_mode"]}


def usual_setup(gateway: Gateway) -> Setup:
    return setup(gateway.url_for(VENDORS["openai"]))


def plan(call: Invocation) -> LaunchPlan:
    if flag := call.flag(*ELSEWHERE):
        raise Refused(f"foldctl cannot stand before Codex with {flag}. {ELSEWHERE[flag]}")
    overrides = call.options("-c", "--config")
    config = _merged(*_files(call), *(_override(value) for _, value in overrides))
    active = _provider(call, config)

    def for_gateway(gateway: Gateway) -> Setup:
        return setup(gateway.url_for(active.endpoint), active.name, gateway.tools if active.lacks_tools else None)

    place = overrides[-1][0].stop if overrides else 0  # the last -c wins
    return LaunchPlan(active.source, for_gateway, call.args, place)


def install(call: Invocation) -> Install:
    call = structs.replace(call, env=call.env.copy())
    call.env.pop("CODEX_API_KEY", None)  # it is this shell's, and must not choose every session's endpoint
    main = call.folder / "config.toml"
    active = _provider(call, _merged(*_files(call)))
    places = {(main, active.name): active} | dict(_profile_providers(call, main))

    def changes(gateway: Gateway) -> Iterator[Setting]:
        for (path, name), provider in places.items():
            yield Setting(path, _url_keys(name), gateway.url_for(provider.endpoint))
        if gateway.tools and any(provider.lacks_tools for provider in places.values()):
            entry = mcp_entry(gateway.tools) | {"http_headers": gateway.tools.headers}
            yield Setting(main, ("mcp_servers", TOOL_SERVER), entry)
        for name, value in past_proxy(call.env, gateway.url_for(active.endpoint)).items():
            yield Setting(call.folder / ".env", (), f'{name}="{value}"', listed=True)

    return Install(active.source, changes, COSTS)


def _profile_providers(call: Invocation, main: Path) -> Iterator[tuple[tuple[Path, str], Provider]]:
    """Each profile's provider, by the file that gives it its address."""
    for path in sorted(main.parent.glob("*.config.toml")):
        with suppress(Refused):  # that profile goes direct
            chosen = structs.replace(call, args=["--profile", path.name.removesuffix(".config.toml")])
            *_, own = layers = _files(chosen)
            provider = _provider(chosen, _merged(*layers))
            *outer, key = _url_keys(provider.name)
            is_its_own = key in table(own, *outer) or (outer and not table(_merged(*layers[:-1]), *outer))
            yield (path if is_its_own else main, provider.name), provider


def _provider(call: Invocation, config: dict[str, Any]) -> Provider:
    name = str(config.get("model_provider", "openai"))
    endpoint, where = _endpoint(call, config, name)
    subscribed = endpoint == CHATGPT or (endpoint != VENDORS["openai"] and _uses_chatgpt(call, config, name))
    lacks_tools = subscribed and not table(config, "mcp_servers", TOOL_SERVER)
    return Provider(name, endpoint, f"{host_of(endpoint)}, from {where}", lacks_tools)


def _files(call: Invocation) -> list[dict[str, Any]]:
    """Returns Codex's layers of settings, weakest first. It lets no project's file choose the provider."""
    system, managed = _administrators_folders(call)
    for path in (managed / "managed_config.toml", system / "requirements.toml"):
        _refuse_fixed(path, call.read(path, tomllib.loads))
    profiles = [call.folder / f"{name}.config.toml" for _, name in call.options("-p", "--profile")[-1:]]
    paths = [] if call.flag("--ignore-user-config") else [call.folder / "config.toml", *profiles]
    own = [call.read(path, tomllib.loads) for path in paths]
    return [call.read(system / "config.toml", tomllib.loads), _cloud_layer(call, _merged(*own)), *own]


def _administrators_folders(call: Invocation) -> tuple[Path, Path]:
    """Returns the folder of the system's settings and requirements, and that of `managed_config.toml`."""
    if sys.platform == "win32":
        return Path(call.env.get("PROGRAMDATA", "C:/ProgramData"), "OpenAI", "Codex"), call.folder
    return SYSTEM, SYSTEM


def _refuse_fixed(path: Path, layer: dict[str, Any]) -> None:
    if fixed := layer.keys() & set(ROUTING):
        raise Refused(f"{path} fixes {min(fixed)}, and nothing can override that. Ask its administrator.")


def _cloud_layer(call: Invocation, own: dict[str, Any]) -> dict[str, Any]:
    """The workspace's settings, as Codex last fetched them. An expired copy may be an earlier account's."""
    path = call.folder / CLOUD_COPY
    if not (found := call.read(path, json.loads)):
        return {}
    try:
        copy = msgspec.convert(found.get("signed_payload"), CloudCopy)
    except msgspec.ValidationError as error:
        raise unknown_endpoint(f"{path} is not valid: {error}") from None
    config = _joined(path, copy.bundle.config_toml)
    requirements = _joined(path, copy.bundle.requirements_toml)
    if (config | requirements).keys().isdisjoint(ROUTING) or not _is_logged_in(call):
        return {}
    _refuse_fixed(path, requirements)
    chosen = (config.keys() & {"model_provider", "openai_base_url"}) - own.keys()
    if chosen and copy.expires_at < datetime.now(UTC):
        raise Refused(
            f"{path} sets {min(chosen)}, but has expired. Put that setting in config.toml, or start `codex` once to"
            " renew the file. If it is an earlier account's, delete it."
        )
    return config


def _joined(path: Path, fragments: Fragments) -> dict[str, Any]:
    layers = [parse_settings(each.contents, tomllib.loads, str(path)) for each in fragments.enterprise_managed]
    return _merged(*reversed(layers))


def _override(option: str) -> dict[str, Any]:
    key, _, text = option.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip().strip("\"'")
    *outer, last = key.strip().split(".")
    nested = {last: value}
    for name in reversed(outer):
        nested = {name: nested}
    return nested


def _merged(*layers: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= {k: _merged(table(merged, k), v) if isinstance(v, dict) else v for k, v in layer.items()}
    return merged


def _endpoint(call: Invocation, config: dict[str, Any], provider: str) -> tuple[str, str]:
    if "profile" in config or (call.options("-p", "--profile") and "profiles" in config):
        raise Refused("config.toml uses the older [profiles] tables. Move the profile to NAME.config.toml.")
    if provider == "openai":
        if config.get("openai_base_url"):
            return str(config["openai_base_url"]), "openai_base_url"
        if call.env.get("OPENAI_BASE_URL"):
            raise Refused(
                "OPENAI_BASE_URL is set, which only some versions of Codex obey. Say which endpoint is meant: "
                "unset it, or put openai_base_url in config.toml."
            )
    else:
        declared = table(config, "model_providers", provider)
        if not declared or "aws" in declared or provider.startswith("amazon-") or "." in provider:
            raise Refused(
                f"Codex's provider {provider!r} has no base URL that foldctl can change. "
                "It needs a [model_providers.NAME] table with base_url, and a name without dots."
            )
        if declared.get("base_url"):
            return str(declared["base_url"]), f"the provider {provider!r}"
    if _is_logged_in(call):
        return CHATGPT, "its ChatGPT login"
    return VENDORS["openai"], "its default"


def _uses_chatgpt(call: Invocation, config: dict[str, Any], provider: str) -> bool:
    """Whether it sends its ChatGPT login to an endpoint of the user's choice."""
    sends_login = provider == "openai" or bool(table(config, "model_providers", provider).get("requires_openai_auth"))
    return sends_login and _is_logged_in(call)


def _is_logged_in(call: Invocation) -> bool:
    """Whether Codex is logged in with ChatGPT. It is asked, since we never read its credentials."""
    if call.env.get("CODEX_API_KEY"):
        return False
    if not call.program:
        raise Refused("Only Codex can say how it is logged in, and there is no `codex` on PATH. Install its CLI.")
    status = call.ask("login", "status")
    return status.returncode == 0 and b"API key" not in status.stdout + status.stderr
