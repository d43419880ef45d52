from typing import Annotated

import typer

from foldctl import boot, quick
from foldctl.cli import UserName

app = typer.Typer()


@app.command()
def status(
    session: Annotated[
        str | None, typer.Option(help="The agent's own session id. By default the one on stdin, or else the latest.")
    ] = None,
    user: UserName = None,
) -> None:
    """Print one line about a session, for an agent's status bar."""
    boot.open_store()

    from sessions.services import database
    from sessions.services.accounts import callers

    typer.echo(quick.status_line(database.fetch, callers.local_user(user).pk, session).encode())
