from typing import Annotated, Literal

import typer

from foldctl import boot
from foldctl.cli import UserName

app = typer.Typer()
group = typer.Typer(help="Make and revoke tokens.", no_args_is_help=True)
app.add_typer(group, name="token")


@group.command()
def create(
    name: Annotated[str, typer.Argument(help="What will use it.")],
    kind: Annotated[Literal["api", "gateway"], typer.Option(help="An API token also opens MCP.")] = "api",
    user: UserName = None,
) -> None:
    """Print a new token."""
    boot.open_store()

    from sessions.services.accounts import callers, tokens

    typer.echo(tokens.text_of(tokens.create(callers.local_user(user), kind, name)))


@group.command("list")
def list_tokens(user: UserName = None) -> None:
    """Print the number, kind, date and name of each token that works."""
    boot.open_store()

    from sessions.services.accounts import callers, tokens

    for token in tokens.working(callers.local_user(user)):
        typer.echo(f"{token.pk}\t{token.kind}\t{token.created_at:%Y-%m-%d}\t{token.name}")


@group.command()
def revoke(number: Annotated[int, typer.Argument(help="As `token list` prints it.")], user: UserName = None) -> None:
    """Make a token stop working at once."""
    boot.open_store()

    from sessions.services.accounts import callers, tokens

    tokens.revoke(callers.local_user(user), number)
