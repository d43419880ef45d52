import sys
from pathlib import Path
from typing import Annotated

import typer

from foldctl import boot, terminal
from foldctl.cli import SessionOrLatest, UserName, find_session
from sessions.errors import Refused

app = typer.Typer()


@app.command()
def export(
    session: SessionOrLatest = None,
    every: Annotated[bool, typer.Option("--all", help="Every session.")] = False,
    folder: Annotated[Path | None, typer.Option(help="Write history-fold's archive and tier files there.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the current surface as Markdown.")] = False,
    branch: Annotated[int | None, typer.Option(help="With --markdown; by default the latest main branch.")] = None,
    user: UserName = None,
) -> None:
    """Print a session's whole archive, for `foldctl import` to read back."""
    if every and session is not None:
        raise Refused("Name one session, or give --all.")
    if (markdown and (folder or every)) or (branch is not None and not markdown):
        raise Refused("--markdown prints one branch of one session. It goes with --branch, not with --folder or --all.")
    boot.open_store()

    from sessions.services.accounts import callers
    from sessions.services.transfer import exports, handover

    owner = callers.local_user(user)
    for each in owner.agent_sessions.order_by("pk") if every else [find_session(owner, session)]:
        if markdown:
            sys.stdout.buffer.write(terminal.printable(handover.surface_markdown(each, branch)).encode())
        elif folder is None and sys.stdout.isatty():
            sys.stdout.buffer.writelines(terminal.printable_json(line.decode()) for line in exports.export_lines(each))
        elif folder is None:
            sys.stdout.buffer.writelines(exports.export_lines(each))
        else:
            try:
                terminal.echo(str(exports.write_folder(each, folder).archive))
            except OSError as error:
                raise Refused(f"Cannot write to {error.filename or folder}: {error.strerror}.") from None
