"""Who may come in: sign-in links, gateway addresses, tokens and users."""

import sys
from typing import Annotated, Literal

import typer

from foldctl import boot, home
from foldctl.cli import UserName, open_as
from sessions.services.accounts import sign_ins, tokens, user_admin
from sessions.services.upstreams import registry

app = typer.Typer()
token_app = typer.Typer(no_args_is_help=True)
app.add_typer(token_app, name="token")
user_app = typer.Typer(no_args_is_help=True)
app.add_typer(user_app, name="user")
Account = Annotated[str, typer.Argument(help="The name with which they sign in.")]


@app.command()
def login(user: UserName = None) -> None:
    owner = open_as(user)
    typer.echo(home.address() + sign_ins.sign_in_path(owner))


@app.command()
def url(
    provider: Annotated[str, typer.Argument(help="anthropic, openai, deepseek, or an upstream that you added.")],
    user: UserName = None,
) -> None:
    owner = open_as(user)
    path = registry.gateway_path(owner, provider)
    typer.echo(home.address() + path)


@token_app.command()
def create(
    name: Annotated[str, typer.Argument(help="A label, such as the program that will use it.")],
    kind: Annotated[
        Literal["api", "gateway"], typer.Option(help="An API token opens REST and MCP; a gateway token, the gateway.")
    ] = "api",
    user: UserName = None,
) -> None:
    """Print a new token."""
    owner = open_as(user)
    typer.echo(tokens.text_of(tokens.create(owner, kind, name)))


@token_app.command("list")
def list_tokens(user: UserName = None) -> None:
    """Print the number, kind, date and name of each token that works."""
    owner = open_as(user)
    for token in tokens.working(owner):
        typer.echo(f"{token.pk}\t{token.kind}\t{token.created_at:%Y-%m-%d}\t{token.name}")


@token_app.command()
def revoke(number: Annotated[int, typer.Argument(help="As `token list` prints it.")], user: UserName = None) -> None:
    """Make a token stop working at once."""
    from foldctl.always_on import agents  # slow to load, and the other commands here do without it

    owner = open_as(user)
    if agents.hold(tokens.text_of(tokens.revoke(owner, number))):
        typer.echo("Your enabled agents use that token. `foldctl enable` gives them a new one.", err=True)


@user_app.command()
def add(name: Account, admin: Annotated[bool, typer.Option("--admin", help="May manage users.")] = False) -> None:
    """Add a user, and print the link at which they choose a password."""
    boot.open_store()
    typer.echo(home.address() + user_admin.invitation_path(user_admin.create(None, name, admin)))


@user_app.command("list")
def list_users() -> None:
    """Print each user's name, role and number of sessions."""
    boot.open_store()
    for user in user_admin.everyone(None):
        role = "admin" if user.is_superuser else "member"
        if not user.is_active:
            role = "disabled"
        typer.echo(f"{user.username}\t{role}\t{user.agent_sessions.count()}")


@user_app.command()
def password(name: Account) -> None:
    """Set a user's password, from a prompt or from standard input. Replacing one revokes their tokens."""
    boot.open_store()
    user = user_admin.named(None, name)
    if sys.stdin.isatty():
        chosen = typer.prompt("New password", hide_input=True, confirmation_prompt=True)
    else:
        chosen = sys.stdin.readline().rstrip("\r\n")
    user_admin.set_password(None, user, chosen, chosen)


@user_app.command()
def change(
    name: Account,
    admin: Annotated[bool | None, typer.Option("--admin/--member", help="Whether they may manage users.")] = None,
    active: Annotated[bool | None, typer.Option("--enable/--disable", help="Whether they may sign in.")] = None,
) -> None:
    """Change a user's role, or shut them out, which revokes their tokens and keeps their sessions."""
    boot.open_store()
    user_admin.change(None, user_admin.named(None, name), admin, active)
