import typer

from foldctl import boot, terminal
from foldctl.cli import SessionOrAll, UserName, find_session

app = typer.Typer()
SHOWN = 20


@app.command()
def verify(
    session: SessionOrAll = None,
    user: UserName = None,
) -> None:
    """Rebuild sessions from the store and check that they are whole. Exits with 1 if one is not."""
    boot.open_store()

    from sessions.models import Session
    from sessions.services.accounts import callers
    from sessions.services.transfer import verification

    if session is not None:
        sessions = [find_session(callers.local_user(user), session)]
    else:
        sessions = list((callers.local_user(user).agent_sessions if user else Session.objects).order_by("pk"))
    broken = messages = branches = requests = 0
    for each in sessions:
        verdict = verification.verify(each)
        for problem in verdict.problems[:SHOWN]:
            terminal.echo(f"Session {each.pk}: {problem}")
        if len(verdict.problems) > SHOWN:
            typer.echo(f"Session {each.pk}: {len(verdict.problems) - SHOWN:,} more problems.")
        broken += bool(verdict.problems)
        messages = messages + verdict.messages
        branches = branches + verdict.branches
        requests = requests + verdict.requests
    counts = f"sessions {len(sessions):,}, branches {branches:,}, messages {messages:,}, requests {requests:,}"
    typer.echo(f"Not whole: {broken:,} of the sessions ({counts})." if broken else f"Whole: {counts}.")
    raise typer.Exit(bool(broken))
