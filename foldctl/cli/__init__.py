"""The `foldctl` command. Each module here has a Typer `app`, and is imported only when one of its commands runs."""

import io
import os
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption
from typer.main import get_group

from foldctl import boot, terminal
from foldctl.boot import open_as as open_as
from sessions.errors import NotFound, Refused

if TYPE_CHECKING:
    from django.contrib.auth.models import User

    from sessions.models import Session
    from sessions.services.accounts.permissions import Level

# By task, the module and the summary of each command, so that listing them loads none. The last task is hidden.
TASKS = {
    "Get started": {
        "run": ("run", "Start an agent through the gateway, leaving its configuration files alone."),
        "enable": ("enable", "Keep foldctl on, for your agents' plain commands and their editors."),
        "disable": ("enable", "Undo what `enable` did."),
        "import": ("imports", "Import agents' logs."),
        "follow": ("imports", "Import folders of logs, and have the server keep importing them."),
        "unfollow": ("imports", "Stop following folders of logs."),
        "demo": ("demo", "Add sample sessions, with folds, releases and a proposal to approve."),
        "login": ("access", "Print a new one-time sign-in link."),
        "doctor": ("doctor", "Check the set-up and say how to fix what is wrong."),
    },
    "Look at sessions": {
        "sessions": ("sessions", "List sessions, with the ids that other commands take."),
        "show": ("show", "Print a session's figures and its conversation."),
        "search": ("search", "Find messages by their words, in every session, folded or not."),
        "report": ("report", "Show where the money goes, whether folding hurts, and what to do about it."),
        "status": ("status", "Print one line about a session, for an agent's status bar."),
    },
    "Steer folding": {
        "review": ("review", "List, preview, approve, reject and undo revisions."),
        "policy": ("policy", "Show and change when sessions are folded, and who decides."),
        "simulate": ("simulate", "Estimate what sessions would have cost, and lost, under a policy."),
    },
    "Connect providers and programs": {
        "upstream": ("upstream", "Add and test providers, and set the summary model."),
        "url": ("access", "Print the base URL to give a provider's client."),
        "token": ("access", "Make and revoke tokens."),
    },
    "Look after the archive": {
        "export": ("export", "Print a session's whole archive, for `foldctl import` to read back."),
        "verify": ("export", "Rebuild sessions from the store and check that they are whole."),
        "backup": ("backup", "Write everything to one file, while the server runs."),
        "restore": ("backup", "Replace everything with a backup's contents, on SQLite or PostgreSQL."),
        "delete": ("deletion", "Delete a session for good."),
        "purge": ("deletion", "Remove a secret from the archive and keep it out."),
        "vacuum": ("deletion", "Rewrite the database, to free the space of deleted sessions."),
    },
    "Run a server": {
        "serve": ("serve", "Start the dashboard, the gateway and the worker."),
        "stop": ("serve", "Stop the server on this data folder, once its streams have ended."),
        "worker": ("serve", "Run a Celery worker on the Redis at REDIS_URL."),
        "scheduler": ("serve", "Schedule the workers' periodic jobs, such as retention."),
        "user": ("access", "Add, change and disable the people who may sign in."),
        "accept-key": ("backup", "Switch to a new secret key, when the old one is lost or has leaked."),
    },
    "": {
        "route": ("run", "Print the gateway URL that stands for an endpoint."),
        "service": ("serve", "Keep a server running, with the settings that `foldctl enable` recorded."),
    },
}
COMMANDS = {name: entry for commands in TASKS.values() for name, entry in commands.items()}
# These change the environment that the settings are read from, or must work when the settings are wrong.
START_DJANGO_THEMSELVES = ("doctor", "enable", "run", "serve")
MOST_COMPLETIONS = 50
SCREENFUL = 20
LARGEST_COUNT = 1_000_000


def complete_session(context: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    """Returns the sessions to offer in a shell. A key press neither migrates the store nor prints an error."""
    from django.db import DatabaseError

    from sessions.services.accounts import callers
    from sessions.services.reports.activity import listings

    try:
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
Limit = Annotated[int | None, typer.Option("--limit", "-n", min=1, max=LARGEST_COUNT, help="Print at most this many.")]
Everything = Annotated[bool, typer.Option("--all", help=f"In a terminal, do not stop at {SCREENFUL}.")]


def how_many(asked: int | None, everything: bool) -> int | None:
    """A terminal gets a screenful unless asked otherwise, and a pipe gets everything."""
    if asked is not None or everything:
        return asked
    return SCREENFUL if sys.stdout.isatty() else None


def find_session(user: "User", name: str | None, level: "Level" = "own") -> "Session":
    """Returns the session of this name. A command that only reads may give none, for the project's latest."""
    from sessions.services.accounts import permissions
    from sessions.services.reports.activity import listings

    if name is not None:
        return permissions.session_for(user, listings.named(permissions.sessions_for(user), name).pk, level)
    own = permissions.sessions_for(user, "own")
    return own.filter(project=find_project(user, ".", "own")).latest("active_at", "pk")


def find_project(user: "User", folder: str, level: "Level" = "view") -> str:
    from sessions.services.accounts import permissions
    from sessions.services.archive import projects
    from sessions.services.reports.activity import listings

    folders = _project_folders(folder)
    in_main = [projects.of(each, user.pk) for each in (folder, *folders)]
    if project := listings.nearest_project(permissions.sessions_for(user, level), [*in_main, folder, *folders]):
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
    # An agent may have recorded the way through a link.
    typed = Path(os.path.normpath(Path(os.environ.get("PWD", ""), name)))
    folders = []
    for start in (real, typed) if typed.resolve() == real else (real,):
        for folder in (start, *start.parents):
            if folder != start and Path.home().is_relative_to(folder):
                break
            folders.append(str(folder))
            if os.path.lexists(folder / ".git"):
                break
    return folders


def load(name: str) -> Any:
    """The command of this name, with its module imported."""
    module, summary = COMMANDS[name]
    if module not in START_DJANGO_THEMSELVES:
        boot.set_up_django()
    command = get_group(import_module(f"{__name__}.{module}").app).commands[name]
    command.help = f"{summary}\n\n{command.help or ''}"
    _untype_flags(command)
    return command


def _untype_flags(command: Any) -> None:
    """Typer's help puts `<bool>` beside a flag, as if it took a value."""
    for param in command.get_params(typer.Context(command)):
        if isinstance(param, TyperOption) and param.is_flag:
            param.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _untype_flags(each)


class CommandsByTask(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for task, commands in TASKS.items():
            for name, (_, summary) in commands.items():
                self.add_command(TyperCommand(name, help=summary, hidden=not task, rich_help_panel=task))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _untype_flags(self)
        super().format_help(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        try:
            if args[0] in COMMANDS:
                self.commands[args[0]] = load(args[0])
        except Refused:
            if not ctx.resilient_parsing:  # completion prints no error
                raise
        return super().resolve_command(ctx, args)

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
    return typer.Typer(
        cls=CommandsByTask,
        help="Keep long AI-agent sessions small, and lose nothing.",
        callback=_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows, for one, is not UTF-8
    try:
        application()(prog_name="foldctl")
    except Refused as refusal:
        sys.exit(terminal.printable(f"foldctl: {refusal}"))
