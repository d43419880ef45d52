from collections.abc import Iterator
from typing import Annotated

import typer
from django.contrib.auth.models import User

from foldctl import terminal
from foldctl.cli import AsJson, SessionName, UserName, find_session, open_as
from sessions.engine.conditions.economics import Figures
from sessions.errors import NotFound, Refused
from sessions.models import Revision
from sessions.services.accounts import permissions
from sessions.services.accounts.permissions import Level
from sessions.services.reports.proposals import layouts
from sessions.services.reports.proposals.layouts import Layout
from sessions.services.revisions import reviews
from sessions.views.labels import FATES, SUBJECTS

app = typer.Typer()
review = typer.Typer()
app.add_typer(review, name="review")

ID_HELP = "SESSION.NUMBER, such as 12.3, as `foldctl review` lists it."
RevisionId = Annotated[str, typer.Argument(metavar="ID", help=ID_HELP)]
Every = Annotated[bool, typer.Option("--all", help="The latest revisions in any state, not only those that wait.")]
LISTED = 50
RANKED = 5


@review.callback(invoke_without_command=True)
def default(context: typer.Context, every: Every = False, as_json: AsJson = False, user: UserName = None) -> None:
    if context.invoked_subcommand is None:
        list_revisions(every, as_json, user)
    elif every or as_json or user:
        raise Refused("Put the options after `{command}`.", command=context.invoked_subcommand)


@review.command("list")
def list_revisions(every: Every = False, as_json: AsJson = False, user: UserName = None) -> None:
    """List the proposals that wait for you, at today's figures."""
    person = open_as(user)
    found = layouts.listed(person, None, "")[:LISTED] if every else layouts.waiting(person)
    if as_json:
        for revision in found:
            _echo_revision(revision)
    elif found:
        rows = (_row(revision) for revision in found)
        terminal.table(("Id", "Kind", "State", "Before", "After", "Session"), rows, right=("Before", "After"))
    else:
        terminal.echo("There are no revisions yet." if every else "Nothing waits for your approval.")


@review.command()
def preview(
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help=f"{ID_HELP} By default the oldest that waits.")
    ] = None,
    text: Annotated[bool, typer.Option("--text", help="Print only what the model would read instead.")] = False,
    as_json: AsJson = False,
    user: UserName = None,
) -> None:
    """Show what a revision removes, and what that costs."""
    person = open_as(user)
    from sessions.api.revisions import PreviewOut, previewed

    revision = layouts.waiting(person).first() if name is None else _revision(person, name, "view")
    if revision is None:
        raise NotFound("Nothing waits for your approval. `foldctl review --all` lists earlier revisions.")
    if as_json:
        terminal.echo_json(PreviewOut.model_validate(previewed(revision)).model_dump(mode="json"))
    elif text:
        terminal.echo(layouts.replacement(revision))
    else:
        terminal.echo("\n".join(_described(revision)))


@review.command()
def approve(name: RevisionId, as_json: AsJson = False, user: UserName = None) -> None:
    """Approve a revision. It applies with the agent's next request."""
    person = open_as(user)
    revision = _revision(person, name, "approve")
    if cancelled := reviews.approve(revision, person):
        terminal.echo(f"{_id(cancelled)} had been approved, and now will not apply.", err=True)
    if revision.state == "applied":
        _report(person, name, as_json, "has already applied.")
    else:
        _report(person, name, as_json, "is approved, and applies with the next request.")


@review.command()
def reject(name: RevisionId, as_json: AsJson = False, user: UserName = None) -> None:
    """Skip a revision. The planner asks again once history has grown."""
    person = open_as(user)
    reviews.reject(_revision(person, name, "approve"), person)
    _report(person, name, as_json, "is rejected. Nothing was removed.")


@review.command()
def undo(name: RevisionId, as_json: AsJson = False, user: UserName = None) -> None:
    """Undo a session's newest revision, and pause the session."""
    person = open_as(user)
    reviews.undo(_revision(person, name, "approve"), person)
    _report(person, name, as_json, "is undone.")


@review.command()
def pause(session: SessionName, as_json: AsJson = False, user: UserName = None) -> None:
    """Stop a session from folding by itself short of its limit."""
    _set_paused(open_as(user), session, True, as_json)


@review.command()
def resume(session: SessionName, as_json: AsJson = False, user: UserName = None) -> None:
    """Let a paused session fold by itself again."""
    _set_paused(open_as(user), session, False, as_json)


def _revision(person: User, name: str, level: Level) -> Revision:
    session, _, number = name.rpartition(".")
    if not (session and number.isascii() and number.isdecimal() and len(number) < 10):
        raise Refused("{name!r} is not a revision's id. Give SESSION.NUMBER, as `foldctl review` lists it.", name=name)
    return permissions.revision_for(person, find_session(person, session, level).pk, int(number), level)


def _set_paused(person: User, name: str, paused: bool, as_json: bool) -> None:
    session = find_session(person, name, "approve")
    reviews.pause(session.pk, person, paused)
    if as_json:
        terminal.echo_json({"session": session.pk, "paused": paused})
    else:
        terminal.echo(f"Session {session.pk} is {'paused' if paused else 'resumed'}.")


def _report(person: User, name: str, as_json: bool, outcome: str) -> None:
    revision = _revision(person, name, "view")
    if as_json:
        _echo_revision(revision)
        return
    terminal.echo(f"{_id(revision)} {outcome}")
    if revision.session.paused:
        terminal.echo(f"The session is paused. To resume it: foldctl review resume {revision.session_id}")


def _id(revision: Revision) -> str:
    return f"{revision.session_id}.{revision.number}"


def _echo_revision(revision: Revision) -> None:
    from sessions.api.revisions import RevisionOut

    terminal.echo_json({"id": _id(revision)} | RevisionOut.model_validate(revision).model_dump(mode="json"))


def _state(revision: Revision) -> str:
    return "dry run" if revision.is_trial else revision.state


def _row(revision: Revision) -> tuple[str, ...]:
    figures = layouts.figures(revision)
    session = revision.session
    title = f"(paused) {session.title}" if session.paused else session.title
    return _id(revision), revision.kind, _state(revision), f"{figures.before:,}", f"{figures.after:,}", title


def _described(revision: Revision) -> Iterator[str]:
    yield f"{_id(revision)}: {revision.kind}, {_state(revision)}, in {terminal.one_line(revision.session.title)!r}"
    if revision.state == "discarded":
        return
    yield from _priced(layouts.figures(revision))
    yield from _removed(layouts.lay_out(revision))
    forecast = layouts.forecast(revision)
    if forecast and forecast.behind:
        yield "\nIt has fallen behind: one planned now would remove more. Its page offers a fresh one."
    if forecast and not forecast.undoable and revision.session.live:
        yield "\nIt cannot be undone once it applies, because the prompt without it is over the limit."
    if forecast and not revision.session.live:
        yield "\nThe session was imported, so this cannot be approved."


def _priced(figures: Figures) -> Iterator[str]:
    yield f"Prompt, estimated: {figures.before:,} -> {figures.after:,} tokens"
    ceiling = "at most " if figures.at_most else ""
    cost = f" (${figures.rebuild_cost:.3f})" if figures.priced else ""
    payback = "never pays back" if figures.payback is None else f"requests to pay back: {figures.payback}"
    yield f"Cache rebuild, once: {ceiling}{figures.rebuild_tokens:,} tokens{cost}; {payback}"
    yield f"Thinking lost for good: {figures.thinking_lost:,} tokens"


def _removed(layout: Layout) -> Iterator[str]:
    for part in layout.dialogue:
        counts = ", ".join(f"{count} {str(FATES[fate]).lower()}" for fate, count in part.counts.items())
        yield f"\n{SUBJECTS[part.subject]}: {counts}"
        lost = [remark for remark in part.remarks if not remark.whole]
        yield from (f"  {remark.id} {str(FATES[remark.fate]).lower()}: {remark.glimpse}" for remark in lost[:RANKED])
    volume = layout.volume
    for title, sizes in (("kind", volume.by_kind), ("tool", volume.by_tool), ("file", volume.by_file)):
        if sizes:
            yield f"\nTokens that leave, by {title}:"
            yield from (f"{size:>10,}  {terminal.one_line(name)}" for name, size in list(sizes.items())[:RANKED])
