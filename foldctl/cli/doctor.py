from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from foldctl import boot, home, terminal
from foldctl.cli import UserName
from sessions.errors import Refused

if TYPE_CHECKING:
    from foldctl.checks import Diagnosis

app = typer.Typer()
COLOURS = {"ok": typer.colors.GREEN, "note": typer.colors.YELLOW, "fail": typer.colors.RED}
LIVE = "Play a short, paid conversation with this upstream instead. The key comes from UPSTREAM_API_KEY."


@app.command()
def doctor(
    offline: Annotated[bool, typer.Option("--offline", help="Do not try to reach the upstreams.")] = False,
    live: Annotated[str | None, typer.Option(metavar="UPSTREAM", help=LIVE)] = None,
    model: Annotated[str | None, typer.Option(help="For --live; by default a cheap one.")] = None,
    protocol: Annotated[str | None, typer.Option(help="For --live: anthropic, chat or responses.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="For --live: do not ask before spending.")] = False,
    user: UserName = None,
) -> None:
    """Exits 1 if a check fails."""
    from foldctl import checks

    if live and offline:
        raise Refused("Choose --live or --offline, not both.")
    if not live and (model or protocol):
        raise Refused("--model and --protocol go with --live UPSTREAM.")
    failed = False
    for finding in _live(user, live, protocol, model, yes) if live else checks.examine(user, offline):
        failed |= finding.verdict == "fail"
        verdict = typer.style(finding.verdict.ljust(5), fg=COLOURS[finding.verdict])
        typer.echo(f"{verdict} {terminal.one_line(f'{finding.subject}: {finding.text}')}")
    raise typer.Exit(failed)


def _live(name: str | None, upstream: str, protocol: str | None, model: str | None, yes: bool) -> Iterator["Diagnosis"]:
    user = boot.open_as(name)

    from foldctl import live_check, server

    target = live_check.target_of(user, upstream, protocol, model)
    terminal.echo(str(target))
    if not yes:
        typer.confirm("Go ahead?", abort=True)
    if server.ensure({}):
        terminal.echo(f"Started the server at {home.address()}. `foldctl stop` ends it.")
    return live_check.examine(user, home.address(), target)
