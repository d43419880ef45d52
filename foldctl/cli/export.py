"""A session's archive out, and the check that it is whole."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from foldctl import boot, terminal
from foldctl.cli import SessionOrAll, SessionOrLatest, UserName, find_session
from sessions.errors import Refused
from sessions.models import Session
from sessions.services.accounts import callers
from sessions.services.transfer import exports, verification

app = typer.Typer()
PROBLEMS_SHOWN = 20


@app.command()
def export(
    session: SessionOrLatest = None,
    every: Annotated[bool, typer.Option("--all", help="Every session.")] = False,
    folder: Annotated[Path | None, typer.Option(help="Write history-fold's archive and tier files there.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the current surface as Markdown.")] = False,
    branch: Annotated[int | None, typer.Option(help="With --markdown; by default the latest main branch.")] = None,
    user: UserName = None,
) -> None:
    if every and session is not None:
        raise Refused("Name one session, or give --all.")
    if (markdown and (folder or every)) or (branch is not None and not markdown):
        raise Refused("--markdown prints one branch of one session. It goes with --branch, not with --folder or --all.")

    owner = boot.open_as(user)
    for each in owner.agent_sessions.order_by("pk") if every else [find_session(owner, session)]:
        if markdown:
            sys.stdout.buffer.write(terminal.printable(exports.surface_markdown(each, branch)).encode())
        elif folder is None and sys.stdout.isatty():
            sys.stdout.buffer.writelines(terminal.printable_json(line.decode()) for line in exports.export_lines(each))
        elif folder is None:
            sys.stdout.buffer.writelines(exports.export_lines(each))
        else:
            try:
                terminal.echo(str(exports.write_folder(each, folder).archive))
            except OSError as error:
                raise Refused(f"Cannot write to {error.filename or folder}: {error.strerror}.") from None


@app.command()
def verify(session: SessionOrAll = None, user: UserName = None) -> None:
    """Exits with 1 if one is not."""
    boot.open_store()
    sessions = Session.objects.order_by("pk")
    if session is not None:
        sessions = sessions.filter(pk=find_session(callers.local_user(user), session).pk)
    elif user:
        sessions = sessions.filter(owner=callers.local_user(user))
    broken = messages = branches = requests = 0
    for each in sessions:
        verdict = verification.verify(each)
        for problem in verdict.problems[:PROBLEMS_SHOWN]:
            terminal.echo(f"Session {each.pk}: {problem}")
        if len(verdict.problems) > PROBLEMS_SHOWN:
            typer.echo(f"Session {each.pk}: {len(verdict.problems) - PROBLEMS_SHOWN:,} more problems.")
        broken += bool(verdict.problems)
        messages += verdict.messages
        branches += verdict.branches
        requests += verdict.requests
    counts = f"sessions {len(sessions):,}, branches {branches:,}, messages {messages:,}, requests {requests:,}"
    typer.echo(f"Not whole: {broken:,} of the sessions ({counts})." if broken else f"Whole: {counts}.")
    raise typer.Exit(bool(broken))
