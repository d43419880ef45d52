import re
import shutil
import sys
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Annotated, Any, Literal

import typer

from foldctl import terminal
from foldctl.cli import (
    AsJson,
    Everything,
    Limit,
    ProjectFolder,
    UserName,
    complete_session,
    find_project,
    find_session,
    how_many,
    open_as,
)
from sessions.errors import Refused
from sessions.services.accounts import permissions
from sessions.services.reports.transcripts import search_results

app = typer.Typer()
State = Literal["available", "queued", "released", "folded", "summarized"]


@app.command()
def search(
    words: Annotated[list[str], typer.Argument(help="Literal text. Case is ignored.", show_default=False)],
    session: Annotated[str | None, typer.Option(help="Only in this session.", autocompletion=complete_session)] = None,
    project: ProjectFolder = None,
    role: Annotated[Literal["user", "assistant", "tool", "system"] | None, typer.Option(help="Only theirs.")] = None,
    tool: Annotated[str, typer.Option(help="Only in this tool's calls and results.", show_default=False)] = "",
    state: Annotated[State | None, typer.Option(help="Only in what is now in this state.")] = None,
    limit: Limit = None,
    everything: Everything = False,
    as_json: AsJson = False,
    user: UserName = None,
) -> None:
    if not (text := " ".join(words).strip()):
        raise Refused("Give some text to search for.")
    owner = open_as(user)
    among = permissions.sessions_for(owner)
    if project is not None:
        among = search_results.in_project(among, find_project(owner, project))
    if session is not None:
        among = among.filter(pk=find_session(owner, session, "view").pk)
    hits = search_results.every_hit(among, search_results.Query(text, role or "", tool, state or ""))
    shown = islice(hits, how_many(limit, everything or as_json))
    if as_json:
        for hit in shown:
            terminal.echo_json(hit)
        return
    first = _print(shown, text)
    if first is None:
        terminal.echo("Nothing matches.", err=True)
    elif sys.stdout.isatty():
        more = "There are more: --all lists them. " if limit is None and next(hits, None) else ""
        terminal.echo(f"{more}To read one: foldctl show {first['session']} --item {_name(first)}", err=True)


def _print(hits: Iterator[dict[str, Any]], text: str) -> dict[str, Any] | None:
    """Returns the first."""
    first = None
    for (session, title), group in groupby(hits, itemgetter("session", "title")):
        terminal.line(f"Session {session}: {title}", bold=True)
        for hit in group:
            first = first or hit
            state = f" ({note})" if (note := state_note(hit["state"])) else ""
            lead = terminal.one_line(hit["tool"] or hit["role"]) + state
            _print_hit(f"  {_name(hit):<6} {lead}: ", terminal.one_line(hit["snippet"]), terminal.one_line(text))
    return first


def _print_hit(lead: str, snippet: str, text: str) -> None:
    if not sys.stdout.isatty() or not (found := re.search(re.escape(text), snippet, re.IGNORECASE)):
        terminal.line(lead + snippet)
        return
    room = shutil.get_terminal_size().columns - len(lead)
    skipped = max(0, found.start() - room // 4)
    line = terminal.fitted(lead + "…" * bool(skipped) + snippet[skipped:])
    marked = line[len(lead) :].replace(found[0], typer.style(found[0], bold=True, underline=True))
    typer.echo(line[: len(lead)] + marked)


def state_note(state: str) -> str:
    return {"available": "", "omitted": "left out by the client", "elsewhere": "on another branch"}.get(state, state)


def _name(hit: dict[str, Any]) -> str:
    """As `show --item` takes it."""
    return str(hit["id"] or hit["seq"])
