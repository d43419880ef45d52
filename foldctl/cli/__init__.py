"""The `foldctl` command. Each module here has a Typer `app`, and loads Django only inside its commands."""

import io
import os
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from foldctl import boot, terminal
from sessions.errors import NotFound, Refused

if TYPE_CHECKING:
    from django.contrib.auth.models import User

    from sessions.models import Session
    from sessions.services.accounts.permissions import Level

TASKS = {
    "Get started": ("run", "enable", "disable", "import", "follow", "unfollow", "demo", "login", "doctor"),
    "Look at sessions": ("sessions", "show", "search", "report", "status"),
    "Steer folding": ("review", "policy", "simulate"),
    "Connect providers and programs": ("upstream", "url", "token"),
    "Look after the archive": ("export", "verify", "backup", "restore", "delete", "purge", "vacuum"),
    "Run a server": ("serve", "stop", "worker", "scheduler", "user", "accept-key"),
}
MOST_COMPLETIONS = 50
SCREENFUL = 20
LARGEST_COUNT = 1_000_000


def complete_session(context: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    """A key press neither migrates the store nor prints an error."""
    from django.db import DatabaseError

    try:
        boot.set_up_django()

        from sessions.services.accounts import callers
        from sessions.services.reports.activity import listings

        found = listings.completions(callers.local_user(context.params.get("user")), incomplete, MOST_COMPLETIONS)
    except (DatabaseError, Refused):
        return []
    # zsh evaluates what it is offered, and Typer reads markup in it.
    return [(name, " ".join(re.findall(r"[\w.,-]+", title))[:60]) for name, title in found]


def session_argument(default: str = "") -> Any:
    meaning = f"Its number, or the agent's own id. {default}".strip()
    return typer.Argument(help=meaning, autocompletion=complete_session, show_default=False)


UserName = Annotated[str | None, typer.Option("--user", help="Whose data; by default the first admin's.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object to a line.")]
SessionName = Annotated[str, session_argument()]
SessionOrAll = Annotated[str | None, session_argument("By default, all.")]
SessionOrLatest = Annotated[str | None, session_argument("By default, the current project's latest.")]
ProjectFolder = Annotated[
    str | None, typer.Option("--project", help="Only this folder's project; . for the current one.")
]
Limit = Annotated[int | None, typer.Option("--limit", "-n", min=1, max=LARGEST_COUNT, help="At most so many.")]
Everything = Annotated[bool, typer.Option("--all", help=f"In a terminal, do not stop at {SCREENFUL}.")]


def open_as(name: str | None) -> "User":
    """Open the store. Import models and services only after this."""
    boot.open_store()

    from sessions.services.accounts import callers

    return callers.local_user(name)


def how_many(asked: int | None, everything: bool) -> int | None:
    """A terminal gets a screenful unless asked otherwise, and a pipe gets everything."""
    if asked is not None or everything:
        return asked
    return SCREENFUL if sys.stdout.isatty() else None


def find_session(user: "User", name: str | None, level: "Level" = "own") -> "Session":
    """With no name, the current project's latest. Only a command that changes nothing may leave it out."""
    from sessions.services.accounts import permissions
    from sessions.services.reports.activity import listings

    if name is not None:
        return permissions.session_for(user, listings.named(permissions.sessions_for(user), name).pk, level)
    own = permissions.sessions_for(user, "own")
    return own.filter(project=current_project(user)).latest("active_at", "pk")


def current_project(user: "User") -> str:
    return find_project(user, ".", "own")


def find_project(user: "User", folder: str, level: "Level" = "view") -> str:
    from sessions.services.accounts import permissions
    from sessions.services.reports.activity import listings

    folders = _project_folders(folder)
    if project := listings.nearest_project(permissions.sessions_for(user, level), [folder, *folders]):
        return project
    raise NotFound("No session was started in {folder}. `foldctl sessions` lists them all.", folder=folders[0])


def _project_folders(name: str) -> list[str]:
    """This folder and those above it, to the top of its repository. The home folder is above every project."""
    try:
        real = Path(name).resolve()
    except OSError as error:
        raise Refused(f"The current folder cannot be read: {error.strerror}.") from None
    if not real.is_dir():
        return [str(real)]
    typed = Path(
        os.path.normpath(Path(os.environ.get("PWD", ""), name))
    )  # an agent may have recorded the way through a link
    folders = []
    for start in (real, typed) if typed.resolve() == real else (real,):
        for folder in (start, *start.parents):
            if folder != start and Path.home().is_relative_to(folder):
                break
            folders.append(str(folder))
            if os.path.lexists(folder / ".git"):
                break
    return folders


class CommandsByTask(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        tasks = {name: task for task, names in TASKS.items() for name in names if name in self.commands}
        for name, task in tasks.items():
            self.commands[name].rich_help_panel = task  # type: ignore[attr-defined]
        self.commands = {name: self.commands[name] for name in (*tasks, *self.commands)}

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        finally:
            if sys.stdout:
                sys.stdout.flush()  # here Typer takes a closed pipe quietly, and at exit Python does not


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
        cls=CommandsByTask,
        help="Keep long AI-agent sessions small, and lose nothing.",
        callback=_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(__path__):
        app.add_typer(import_module(f"{__name__}.{module.name}").app)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows, for one, is not UTF-8
    try:
        application()(prog_name="foldctl")
    except Refused as refusal:
        sys.exit(terminal.printable(f"foldctl: {refusal}"))
