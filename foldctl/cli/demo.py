import typer
from rich.progress import track

from foldctl import boot, home
from foldctl.cli import UserName

app = typer.Typer()


@app.command()
def demo(user: UserName = None) -> None:
    """Add sample sessions, with folds, releases and a proposal to approve."""
    boot.open_store()

    from sessions.services import demo
    from sessions.services.accounts import callers

    playing = demo.play(callers.local_user(user).pk)
    made = list(track(playing, "Playing sessions", total=len(demo.PROJECTS), transient=True))
    typer.echo(f"Added {len(made)} demo sessions. With `foldctl serve` running, they are at {home.address()}")
