"""Starting an agent on this machine: finding its program, and writing the files that point it at the gateway."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from msgspec import structs

from foldctl import home, server
from foldctl.always_on import agents
from sessions.agents.base.launch import Gateway, Invocation, LaunchPlan, Routes, Setup
from sessions.agents.clients import AGENTS, TITLES
from sessions.engine.history.messages import digest
from sessions.errors import Refused

if TYPE_CHECKING:
    from django.contrib.auth.models import User

SPOKEN = "Anthropic Messages, OpenAI Chat Completions or OpenAI Responses"


def call_of(agent: str, args: list[str]) -> Invocation:
    call = call_if_installed(agent, args)
    if not call.program:
        raise Refused(f"{TITLES[agent]} is not installed: there is no `{agent}` on PATH.")
    return call


def call_if_installed(agent: str, args: list[str]) -> Invocation:
    """Returns an agent's command, whose program is empty if there is none on PATH."""
    if agent.lower().startswith("gemini"):
        raise Refused(f"Gemini CLI is not supported, since it speaks Google's own protocol. foldctl needs {SPOKEN}.")
    if agent not in TITLES:
        raise Refused(f"Choose one of {', '.join(TITLES)}. Another client of {SPOKEN} can use `foldctl url`.")
    return agents.as_before(
        agent,
        Invocation(shutil.which(agent) or "", args, dict(os.environ), Path.cwd(), AGENTS[agent].folder(os.environ)),
    )


def gateway_for(user: "User", agent: str, address: str) -> Gateway:
    from sessions.services.proxy import connections

    resolver = [*server.FOLDCTL, "route", "--home", str(home.folder()), "--user", user.username]
    routes = Routes(connections.usual_routes(user, address, agent), [*resolver, "--agent", agent, address])
    url_for = partial(connections.gateway_url, user, address, agent)
    return Gateway(url_for, routes, tools=connections.tool_server(user, address))


@contextmanager
def set_up(plan: LaunchPlan, gateway: Gateway) -> Iterator[Setup]:
    """Write a run's files. Unless they may hold a key they outlast it, since background sessions name them."""
    lasting = home.folder() / "agents" / digest(*plan.setup(gateway).files.values()).hex()[:12]
    with TemporaryDirectory(prefix="foldctl-") if plan.secret else nullcontext(str(lasting)) as folder:
        setup = plan.setup(structs.replace(gateway, folder=folder))
        with home.lock("agents"):
            for name, text in setup.files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                if not path.exists() or path.read_text("utf-8") != text:
                    path.write_text(text, "utf-8")
        yield setup
