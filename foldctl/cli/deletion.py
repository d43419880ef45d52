import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from foldctl import boot
from foldctl.cli import SessionName, UserName, find_session, open_as
from sessions.errors import Refused
from sessions.services.archive import disk
from sessions.services.retention import deletion, purges
from sessions.services.retention.purges import PurgePreview

app = typer.Typer()


@app.command()
def delete(
    session: SessionName,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    user: UserName = None,
) -> None:
    owner = open_as(user)
    found = find_session(owner, session)
    if deletion.ends_way_back(found):
        typer.echo("If its agent is still running, the model can no longer fetch back what was folded.", err=True)
    if yes or typer.confirm(f"Delete session {found.pk}, {found.title!r}, for good?", abort=True):
        deletion.delete(found, owner)


@app.command()
def purge(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    user: UserName = None,
) -> None:
    """It is read from a prompt or from standard input."""
    owner = open_as(user)
    secret = typer.prompt("The secret", hide_input=True) if sys.stdin.isatty() else sys.stdin.read()
    typer.echo("\n".join(_described(purges.preview(owner, secret))), err=not dry_run)
    if dry_run:
        return
    if sys.stdin.isatty():
        typer.confirm("Purge it, for good?", abort=True)
    purged = purges.purge(owner, secret)
    typer.echo(f"Messages changed: {purged.messages}. Sessions changed: {purged.sessions}.")
    if not purged.scoured:
        typer.echo("The database's files may still hold the old text. Run `foldctl vacuum`.", err=True)


@app.command()
def vacuum() -> None:
    """Requests go on unrecorded meanwhile."""
    boot.open_store()
    before = disk.disk().database
    if not disk.rebuild():
        raise Refused("A backup or a download is reading the database. Try again when it has ended.")
    typer.echo(f"The database took {before / 2**20:,.1f} MB and now takes {disk.disk().database / 2**20:,.1f} MB.")


def _described(preview: PurgePreview) -> Iterator[str]:
    for change in preview.changes:
        counts = {
            "title": int(change.title_changes),
            "messages": change.messages,
            "system prompts": change.system_prompts,
            "folds and proposals": change.folds,
            "other records": change.other,
        }
        listed = ", ".join(f"{name} {count}" for name, count in counts.items() if count)
        yield f"Session {change.session}, {change.title!r}: {listed}"
        yield from (f"    {excerpt!r}" for excerpt in change.excerpts)  # quoted, or a tool's escape codes would act
    yield f"Messages to change: {preview.messages}. Sessions to change: {preview.sessions}."
