import typer
from rich.progress import track

from foldctl import home
from foldctl.cli import UserName, open_as
from sessions.services import demo

app = typer.Typer()


@app.command("demo")
def add_demo(user: UserName = None) -> None:
    playing = demo.play(open_as(user).pk)
    made = list(track(playing, "Playing sessions", total=len(demo.PROJECTS), transient=True))
    typer.echo(f"Added {len(made)} demo sessions. With `foldctl serve` running, they are at {home.address()}")
