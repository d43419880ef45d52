import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from filelock import Timeout

from foldctl import boot, home
from sessions.errors import Refused

app = typer.Typer()
Yes = Annotated[bool, typer.Option("--yes", help="Replace what is there.")]


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, allow_dash=True, help="A new file, or - for stdout.")],
) -> None:
    """Write everything to one file, while the server runs."""
    os.umask(0o077)
    if file.exists():
        raise Refused(f"{file} exists. Choose a new name.")
    boot.open_store()

    from sessions.services.transfer import backups

    key = None if os.environ.get("FOLDCTL_SECRET_KEY") else home.secret_key()
    if str(file) == "-":
        count = backups.write(sys.stdout.buffer, key)
    else:
        draft = file.with_name(f"{file.name}.{os.getpid()}.part")
        try:
            with draft.open("xb") as out:
                count = backups.write(out, key)
                out.flush()
                os.fsync(out.fileno())
            draft.replace(file)
        except OSError as error:
            raise Refused(f"Cannot write {file}: {error.strerror}.") from None
        finally:
            draft.unlink(missing_ok=True)
    typer.echo(f"Sessions backed up: {count}. {'The file holds' if key else 'Keep with it'} the secret key.", err=True)


@app.command()
def restore(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A backup, or - for stdin.")], yes: Yes = False
) -> None:
    """Replace everything with a backup's contents, on SQLite or PostgreSQL. An earlier version's is upgraded."""
    os.umask(0o077)
    boot.open_store(check_key=False)

    from foldctl import upgrades
    from sessions.models import Session
    from sessions.services.accounts import installation
    from sessions.services.transfer import backups

    header, frames = backups.read(file)
    if not yes and (count := Session.objects.count()):
        raise Refused(
            f"Restoring replaces all users and all sessions, of which there are {count}. Add --yes to do that."
        )

    def replace_everything() -> None:
        with upgrades.migrated(header, frames) as current:
            typer.echo(f"Sessions restored: {backups.restore(header, current)}.")
        _remind_of_agents()

    if header.key_fingerprint == installation.key_fingerprint():
        replace_everything()
        return
    if not header.key or os.environ.get("FOLDCTL_SECRET_KEY"):
        raise Refused(
            "The backup was made with another secret key. Set FOLDCTL_SECRET_KEY to that one: on a one-machine install,"
            " it is in the file `secret-key` in the data folder."
        )
    try:
        with home.lock("serve", timeout=0):
            replace_everything()
            home.set_secret_key(header.key)
    except Timeout:
        raise Refused("The backup brings another secret key, so stop the server first.") from None


@app.command()
def accept_key(yes: Yes = False) -> None:
    """Go on under a new secret key, when the old one is lost or has leaked. Restart every process afterwards."""
    if not yes:
        raise Refused("This revokes every token, and forgets which texts were deleted or purged. Add --yes to do that.")
    boot.open_store(check_key=False)

    from sessions.services.accounts import installation

    if not installation.accept_key():
        typer.echo("The key has not changed.")
        return
    typer.echo("The new key is in force.")
    _remind_of_agents()


def _remind_of_agents() -> None:
    from foldctl.always_on import records

    with suppress(Refused):  # a damaged record is for `enable` and `doctor` to report
        if records.service_here():
            typer.echo("Run `foldctl enable`, since your agents' settings may hold a token that is gone.", err=True)
