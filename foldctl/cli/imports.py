import gc
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from foldctl import tally_process, terminal
from foldctl.cli import UserName, open_as
from sessions.errors import Refused
from sessions.models import FollowedFolder
from sessions.services.transfer import followed_folders, import_jobs, imports
from sessions.services.transfer.imports import ImportReport, InputFile

app = typer.Typer()
DAMAGE_SHOWN = 20
NONE_FOLLOWED = "No folder is followed."


@app.command("import")
def import_logs(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Files, archives or folders; by default the agents' usual places.", show_default=False),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each session.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep importing what running agents add.")] = False,
    user: UserName = None,
) -> None:
    """Importing again adds only what is new."""
    owner = open_as(user)
    report = imports.ImportReport()
    files = imports.find(paths or _usual(), report)
    if not files and not report.failed and not watch:
        raise _no_logs(paths)
    _run(owner.pk, files, report)
    _show(report, as_json)
    if not watch:
        if not (report.sessions or report.failed or report.deleted):
            raise Refused(f"None of the {len(files)} files is a log in a format that foldctl knows.")
        if not (paths or as_json) and owner.is_superuser and not followed_folders.followed(owner):
            terminal.echo("To have new and grown logs imported by themselves, run `foldctl follow`.", err=True)
        raise typer.Exit(bool(report.failed))
    terminal.echo("Watching for more. Press Ctrl-C to stop.", err=True)
    with suppress(KeyboardInterrupt):
        for news in imports.watch(owner.pk, lambda: paths or _usual(), files, report):
            _show(news, as_json, sums=False)


@app.command()
def follow(
    folders: Annotated[
        list[Path] | None, typer.Argument(help="By default the agents' usual places.", show_default=False)
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="Only show the folders that are followed.")] = False,
    user: UserName = None,
) -> None:
    owner = open_as(user)
    if listing:
        _list(list(followed_folders.followed(owner)))
        return
    paths = list(map(Path, followed_folders.checked(owner, folders or _usual())))
    if not paths:
        raise _no_logs(folders)
    report = imports.ImportReport()
    _run(owner.pk, imports.find(paths, report), report)
    _show(report, as_json=False)
    followed_folders.follow(owner, paths)
    terminal.echo(f"While it runs, the server follows {', '.join(map(str, paths))}.", err=True)
    terminal.echo("`foldctl unfollow` stops that.", err=True)
    raise typer.Exit(bool(report.failed))


@app.command()
def unfollow(
    folders: Annotated[list[Path] | None, typer.Argument(help="By default all.", show_default=False)] = None,
    user: UserName = None,
) -> None:
    """What was imported stays."""
    stopped = followed_folders.unfollow(open_as(user), folders or ())
    terminal.echo(f"No longer following {', '.join(stopped)}." if stopped else NONE_FOLLOWED)


def _list(folders: list[FollowedFolder]) -> None:
    if not folders:
        terminal.echo(NONE_FOLLOWED)
        return
    rows = []
    for folder in folders:
        checked = f"{folder.checked_at:%Y-%m-%d %H:%M} UTC" if folder.checked_at else "not yet"
        rows.append((folder.path, checked, "the folder is missing" if folder.missing else folder.failed))
    terminal.table(("Folder", "Checked", "Unreadable files"), rows)


def _usual() -> list[Path]:
    return [path for _, path in import_jobs.usual_folders() if path.is_dir()]


def _no_logs(paths: list[Path] | None) -> Refused:
    places = paths or [path for _, path in import_jobs.usual_folders()]
    hint = "" if paths else " Name a file or a folder; for opencode, save one with its `export` command."
    return Refused(f"There are no logs in {', '.join(map(str, places))}.{hint}")


def _run(owner_id: int, files: list[InputFile], report: ImportReport) -> None:
    gc.freeze()
    gc.set_threshold(50_000)  # a log is millions of objects without cycles, which each collection would walk
    files = imports.report_unchanged(owner_id, files, report)
    size = sum(file.size for file in files)
    columns = *Progress.get_default_columns(), DownloadColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with tally_process.beside(size) as tally, bar:
        task = bar.add_task("Importing", total=size)
        imports.read_files(owner_id, files, report, lambda done, total: bar.update(task, completed=done), tally)
        # The other process works from the first session on, and this one from the last.
        for imported in reversed(report.sessions.values()):
            if imported.added_calls:
                imports.tally([imported.session])
    imports.tally(report.sessions)


def _show(report: ImportReport, as_json: bool, sums: bool = True) -> None:
    for each in report.sessions.values():
        news = f"+{each.added_messages:,} messages" if each.added_messages or each.added_calls else "nothing new"
        size = f"{each.model_calls:>6,} calls {each.tokens:>11,} tokens"
        line = f"{each.session:>5}  {each.format:<14} {size}  {news:<17} {terminal.one_line(each.title[:50])}"
        if as_json:
            terminal.echo_json(each)
        else:
            terminal.echo(line.rstrip())
    notes = [f"Damaged, and kept raw: {problem}" for problem in report.damaged[:DAMAGE_SHOWN]]
    if (more := len(report.damaged) - DAMAGE_SHOWN) > 0:
        notes.append(f"{more:,} more damaged lines are kept with their sessions, and `foldctl export` lists them.")
    notes += [f"Not imported: {problem}" for problem in report.failed]
    if sums and (unknown := report.unknown_records):
        listed = ", ".join(f"{count:,} {kind!r}" for kind, count in unknown.most_common(DAMAGE_SHOWN))
        notes.append(f"Records of types that foldctl does not know, passed over: {listed}.")
    if sums and not as_json and report.unbilled_calls:
        notes.append(f"Calls with no usage in the logs, left out of the costs: at least {report.unbilled_calls:,}.")
    if sums and report.deleted:
        notes.append(f"Logs of sessions that you deleted, left out: {report.deleted:,}. Name one to bring it back.")
    if sums and report.sessions and not as_json:
        others = f" Files that are not logs: {report.passed_over:,}." * bool(report.passed_over)
        notes.append(f"Sessions: {len(report.sessions):,}.{others}")
        notes.append("`foldctl report` says what folding would have saved. `foldctl serve` shows it all.")
    for note in notes:
        terminal.echo(terminal.one_line(note), err=True)
