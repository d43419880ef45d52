import os
import sys
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer
from filelock import Timeout

from foldctl import boot, home, scratch, terminal
from foldctl.always_on import records
from sessions.errors import Refused
from sessions.models import Session
from sessions.services.accounts import installation
from sessions.services.transfer import backups, restrictions
from sessions.services.transfer.backups import Header

app = typer.Typer()
Yes = Annotated[bool, typer.Option("--yes", help="Replace what is there.")]


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, allow_dash=True, help="A new file, or - for stdout.")],
) -> None:
    os.umask(0o077)
    if file.exists():
        raise Refused(f"{file} exists. Choose a new name.")
    boot.open_store()
    key = None if os.environ.get("FOLDCTL_SECRET_KEY") else home.secret_key()
    if str(file) == "-":
        count = backups.write(sys.stdout.buffer, key)
    else:
        try:
            with home.replacing(file) as out:
                count = backups.write(out, key)
        except OSError as error:
            raise Refused(f"Cannot write {file}: {error.strerror}.") from None
    typer.echo(f"Sessions backed up: {count}. {'The file holds' if key else 'Keep with it'} the secret key.", err=True)


@app.command()
def restore(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A backup, or - for stdin.")], yes: Yes = False
) -> None:
    """A backup from an earlier version is upgraded.

    Later revocations, password changes, disabled users, ended shares and purges are kept.
    """
    os.umask(0o077)

    header, frames = backups.read(file)
    is_damaged = backups.is_database_damaged()
    if not is_damaged:
        boot.open_store(check_key=False)
    if not yes:
        _refuse_to_replace(is_damaged)
    present = restrictions.Present()
    is_same_key = header.key_fingerprint == installation.key_fingerprint()
    new_key = None if is_same_key or present.changed_key_after(header.made_at) else _key_from(header)
    with ExitStack() as held:
        if is_damaged:
            held.enter_context(_without_server("The database is damaged"))
        elif new_key:
            held.enter_context(_without_server("The backup brings another secret key"))
        if is_damaged or present.rules or not backups.is_current(header):
            frames = held.enter_context(scratch.prepared(header, frames, present))
        if is_damaged:  # only now that the backup has proved whole
            aside = backups.set_database_aside()
            typer.echo(f"The damaged database is now {aside}. No purge reaches it, so delete it soon.", err=True)
            boot.open_store(check_key=False)
        outcome = backups.restore(header, frames, present, is_emptied=is_damaged)
        if new_key:
            home.set_secret_key(new_key)
    typer.echo(f"Sessions restored: {Session.objects.count()}.")
    for session in outcome.returned:
        terminal.echo(terminal.one_line(f"Deleted since the backup, and back: session {session.pk}, {session.title}"))
    for note in outcome.notes:
        terminal.echo(note, err=True)
    _remind_of_agents()


def _refuse_to_replace(is_damaged: bool) -> None:
    if is_damaged:
        raise Refused("The database is damaged. Add --yes to set it aside, and restore into a new one.")
    if count := Session.objects.count():
        raise Refused(
            f"Restoring replaces all users and all sessions, of which there are {count}. Add --yes to do that."
        )


def _key_from(header: Header) -> str:
    if not header.key or os.environ.get("FOLDCTL_SECRET_KEY"):
        raise Refused(
            "The backup was made with another secret key. Set FOLDCTL_SECRET_KEY to that one: on a one-machine install,"
            " it is in the file `secret-key` in the data folder."
        )
    return header.key


def _without_server(reason: str) -> AbstractContextManager[object]:
    """Take the server's lock, so that none can start. Raises Refused if one is running."""
    try:
        return home.lock("serve").acquire(timeout=0)
    except Timeout:
        raise Refused(f"{reason}, so stop the server first.") from None


@app.command()
def accept_key(
    yes: Annotated[bool, typer.Option("--yes", help="Confirm that every token is revoked.")] = False,
) -> None:
    """Restart every process afterwards."""
    if not yes:
        raise Refused("This revokes every token, and forgets which texts were deleted or purged. Add --yes to do that.")
    boot.open_store(check_key=False)

    if not installation.accept_key():
        typer.echo("The key has not changed.")
        return
    typer.echo("The new key is in force.")
    _remind_of_agents()


def _remind_of_agents() -> None:
    with suppress(Refused):  # a damaged record is for `enable` and `doctor` to report
        if records.service_here():
            typer.echo("Run `foldctl enable`, since your agents' settings may hold a token that is gone.", err=True)
