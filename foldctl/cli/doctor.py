from typing import Annotated

import typer

from foldctl.cli import UserName

app = typer.Typer()
COLOURS = {"ok": typer.colors.GREEN, "note": typer.colors.YELLOW, "fail": typer.colors.RED}


@app.command()
def doctor(
    offline: Annotated[bool, typer.Option("--offline", help="Do not try to reach the upstreams.")] = False,
    user: UserName = None,
) -> None:
    """Check the set-up and say how to fix what is wrong. Exits 1 if a check fails."""
    from foldctl import checks

    failed = False
    for finding in checks.examine(user, offline):
        failed |= finding.verdict == "fail"
        verdict = typer.style(finding.verdict.ljust(5), fg=COLOURS[finding.verdict])
        typer.echo(f"{verdict} {finding.subject}: {finding.text}")
    raise typer.Exit(failed)
