from typing import Annotated

import typer

from foldctl import boot, home
from foldctl.cli import UserName

app = typer.Typer()


@app.command()
def login(user: UserName = None) -> None:
    """Print a new one-time sign-in link."""
    boot.open_store()

    from sessions.services.accounts import callers, sign_ins

    typer.echo(home.address() + sign_ins.sign_in_path(callers.local_user(user)))


@app.command()
def url(
    provider: Annotated[str, typer.Argument(help="anthropic, openai, deepseek, or an upstream that you added.")],
    user: UserName = None,
) -> None:
    """Print the base URL to give a provider's client."""
    boot.open_store()

    from sessions.services.accounts import callers
    from sessions.services.upstreams import registry

    path = registry.gateway_path(callers.local_user(user), provider)
    typer.echo(home.address() + path)
