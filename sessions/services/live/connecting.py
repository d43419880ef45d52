"""Connecting agents: the gateway URL for an endpoint, set-ups to copy, and who has come through."""

import shlex
from collections import Counter
from datetime import datetime

from django.contrib.auth.models import User
from django.db.models import Max, QuerySet
from django.template.defaultfilters import pluralize
from msgspec import Struct

from sessions.models import Branch, Revision, Session
from sessions.protocols import setups
from sessions.protocols.setups import Routes, Setup
from sessions.services.archive import packing
from sessions.services.archive.branches import Route
from sessions.services.live import upstreams

FOLDER = "$HOME/.foldctl"
ASSUMES = {
    "claude": "This is for Anthropic's own API, with a key or a subscription.",
    "codex": "This is for OpenAI's own API, with a key.",
}
HOOK_ASSUMES = "Calls to Anthropic, OpenAI and DeepSeek come through foldctl; calls to any other endpoint go direct."


class Guide(Struct):
    agent: str
    title: str
    run: str  # the command for a machine that has foldctl
    script: str  # the same set-up for a POSIX shell without it; it holds the user's gateway token
    caveat: str  # where `script` falls short of `run`
    seen_at: datetime | None  # this agent's latest request through the gateway


def gateway_url(user: User, address: str, endpoint: str) -> str:
    """The URL that stands for an agent's endpoint. For commands only: an unknown endpoint becomes an upstream."""
    endpoint = endpoint.rstrip("/")
    if endpoint.startswith(f"{address}/g/"):
        return endpoint
    name, path = setups.vendor_of(endpoint) or (upstreams.register(user, endpoint), "")
    return address + upstreams.gateway_path(user, name) + path


def usual_routes(user: User, address: str) -> dict[str, str]:
    return {endpoint: gateway_url(user, address, endpoint) for endpoint in setups.USUAL_ENDPOINTS}


def last_seen(user: User) -> dict[str, datetime]:
    """By agent, or by the name that another client gave itself."""
    return dict(_own_sessions(user).values_list("agent").annotate(Max("active_at")))


def _own_sessions(user: User) -> QuerySet[Session]:
    return Session.objects.filter(owner=user, live=True).exclude(format="demo")


def upstreams_used(user: User, since: datetime) -> set[str]:
    routes = Branch.objects.filter(session__owner=user, active_at__gt=since).values_list("route", flat=True)
    return {packing.unpack(route, Route).upstream for route in routes}


def status_line(user: User, key: str | None) -> str:
    """For the session that its agent calls `key`, or else the latest."""
    sessions = _own_sessions(user)
    if not (session := (sessions.filter(key=key) if key else sessions).order_by("active_at").last()):
        return "foldctl: no request yet"
    states = Counter(session.revisions.values_list("state", flat=True))
    applied, waiting = states[Revision.State.APPLIED], states[Revision.State.PROPOSED]
    saved = session.baseline_cost - session.cost
    facts = [
        f"foldctl {_tokens(session.prompt)}" + (f" of {_tokens(session.limit)}" if session.limit else ""),
        f"history {_tokens(session.unfolded)}" if applied else "",
        f"{applied} revision{pluralize(applied)}" if applied else "",
        f"est. saved {'-' * (saved < 0)}${abs(saved):.2f}" if abs(saved) >= 0.005 else "",
        f"{waiting} to review" if waiting else "",
        "history held by the provider" if session.server_held else "",
    ]
    return " · ".join(filter(None, facts))


def _tokens(count: int) -> str:
    return f"{count / 1e6:.1f}M" if count >= 999_500 else f"{count / 1000:.0f}k" if count >= 1000 else str(count)


def guides(user: User, address: str) -> list[Guide]:
    urls, seen = usual_routes(user, address), last_seen(user)
    routes = Routes(urls)
    made = {
        "claude": setups.claude(FOLDER, urls[setups.VENDORS["anthropic"]], setups.FIRST_PARTY_FEATURES, {}),
        "codex": setups.codex(urls[setups.VENDORS["openai"]]),
        "opencode": setups.opencode(FOLDER, routes, {}),
        "pi": setups.pi(FOLDER, routes),
        "dsh": setups.dsh(FOLDER, routes),
    }
    return [
        Guide(
            agent,
            setups.TITLES[agent],
            f"foldctl run {_command(agent)}",
            _script(agent, setup),
            ASSUMES.get(agent, HOOK_ASSUMES),
            seen.get(agent),
        )
        for agent, setup in made.items()
    ]


def _command(agent: str) -> str:
    return "dsh --profile web" if agent == "dsh" else agent


def _script(agent: str, setup: Setup) -> str:
    lines = [f'mkdir -p -m 700 "{FOLDER}"'] if setup.files else []
    lines += [f"cat > \"{FOLDER}/{name}\" <<'END'\n{text}\nEND" for name, text in setup.files.items()]
    variables = [f"{name}={_quoted(value)}" for name, value in setup.env.items()]
    return "\n".join([*lines, " ".join([*variables, _command(agent), *map(_quoted, setup.args)])])


def _quoted(word: str) -> str:
    return f'"{FOLDER}"'.join(shlex.quote(piece) if piece else "" for piece in word.split(FOLDER))
