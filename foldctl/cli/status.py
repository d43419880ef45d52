from typing import Annotated

import typer

from foldctl import quick
from foldctl.cli import UserName, open_as
from sessions.services import database

app = typer.Typer()


@app.command()
def status(
    session: Annotated[
        str | None, typer.Option(help="The agent's own session id. By default the one on stdin, or else the latest.")
    ] = None,
    user: UserName = None,
) -> None:
    typer.echo(quick.status_line(database.fetch, open_as(user).pk, session).encode())
