import sys
from typing import Annotated

import typer

from foldctl import boot, home

app, users = typer.Typer(), typer.Typer(help="Add, change and remove the people who may sign in.", no_args_is_help=True)
app.add_typer(users, name="user")


@users.command()
def add(name: str, admin: Annotated[bool, typer.Option("--admin", help="May manage users.")] = False) -> None:
    """Add a user, and print the link at which they choose a password."""
    boot.open_store()

    from sessions.services.users import accounts

    typer.echo(home.address() + accounts.invitation_path(accounts.create(None, name, admin)))


@users.command("list")
def list_users() -> None:
    """Print each user's name, role and number of sessions."""
    boot.open_store()

    from sessions.services.users import accounts

    for user in accounts.everyone(None):
        role = "disabled" if not user.is_active else "admin" if user.is_superuser else "member"
        typer.echo(f"{user.username}\t{role}\t{user.agent_sessions.count()}")


@users.command()
def password(name: str) -> None:
    """Set a user's password, from a prompt or from standard input. Replacing one revokes their tokens."""
    boot.open_store()

    from sessions.services.users import accounts

    user = accounts.named(None, name)
    if sys.stdin.isatty():
        chosen = typer.prompt("New password", hide_input=True, confirmation_prompt=True)
    else:
        chosen = sys.stdin.readline().rstrip("\r\n")
    accounts.set_password(None, user, chosen, chosen)


@users.command()
def change(
    name: str,
    admin: Annotated[bool | None, typer.Option("--admin/--member")] = None,
    active: Annotated[bool | None, typer.Option("--enable/--disable")] = None,
) -> None:
    """Change a user's role, or shut them out, which revokes their tokens and keeps their sessions."""
    boot.open_store()

    from sessions.services.users import accounts

    accounts.change(None, accounts.named(None, name), admin, active)
