"""Connecting agents: the gateway URL for an endpoint, set-ups to copy, and who has come through."""

import re
import shlex
from datetime import datetime
from functools import partial

from django.contrib.auth.models import User
from django.db.models import Max
from django.utils.translation import gettext_noop
from msgspec import Struct

from sessions.agents.base import launch
from sessions.agents.base.launch import Gateway, Routes, Setup
from sessions.agents.clients import AGENTS
from sessions.errors import Refused
from sessions.models import Branch, Token
from sessions.services.accounts import callers, permissions, tokens
from sessions.services.archive import codecs
from sessions.services.archive.branches import Route
from sessions.services.upstreams import registry

FOLDER = "$HOME/.foldctl"
GATEWAY = re.compile(r"(?P<address>https?://[^/]+)/g/(?P<token>[^/]+)/(?P<name>[^/~]+)[^/]*(?P<path>.*)")
LOCAL = re.compile(r"http://(127\.0\.0\.1|localhost):[0-9]+")
ASSUMES = {
    "claude": gettext_noop("This is for Anthropic's own API, with a key or a subscription."),
    "codex": gettext_noop("This is for OpenAI's own API, with a key."),
    "copilot": gettext_noop("This is for OpenAI's own API. Also set COPILOT_PROVIDER_API_KEY and COPILOT_MODEL."),
}
HOOK_ASSUMES = gettext_noop(
    "Calls to Anthropic, OpenAI and DeepSeek come through foldctl; calls to any other endpoint go direct."
)


def gateway_url(user: User, address: str, agent: str, endpoint: str) -> str:
    """The URL that stands for an agent's endpoint. For commands only: an unknown endpoint becomes an upstream."""
    endpoint = endpoint.rstrip("/")
    if own := _own_path(user, address, endpoint):
        return launch.reserved(address + own, agent)
    name, path = launch.vendor_of(endpoint) or (registry.register(user, endpoint), "")
    return launch.reserved(address + registry.gateway_path(user, name) + path, agent)


def _own_path(user: User, address: str, endpoint: str) -> str | None:
    """For one of this gateway's own URLs, which may date from before it moved or before its token was revoked."""
    if not (found := GATEWAY.fullmatch(endpoint)):
        return None
    is_here = found["address"] == address
    is_genuine = tokens.is_genuine(found["token"], Token.Kind.GATEWAY)
    if is_here and not is_genuine:
        raise Refused(
            "The agent's base URL is this gateway's, with a token from another data folder or secret key."
            " Put the provider's own address in its place, or remove it."
        )
    if not (is_genuine and (is_here or LOCAL.fullmatch(found["address"]))):
        return None
    if tokens.holder(found["token"], Token.Kind.GATEWAY):
        return endpoint.removeprefix(found["address"])
    return registry.gateway_path(user, found["name"]) + found["path"]


def usual_routes(user: User, address: str, agent: str) -> dict[str, str]:
    return {endpoint: gateway_url(user, address, agent, endpoint) for endpoint in launch.USUAL_ENDPOINTS}


def tool_server(user: User, address: str) -> launch.ToolServer:
    return launch.ToolServer(address + launch.TOOLS_PATH, tokens.tools_token(user))


def last_seen(user: User) -> dict[str, datetime]:
    """By agent, or by the name that another client gave itself."""
    return dict(permissions.real_sessions(user).values_list("agent").annotate(Max("active_at")))


def upstreams_used(user: User, since: datetime) -> set[str]:
    routes = Branch.objects.filter(session__owner=user, active_at__gt=since).values_list("route", flat=True)
    return {codecs.unpack(route, Route).upstream for route in routes}


class Guide(Struct):
    agent: str
    title: str
    run: str  # the command for a machine that has foldctl
    script: str  # the same set-up for a POSIX shell without it; it holds the user's gateway token
    caveat: str  # where `script` falls short of `run`


def for_agents(user: User, address: str) -> list[Guide]:
    guides = []
    for name, agent in AGENTS.items():
        routes = Routes(usual_routes(user, address, name))
        gateway = Gateway(partial(gateway_url, user, address, name), routes, FOLDER, tool_server(user, address))
        script = _script(agent.command, agent.usual_setup(gateway))
        command = callers.command(user, "run", agent.command)
        guides.append(Guide(name, agent.title, command, script, ASSUMES.get(name, HOOK_ASSUMES)))
    return guides


def _script(command: str, setup: Setup) -> str:
    lines = [f'mkdir -p -m 700 "{FOLDER}"'] if setup.files else []
    lines += [f"cat > \"{FOLDER}/{name}\" <<'END'\n{text}\nEND" for name, text in setup.files.items()]
    variables = [f"{name}={_quoted(value)}" for name, value in setup.env.items()]
    words = [*variables, command, *map(_quoted, tokens.for_one_launch(setup.args)), setup.shell_words]
    return "\n".join([*lines, " ".join(words).rstrip()])


def _quoted(word: str) -> str:
    return f'"{FOLDER}"'.join(shlex.quote(piece) if piece else "" for piece in word.split(FOLDER))
