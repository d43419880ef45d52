"""The `foldctl` command. Each module here has a Typer `app`, and loads Django only inside its commands."""

import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from sessions.errors import Refused

UserName = Annotated[str | None, typer.Option("--user", help="Whose data; by default the first admin's.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"foldctl {version('foldctl')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def application() -> typer.Typer:
    app = typer.Typer(
        help="Keep long AI-agent sessions small, and lose nothing.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(__path__):
        app.add_typer(import_module(f"{__name__}.{module.name}").app)
    return app


def main() -> None:
    try:
        application()(prog_name="foldctl")
    except Refused as refusal:
        sys.exit(f"foldctl: {refusal}")
