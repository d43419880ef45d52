import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foldctl import boot, home, server, terminal
from foldctl.always_on import records, service
from foldctl.cli import UserName
from foldctl.launch import call_of, gateway_for, set_up
from sessions.agents.base.launch import past_proxy
from sessions.agents.clients import AGENTS
from sessions.errors import Refused

if TYPE_CHECKING:
    from django.contrib.auth.models import User

app = typer.Typer()
CLAUDE_NOTICE = (
    "behind any custom base URL, this one included, Claude Code turns off Remote Control and can skip your"
    " organisation's server-managed settings. If you rely on either, run `claude` directly. This is said only once."
)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    agent: Annotated[str, typer.Argument(help="claude, codex, opencode, pi, dsh or copilot.")],
    args: Annotated[list[str] | None, typer.Argument(help="Passed to the agent.")] = None,
    user: UserName = None,
) -> None:

    call = call_of(agent, args or [])
    plan = AGENTS[agent].plan(call)
    if pid := server.ensure(plan.network):
        started = f"foldctl: started the server at {home.address()} (process {pid})."
        typer.echo(f"{started} `foldctl login` signs in, and `foldctl stop` ends it.", err=True)
    owner = boot.open_as(user)

    from sessions.services.accounts import tokens

    address = home.address()
    gateway = gateway_for(owner, agent, address)
    if not server.takes_token(next(iter(gateway.routes.known.values()))):
        raise Refused(f"The server at {address} uses another database. Copy the set-up from its Connect page.")
    for notice in (*_network_notices(owner, call.env | plan.network), *_first_notices(agent)):
        typer.echo(f"foldctl: {notice}", err=True)
    began = datetime.now(UTC)
    with set_up(plan, gateway) as setup, server.kept_alive(plan.network):
        command = [call.program, *tokens.for_one_launch(plan.command(setup))]
        code = _wait_for(command, call.env | past_proxy(call.env, address) | setup.env)
    _print_parting_line(owner, agent, began, call.args)
    raise typer.Exit(code)


def _print_parting_line(user: "User", agent: str, began: datetime, args: list[str]) -> None:
    """Print what the run saved. An error must not replace the agent's exit status, so none is raised."""
    from django.db import DatabaseError

    from sessions.services import database
    from sessions.services.reports.activity import resumption

    with suppress(DatabaseError, OSError):
        database.reconnect()  # it has been idle for the whole run
        sessions = resumption.sessions_of(user, agent, began, str(Path.cwd()), args)
        terminal.echo(f"foldctl: {resumption.parting_line(user, agent, home.address(), sessions)}", err=True)


def _network_notices(user: "User", env: Mapping[str, str]) -> Iterator[str]:
    """Yields how this machine's server reaches providers otherwise than the agent would have."""

    if not home.is_ours_to_start() or not (report := server.network_report(user, probe=False)):
        return
    yield from report.problems
    if names := report.differences(env):
        yield f"the server calls the provider, and it differs from this shell in {', '.join(names)}. {server.RESTART}"


def _first_notices(agent: str) -> Iterator[str]:
    told = home.folder() / "claude-notice-shown"
    if agent == "claude" and not told.exists():
        told.touch()
        yield CLAUDE_NOTICE


def _check_batch_file(command: list[str], env: Mapping[str, str]) -> None:
    """Refuse arguments that cmd.exe would act on. On Windows, npm installs an agent as a batch file."""
    if not command[0].lower().endswith((".cmd", ".bat")):
        return
    line = subprocess.list2cmdline(command[1:])
    unquoted = "".join(line.split('"')[::2])
    variables = [f"%{name}%" for name in env if f"%{name.upper()}%" in line.upper()]
    if changed := [*re.findall(r"[\r\n]", line), *re.findall(r"[&|<>^]", unquoted), *variables]:
        raise Refused(
            f"{command[0]} is a batch file, and cmd.exe would act on the {changed[0]!r} in its arguments."
            " Give the agent that text on its standard input, or once it has started."
        )


def _wait_for(command: list[str], env: dict[str, str]) -> int:
    _check_batch_file(command, env)
    try:
        agent = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        raise Refused(f"Cannot start {command[0]}: {error.strerror}.") from None

    def forward(number: int, _frame: object) -> None:
        # A terminal sends its own keys to the agent too, and a second Ctrl-C would end it.
        if number in (signal.SIGTERM, getattr(signal, "SIGHUP", None)) or not any(map(os.isatty, (0, 1, 2))):
            agent.send_signal(number)

    for name in ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), forward)
    code = agent.wait()
    return code if code >= 0 else 128 - code


@app.command(hidden=True)
def route(
    address: str, endpoint: str, folder: Annotated[str, typer.Option("--home")], agent: str = "", user: UserName = None
) -> None:
    """The hook inside an agent asks this."""

    os.environ["FOLDCTL_HOME"] = folder
    if kept := records.service_here():  # the agent's environment is its project's, which may name another database
        service.adopt(kept)
    owner = boot.open_as(user)

    from sessions.services.proxy import connections

    typer.echo(connections.gateway_url(owner, address, agent, endpoint))
