import sys
from pathlib import Path
from typing import Annotated

import typer

from foldctl import boot
from foldctl.cli import UserName
from sessions.errors import Refused

app = typer.Typer()


@app.command()
def export(
    session: Annotated[
        str | None, typer.Argument(help="Its number, or the agent's own id.", show_default=False)
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every session.")] = False,
    folder: Annotated[Path | None, typer.Option(help="Write history-fold's archive and tier files there.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the current surface as Markdown.")] = False,
    branch: Annotated[int | None, typer.Option(help="With --markdown; by default the latest main branch.")] = None,
    user: UserName = None,
) -> None:
    """Print a session's whole archive as JSON Lines, which `foldctl import` reads back."""
    if every == (session is not None):
        raise Refused("Name one session, or give --all.")
    if (markdown and (folder or every)) or (branch is not None and not markdown):
        raise Refused("--markdown prints one branch of one session. It goes with --branch, not with --folder or --all.")
    boot.open_store()

    from sessions.services.accounts import callers
    from sessions.services.reports import listings
    from sessions.services.transfer import exports, handover

    owner = callers.local_user(user)
    for each in owner.agent_sessions.order_by("pk") if session is None else [listings.session_named(owner.pk, session)]:
        if markdown:
            sys.stdout.buffer.write(handover.surface_markdown(each, branch).encode())
        elif folder is None:
            sys.stdout.buffer.writelines(exports.export_lines(each))
        else:
            try:
                typer.echo(exports.write_folder(each, folder).archive)
            except OSError as error:
                raise Refused(f"Cannot write to {error.filename or folder}: {error.strerror}.") from None
