import re
import shutil
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Literal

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
from sessions.engine.search.passages import Excerpt
from sessions.errors import Refused
from sessions.services.accounts import permissions
from sessions.services.archive.search import Hit, Mode
from sessions.services.reports.transcripts import search_results

app = typer.Typer()
State = Literal["available", "queued", "released", "folded", "summarized"]


@app.command()
def search(
    words: Annotated[
        list[str], typer.Argument(help='Words in any order, and "exact text" in quotes.', show_default=False)
    ],
    mode: Annotated[
        Mode | None, typer.Option(help="How to match and sort. By default best, or with --json literal.")
    ] = None,
    session: Annotated[str | None, typer.Option(help="Only in this session.", autocompletion=complete_session)] = None,
    project: ProjectFolder = None,
    role: Annotated[
        Literal["user", "assistant", "tool", "system"] | None, typer.Option(help="Only messages with this role.")
    ] = None,
    tool: Annotated[str, typer.Option(help="Only in this tool's calls and results.", show_default=False)] = "",
    state: Annotated[State | None, typer.Option(help="Only items that are now in this state.")] = None,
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
    query = search_results.Query(text, role or "", tool, state or "", mode or ("literal" if as_json else "best"))
    results = search_results.Results(among, query)
    hits = results.hits()
    shown = islice(hits, how_many(limit, everything or as_json))
    if as_json:
        for hit in shown:
            terminal.echo_json(results.as_json(hit))
        return
    first = _print(results, shown)
    if first is None:
        terminal.echo("Nothing matches.", err=True)
        return
    if lacking := results.lacking(first):
        terminal.echo(f"The best hit does not have: {', '.join(lacking)}", err=True)
    if sys.stdout.isatty():
        more = "There are more: --all lists them. " if limit is None and next(hits, None) else ""
        terminal.echo(f"{more}To read one: foldctl show {first.session} --item {_name(first)}", err=True)


def _print(results: search_results.Results, hits: Iterator[Hit]) -> Hit | None:
    """Print the hits by session, and return the first hit."""
    first = None
    for _, group in search_results.by_session(hits):
        first = first or group[0]
        terminal.line(f"Session {group[0].session}: {results.title_of(group[0])}", bold=True)
        for hit in group:
            note = state_note(results.state_of(hit.session, hit.message, hit.part))
            lead = terminal.one_line(hit.part.tool or hit.speaker) + f" ({note})" * bool(note)
            _print_hit(f"  {_name(hit):<6} {lead}: ", hit.excerpt)
    return first


def _print_hit(lead: str, excerpt: Excerpt) -> None:
    text = terminal.one_line(excerpt.text)
    if not sys.stdout.isatty():
        terminal.line(lead + text)
        return
    room = shutil.get_terminal_size().columns - len(lead)
    skipped = max(0, len(terminal.one_line(excerpt.whole[excerpt.start : excerpt.focus[0]])) - room // 4)
    line = terminal.fitted(lead + "…" * bool(skipped) + text[skipped:])
    matches = {terminal.one_line(piece) for piece, is_match in excerpt.pieces() if is_match} - {""}
    pattern = "|".join(map(re.escape, sorted(matches, key=len, reverse=True)))
    marked = re.sub(pattern, lambda found: typer.style(found[0], bold=True, underline=True), line[len(lead) :])
    typer.echo(line[: len(lead)] + marked)


def state_note(state: str) -> str:
    return {"available": "", "omitted": "left out by the client", "elsewhere": "on another branch"}.get(state, state)


def _name(hit: Hit) -> str:
    """Returns a hit's name as `show --item` takes it."""
    return str(hit.name or hit.message.seq)
