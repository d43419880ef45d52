import sys
from typing import Annotated

import typer

from foldctl import boot
from foldctl.cli import UserName
from sessions.errors import Refused

app = typer.Typer()


@app.command()
def delete(
    session: Annotated[str, typer.Argument(help="Its number, or the agent's own id.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    user: UserName = None,
) -> None:
    """Delete a session for good."""
    boot.open_store()

    from sessions.services.browsing import naming
    from sessions.services.removal import deleting
    from sessions.services.users import people

    owner = people.local_user(user)
    found = naming.session_named(owner.pk, session)
    if yes or typer.confirm(f"Delete session {found.pk}, {found.title!r}, for good?", abort=True):
        deleting.delete(found, owner)


@app.command()
def purge(user: UserName = None) -> None:
    """Remove a secret from the archive and keep it out. It is read from a prompt or from standard input."""
    boot.open_store()

    from sessions.services.removal import purging
    from sessions.services.users import people

    owner = people.local_user(user)
    secret = typer.prompt("The secret", hide_input=True) if sys.stdin.isatty() else sys.stdin.read()
    purged = purging.purge(owner, secret)
    typer.echo(f"Messages changed: {purged.messages}. Sessions changed: {purged.sessions}.")
    if not purged.scoured:
        typer.echo("The database's files may still hold the old text. Run `foldctl vacuum`.", err=True)


@app.command()
def vacuum() -> None:
    """Write the database anew, which gives back the room of deleted sessions. Requests wait meanwhile."""
    boot.open_store()

    from sessions.services.browsing import room
    from sessions.services.removal import storage

    before = room.disk().database
    if not storage.rebuild():
        raise Refused("A backup or a download is reading the database. Try again when it has ended.")
    typer.echo(f"The database took {before / 2**20:,.1f} MB and now takes {room.disk().database / 2**20:,.1f} MB.")
