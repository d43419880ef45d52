from typing import Annotated, Literal

import typer

from foldctl.cli import UserName, open_as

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
    owner = open_as(user)

    from sessions.services.accounts import tokens

    typer.echo(tokens.text_of(tokens.create(owner, kind, name)))


@group.command("list")
def list_tokens(user: UserName = None) -> None:
    """Print the number, kind, date and name of each token that works."""
    owner = open_as(user)

    from sessions.services.accounts import tokens

    for token in tokens.working(owner):
        typer.echo(f"{token.pk}\t{token.kind}\t{token.created_at:%Y-%m-%d}\t{token.name}")


@group.command()
def revoke(number: Annotated[int, typer.Argument(help="As `token list` prints it.")], user: UserName = None) -> None:
    """Make a token stop working at once."""
    owner = open_as(user)

    from foldctl.always_on import agents
    from sessions.services.accounts import tokens

    if agents.hold(tokens.text_of(tokens.revoke(owner, number))):
        typer.echo("Your enabled agents use that token. `foldctl enable` gives them a new one.", err=True)
