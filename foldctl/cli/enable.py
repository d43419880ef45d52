import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated

import typer

from foldctl import boot, home, terminal
from foldctl.always_on import agents, previews, proposals, records, service, strays
from foldctl.cli import UserName
from sessions.agents.clients import TITLES

app = typer.Typer()
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")]
MOST_SESSIONS = 10


@app.command()
def enable(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[AGENT]...", help="claude, codex, opencode, pi or dsh. By default, all that you have."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default, the one that the server last had.")
    ] = None,
    shell_endpoint: Annotated[
        bool, typer.Option("--shell-endpoint", help="Use this shell's ANTHROPIC_BASE_URL for every session.")
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    user: UserName = None,
) -> None:
    """It installs a login service and points each agent's own settings at the gateway. It shows the change and asks
    first, and is safe to repeat.
    """

    def is_for_every_session(found: proposals.FoundAgent) -> bool:
        """`--yes` and piped answers were given before the question was known, so they do not answer it."""
        if shell_endpoint:
            return True
        if yes or not sys.stdin.isatty():
            return False
        terminal.echo(f"In this shell, {TITLES[found.agent]} calls {found.install.source}.")
        return dry_run or typer.confirm("Send every session there from now on, with whichever key or login it has?")

    proposal = proposals.propose(names or [], port, user, is_for_every_session)
    for line in previews.of_enabling(proposal):
        terminal.echo(line)
    if dry_run:
        terminal.echo("Nothing was changed." if proposal.changes_anything else "There is nothing to change.")
        return
    if proposal.changes_anything and not yes:
        typer.confirm("Make these changes?", abort=True)
    if not proposals.carry_out(proposal):
        terminal.echo(previews.of_missing_manager())
    terminal.echo(f"foldctl is on at {proposal.address} for {', '.join(TITLES[c.agent] for c, _ in proposal.changes)}.")
    if any(change.files for _, change in proposal.changes):
        terminal.echo("Restart any that are running. `foldctl login` signs in, and `foldctl disable` undoes this.")


@app.command()
def disable(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[AGENT]...", help="By default, all that are enabled.")
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """The archive stays.

    It first names the sessions that no longer fit without foldctl. The login service goes with the last agent.
    """

    chosen = agents.named(names or [])
    kept = records.service()
    with_service = kept is not None and chosen == agents.enabled()
    if not chosen and not with_service:
        terminal.echo("There is nothing to disable.")
        return
    if kept:
        service.adopt(kept)
    has_archive = not service.is_folder_missing()
    outgrown = _outgrown(chosen) if has_archive else ()
    upstreams = _upstreams(chosen, kept.address if kept else home.address()) if has_archive else {}
    changes = [agents.disabling(each, upstreams) for each in chosen]
    for line in (*outgrown, *previews.of_disabling(changes, with_service)):
        terminal.echo(line)
    if dry_run:
        terminal.echo("Nothing was changed.")
        return
    if not yes:
        typer.confirm("Make these changes?", abort=True)
    with records.lock():
        for each in chosen:
            agents.carry_out(agents.disabling(each, upstreams))
    for path in agents.still_routed(chosen):
        terminal.echo(f"{path} still holds a gateway address, for which foldctl knows no upstream. Check it.")
    if with_service and not service.remove():
        terminal.echo("The server will stop when its last stream ends.")
    terminal.echo("Done. Restart any agent that is running.")
    if has_archive:
        terminal.echo(f"Your sessions are still in {home.folder()}. `foldctl serve` shows them.")


def _upstreams(chosen: Sequence[agents.Enabled], address: str) -> dict[str, str]:
    """Returns each upstream's own address by its gateway URL, or fewer if the store cannot be opened."""

    found: dict[str, str] = {}
    with suppress(Exception):
        for name in {each.user for each in chosen}:
            found |= strays.upstreams_of(boot.open_as(name), address)
    return found


def _outgrown(chosen: Sequence[agents.Enabled]) -> Iterator[str]:
    """Yields the warning about sessions that need foldctl to fit. No error here may stop `disable`."""
    try:
        boot.open_store()

        from sessions.services.accounts import callers
        from sessions.services.reports.activity import resumption

        found = [
            each
            for name in sorted({each.user for each in chosen})
            for each in resumption.outgrown(callers.local_user(name), [e.agent for e in chosen if e.user == name])
        ]
    except Exception as error:
        yield f"Long sessions may no longer fit without foldctl. They cannot be listed: {error}\n"
        return
    if not found:
        return
    yield "These sessions no longer fit without foldctl. Resumed directly, they are compacted or refused."
    for session, size in found[:MOST_SESSIONS]:
        about = [f"{size:,} tokens, limit {session.limit:,}", session.project]
        yield "  " + terminal.one_line(f"Session {session.pk}: {session.title} ({'; '.join(filter(None, about))})")
        yield "    " + terminal.one_line(resumption.command(session))
    if len(found) > MOST_SESSIONS:
        yield f"  and {len(found) - MOST_SESSIONS} older ones, which `foldctl sessions` lists"
    yield "The command under each carries it on through foldctl, even after this. To leave for good, use the agent's"
    yield "own /compact there first.\n"
