import json
import select
import sys
from typing import Annotated

import typer

from foldctl import boot
from foldctl.cli import UserName

app = typer.Typer()
STDIN_SECONDS = 0.2


@app.command()
def status(
    session: Annotated[
        str | None, typer.Option(help="The agent's own session id. By default the one on stdin, or else the latest.")
    ] = None,
    user: UserName = None,
) -> None:
    """Print one line about a session, for an agent's status bar."""
    key = session or _session_on_stdin()
    boot.open_store()

    from foldctl import server
    from sessions.services.accounts import callers
    from sessions.services.reports import overviews

    line = overviews.status_line(callers.local_user(user), key)
    typer.echo(line if server.is_running() or not server.is_ours_to_start() else f"{line} · server stopped")


def _session_on_stdin() -> str | None:
    """Claude Code writes JSON there. Another caller may leave it open and silent."""
    try:
        if sys.stdin.isatty() or not (sys.platform == "win32" or select.select([sys.stdin], [], [], STDIN_SECONDS)[0]):
            return None
        return str(json.load(sys.stdin.buffer)["session_id"])
    except (AttributeError, LookupError, OSError, TypeError, ValueError):
        return None
