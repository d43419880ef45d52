from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from foldctl import terminal
from foldctl.cli import LARGEST_COUNT, AsJson, Everything, SessionOrLatest, UserName, find_session, how_many, open_as
from foldctl.cli.search import state_note
from foldctl.cli.sessions import as_fields, page_address, state_of
from sessions.errors import Refused
from sessions.services.reports.activity import listings
from sessions.services.reports.activity.listings import ListedSession
from sessions.services.reports.transcripts import conversations, outlines
from sessions.services.reports.transcripts.conversations import SpokenPart
from sessions.services.reports.transcripts.outlines import Outline
from sessions.views import formats, tags

app = typer.Typer()
HEADED = {"user": "User", "agent": "Agent"}
INDENT = "  "
QUOTE = "│ "  # before each line of a transcript's text, which therefore cannot pass for a heading


@app.command()
def show(
    session: SessionOrLatest = None,
    item: Annotated[
        str | None, typer.Option(help="Print one item in full: an id such as T19, or a message's number.")
    ] = None,
    last: Annotated[
        int | None,
        typer.Option("--last", "-n", min=0, max=LARGEST_COUNT, help="Print only this many messages, from the end."),
    ] = None,
    everything: Everything = False,
    full: Annotated[bool, typer.Option("--full", help="With tools' input and output, thinking and notices.")] = False,
    branch: Annotated[int | None, typer.Option(help="By default the latest main branch.")] = None,
    as_json: AsJson = False,
    user: UserName = None,
) -> None:
    if item is not None and (last is not None or everything):
        raise Refused("--item prints one item. It does not go with --last or --all.")
    most = how_many(last, everything or as_json)
    terminal.use_local_time()

    found = find_session(open_as(user), session, "view")
    [row] = listings.described([found])
    outline = outlines.outline(found, branch)
    entries = conversations.latest(outline, most) if item is None else iter(conversations.named(outline, item))
    if as_json:
        terminal.echo_json(as_fields(row) | {"branch": outline.snapshot.branch, "entries": list(entries)})
        return
    if item is None:
        terminal.line(found.title or f"Session {found.pk}", bold=True)
        for name, value in _facts(row, outline):
            terminal.echo(f"{name:<10}{terminal.one_line(value)}")
        if last is None and most is not None and (count := len(outline.transcript.messages)) > most:
            terminal.echo(f"\nThe last {most} of {count:,} messages. --all prints them all.")
    _print(entries, full or item is not None)


def _facts(row: ListedSession, outline: Outline) -> Iterator[tuple[str, str]]:
    session = row.session
    tokens = formats.tokens
    yield "Session", _joined(str(session.pk), session.key, state_of(row))
    if session.project:
        yield "Project", session.project
    yield "Agent", _joined(tags.agent_name(session.agent), session.model)
    yield "Active", f"{terminal.moment(session.created_at)} to {terminal.moment(session.active_at)}"
    limit = f" of {tokens(session.limit)}" if session.limit and session.live else ""
    yield "Prompt", _joined(f"{tokens(session.prompt)}{limit} tokens", f"history {tokens(session.unfolded)}")
    if session.subscription:
        fewer = session.saved_tokens
        yield "Sent", _joined(f"{tokens(session.sent)} tokens", f"est. saved {tokens(fewer)}" if fewer else "")
    cost = formats.money(session.cost or None) + " at API prices" * bool(session.subscription)
    saved = f"est. saved {formats.money(session.saved)}" if session.saved else ""
    yield "Cost", _joined(cost, saved, f"model calls {session.calls:,}")
    if (applied := len(outline.ledger.revisions)) or row.waiting:
        yield "Revisions", _joined(f"{applied} applied", f"number {row.waiting} proposed" if row.waiting else "")
    if session.paused:
        yield "Paused", f"`foldctl review resume {session.pk}` lets it fold again"
    if row.branches:
        yield "Branch", _joined(f"number {outline.snapshot.branch}", f"{row.branches + 1} in all")
    yield "Page", page_address(session)


def _print(entries: Iterable[SpokenPart], full: bool) -> None:
    speaker = ""
    for entry in entries:
        is_speech = entry.kind == "text" and entry.speaker in HEADED
        is_routine = not entry.id or (entry.speaker == "notice" and not entry.topic)
        if (entry.kind == "text" and not entry.text.strip()) or (is_routine and not is_speech and not full):
            continue
        if is_speech or (entry.speaker in HEADED and entry.speaker != speaker):
            speaker = entry.speaker
            about = (entry.id, entry.topic, state_note(entry.state)) if is_speech else ()
            terminal.echo()
            terminal.line(_joined(HEADED[speaker], terminal.moment(entry.at), *about), bold=True)
        if is_speech:
            _quote(entry.text, "")
        elif full:
            terminal.line(INDENT + _caption(entry), dim=True)
            _quote(entry.text, INDENT)
        else:
            terminal.line(f"{INDENT}{_caption(entry)}: {entry.brief}", dim=True)


def _quote(text: str, indent: str) -> None:
    lines = terminal.printable(text).rstrip().split("\n")
    terminal.echo("\n".join(indent + QUOTE + line for line in lines))


def _caption(entry: SpokenPart) -> str:
    name = {"text": entry.speaker, "call": entry.tool}.get(entry.kind, entry.kind)
    notes = [
        entry.topic,
        "failed" if entry.error else "",
        f"{formats.tokens(entry.tokens)} tokens" if entry.kind not in ("text", "call") else "",
        state_note(entry.state),
    ]
    noted = ", ".join(filter(None, notes))
    return f"{entry.id} {name}".strip() + (f" ({noted})" if noted else "")


def _joined(*facts: str) -> str:
    return " · ".join(filter(None, facts))
