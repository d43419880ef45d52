from typing import Annotated, Any, Literal

import typer
from django.urls import reverse
from django.utils import timezone

from foldctl import home, terminal
from foldctl.cli import AsJson, Everything, Limit, ProjectFolder, UserName, find_project, how_many, open_as
from sessions.engine.history.messages import clean
from sessions.models import Session
from sessions.services.reports.activity import listings
from sessions.services.reports.activity.listings import ListedSession, Sort
from sessions.views import formats, tags

app = typer.Typer()
HEADINGS = ("ID", "Active", "State", "Agent", "Project", "Prompt", "Cost", "Saved", "Title")
NUMBERS = ("ID", "Active", "Prompt", "Cost", "Saved")


@app.command("sessions")
def list_sessions(
    words: Annotated[
        list[str] | None,
        typer.Argument(help="Only those with these words in the title, project or id.", show_default=False),
    ] = None,
    project: ProjectFolder = None,
    agent: Annotated[str, typer.Option(help="Only this agent's sessions.", show_default=False)] = "",
    model: Annotated[str, typer.Option(help="Only those on this model.", show_default=False)] = "",
    source: Annotated[
        Literal["live", "imported"] | None, typer.Option(help="Only sessions from the gateway, or only imported ones.")
    ] = None,
    sort: Annotated[Sort, typer.Option(help="The column to sort by: latest or largest first.")] = "active",
    reverse: Annotated[bool, typer.Option("--reverse", help="Reverse the order.")] = False,
    limit: Limit = None,
    everything: Everything = False,
    as_json: AsJson = False,
    user: UserName = None,
) -> None:
    owner = open_as(user)
    folder = "" if project is None else find_project(owner, project)
    wanted = listings.Filter(clean(" ".join(words or [])), folder, clean(agent), clean(model), source or "")
    found = listings.sessions(owner, wanted, sort, reverse)
    rows = listings.described(list(found[: how_many(limit, everything or as_json)]))
    if as_json:
        for row in rows:
            terminal.echo_json(as_fields(row))
    elif rows:
        terminal.table(HEADINGS, map(_cells, rows), right=NUMBERS, optional=("Prompt", "Agent", "Saved", "State"))
        if limit is None and (more := found.count() - len(rows)) > 0:
            terminal.echo(f"{more:,} more. --all lists them.", err=True)
    elif wanted != listings.Filter():
        terminal.echo("No session matches.", err=True)
    else:
        terminal.echo("There are no sessions yet. Try `foldctl import` or `foldctl run claude`.", err=True)


def as_fields(row: ListedSession) -> dict[str, Any]:
    """The API's fields, and what the page adds to them."""
    from sessions.api.sessions import SessionOut

    session = row.session
    fields: dict[str, Any] = SessionOut.from_orm(session).model_dump(mode="json")
    return fields | {
        "saved": session.saved,
        "paused": session.paused,
        "subscription": session.subscription,
        "to_review": row.waiting,
        "url": page_address(session),
    }


def page_address(session: Session) -> str:
    return home.address() + reverse("session", args=[session.pk])


def state_of(row: ListedSession) -> str:
    if row.waiting and row.session.live:
        return "to review"
    if row.session.paused:
        return "paused"
    if row.session.format == "demo":
        return "demo"
    return "live" if row.session.live else "imported"


def _cells(row: ListedSession) -> tuple[object, ...]:
    session = row.session
    idle = (timezone.now() - session.active_at).total_seconds()
    return (
        session.pk,
        f"{formats.duration(idle)} ago" if idle >= 10 else "now",
        state_of(row),
        session.agent,
        tags.folder(session.project),
        formats.tokens(session.prompt),
        *_cost_and_saving(session),
        tags.title_of(session),
    )


def _cost_and_saving(session: Session) -> tuple[str, str]:
    """Returns the Cost and Saved cells: in tokens for a subscriber, and otherwise in dollars."""
    if session.subscription:
        saved = session.saved_tokens
        return f"{formats.tokens(session.sent)} tok", f"{formats.tokens(saved)} tok" if saved else formats.NONE
    return formats.money(session.cost or None), formats.money(session.saved or None)
