import sys
from typing import Annotated

import typer

from foldctl import boot, home

app = typer.Typer()
users = typer.Typer(help="Add, change and remove the people who may sign in.", no_args_is_help=True)
app.add_typer(users, name="user")


@users.command()
def add(name: str, admin: Annotated[bool, typer.Option("--admin", help="May manage users.")] = False) -> None:
    """Add a user, and print the link at which they choose a password."""
    boot.open_store()

    from sessions.services.accounts import user_admin

    typer.echo(home.address() + user_admin.invitation_path(user_admin.create(None, name, admin)))


@users.command("list")
def list_users() -> None:
    """Print each user's name, role and number of sessions."""
    boot.open_store()

    from sessions.services.accounts import user_admin

    for user in user_admin.everyone(None):
        role = "admin" if user.is_superuser else "member"
        if not user.is_active:
            role = "disabled"
        typer.echo(f"{user.username}\t{role}\t{user.agent_sessions.count()}")


@users.command()
def password(name: str) -> None:
    """Set a user's password, from a prompt or from standard input. Replacing one revokes their tokens."""
    boot.open_store()

    from sessions.services.accounts import user_admin

    user = user_admin.named(None, name)
    if sys.stdin.isatty():
        chosen = typer.prompt("New password", hide_input=True, confirmation_prompt=True)
    else:
        chosen = sys.stdin.readline().rstrip("\r\n")
    user_admin.set_password(None, user, chosen, chosen)


@users.command()
def change(
    name: str,
    admin: Annotated[bool | None, typer.Option("--admin/--member")] = None,
    active: Annotated[bool | None, typer.Option("--enable/--disable")] = None,
) -> None:
    """Change a user's role, or shut them out, which revokes their tokens and keeps their sessions."""
    boot.open_store()

    from sessions.services.accounts import user_admin

    user_admin.change(None, user_admin.named(None, name), admin, active)
