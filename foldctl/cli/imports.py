import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from foldctl import boot
from foldctl.cli import UserName
from sessions.errors import Refused

if TYPE_CHECKING:
    from sessions.services.transfer.imports import File, Report

app = typer.Typer()
DAMAGE_SHOWN = 20


@app.command("import")
def import_logs(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Files or folders; by default the agents' usual places.", show_default=False),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each session.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep importing what running agents add.")] = False,
    user: UserName = None,
) -> None:
    """Import agents' logs. Importing again adds only what is new."""
    boot.open_store()

    from sessions.services.accounts import callers
    from sessions.services.transfer import import_jobs, imports

    owner_id = callers.local_user(user).pk
    usual = [path for each in import_jobs.usual_folders().values() for path in each]
    report = imports.Report()
    files = imports.find(paths or filter(Path.is_dir, usual), report)
    if not files and not report.failed and not watch:
        hint = "" if paths else " Name a file or a folder; for opencode, save one with `opencode export`."
        raise Refused(f"There are no logs in {', '.join(map(str, paths or usual))}.{hint}")
    _run(owner_id, files, report)
    _show(report, as_json)
    if not watch:
        if not report.sessions and not report.failed:
            raise Refused(f"None of the {len(files)} files is a log in a format that foldctl knows.")
        raise typer.Exit(bool(report.failed))
    typer.echo("Watching for more. Press Ctrl-C to stop.", err=True)
    with suppress(KeyboardInterrupt):
        for news in imports.watch(owner_id, lambda: paths or filter(Path.is_dir, usual), files, report):
            _show(news, as_json, sums=False)


def _run(owner_id: int, files: "list[File]", report: "Report") -> None:
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    from sessions.services.transfer import imports

    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Importing")
        imports.import_files(owner_id, files, report, lambda done, total: bar.update(task, completed=done, total=total))


def _show(report: "Report", as_json: bool, sums: bool = True) -> None:
    for each in report.sessions.values():
        news = f"+{each.added_messages:,} messages" if each.added_messages or each.added_calls else "nothing new"
        size = f"{each.model_calls:>6,} calls {each.tokens:>11,} tokens"
        line = f"{each.session:>5}  {each.format:<14} {size}  {news:<17} {each.title[:50]}"
        typer.echo(msgspec.json.encode(each) if as_json else _printable(line))
    notes = [f"Damaged, and kept raw: {problem}" for problem in report.damaged[:DAMAGE_SHOWN]]
    if (more := len(report.damaged) - DAMAGE_SHOWN) > 0:
        notes.append(f"{more:,} more damaged lines are kept with their sessions, and `foldctl export` lists them.")
    notes += [f"Not imported: {problem}" for problem in report.failed]
    if sums and report.sessions and not as_json:
        others = f" Files that are not logs: {report.passed_over:,}." * bool(report.passed_over)
        notes.append(f"Sessions: {len(report.sessions):,}.{others} See them with `foldctl serve`.")
    for note in notes:
        typer.echo(_printable(note), err=True)


def _printable(text: str) -> str:
    """A title or a file's name must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text).rstrip()
