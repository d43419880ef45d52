"""Set-ups to copy, for a machine that has no foldctl."""

import shlex
from datetime import datetime
from functools import partial

from django.contrib.auth.models import User
from django.utils.translation import gettext_noop
from msgspec import Struct

from sessions.protocols import setups
from sessions.protocols.setups import Routes, Setup
from sessions.services.live import connecting
from sessions.services.users import people

FOLDER = "$HOME/.foldctl"
ASSUMES = {
    "claude": gettext_noop("This is for Anthropic's own API, with a key or a subscription."),
    "codex": gettext_noop("This is for OpenAI's own API, with a key."),
}
HOOK_ASSUMES = gettext_noop(
    "Calls to Anthropic, OpenAI and DeepSeek come through foldctl; calls to any other endpoint go direct."
)


class Guide(Struct):
    agent: str
    title: str
    run: str  # the command for a machine that has foldctl
    script: str  # the same set-up for a POSIX shell without it; it holds the user's gateway token
    caveat: str  # where `script` falls short of `run`
    seen_at: datetime | None  # this agent's latest request through the gateway


def for_agents(user: User, address: str) -> list[Guide]:
    url = partial(connecting.gateway_url, user, address)
    routes = partial(connecting.usual_routes, user, address)
    made = {
        "claude": setups.claude(FOLDER, url("claude", setups.VENDORS["anthropic"]), setups.FIRST_PARTY_FEATURES, {}),
        "codex": setups.codex(url("codex", setups.VENDORS["openai"])),
        "opencode": setups.opencode(FOLDER, Routes(routes("opencode")), {}),
        "pi": setups.pi(FOLDER, Routes(routes("pi"))),
        "dsh": setups.dsh(FOLDER, Routes(routes("dsh"))),
    }
    seen = connecting.last_seen(user)
    return [
        Guide(
            agent,
            setups.TITLES[agent],
            people.command(user, "run", _command(agent)),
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
