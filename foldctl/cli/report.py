import gc
import shutil
import textwrap
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Annotated, Any, Literal

import typer
import tzlocal
from django.contrib.auth.models import User
from rich.console import Console

from foldctl import home, terminal
from foldctl.cli import AsJson, ProjectFolder, SessionOrAll, UserName, find_project, find_session, open_as
from sessions.agents.clients import TITLES
from sessions.engine.history.messages import clean
from sessions.errors import Refused
from sessions.services.reports.costs import bills, cost_scopes, cost_tables, savings
from sessions.services.reports.costs.advice import agent_title
from sessions.services.reports.costs.bills import Part, Report, Share, amount
from sessions.services.reports.costs.cost_scopes import Period, Scope
from sessions.services.reports.costs.findings import Finding
from sessions.services.reports.costs.harms import Harm
from sessions.services.reports.costs.savings import Saving
from sessions.views import formats

app = typer.Typer()
SHOWN = 7
SHOWN_PARTS = 3
SHOWN_DAYS = 14
WIDEST = 100
LONGEST_NAME = 48  # of a longer one, a path's end says the most
INDENT = "  "
VERDICTS = {
    "none": "No sign of it",
    "few": "Too few to tell",
    "usual": "No clear excess",
    "eased": "It has stopped",
    "excess": "More than expected",
}
KINDS = {
    "read": "Unchanged text read again",
    "command": "Commands repeated",
    "edit": "Edits that failed on their quote",
    "lookup": "Context tool calls",
}


def _day(meaning: str) -> Any:
    return typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=meaning)


@app.command()
def report(
    session: SessionOrAll = None,
    days: Annotated[int | None, typer.Option(min=1, help="Only this many recent days. By default, all time.")] = None,
    since: Annotated[datetime | None, _day("The first day.")] = None,
    until: Annotated[datetime | None, _day("The last day.")] = None,
    project: ProjectFolder = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's sessions.")] = None,
    model: Annotated[str | None, typer.Option(help="Only the calls to this model.")] = None,
    source: Annotated[
        Literal["live", "imported"] | None, typer.Option(help="Only calls through foldctl, or only those from logs.")
    ] = None,
    unit: Annotated[
        Literal["dollars", "tokens"] | None, typer.Option(help="What to rank by. For a subscriber, tokens.")
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="A row for each day, session, model and part.")] = False,
    user: UserName = None,
) -> None:
    if as_json and as_csv:
        raise Refused("Give --json or --csv, not both.")
    zone = _local_zone()

    owner = open_as(user)
    keys = {title.casefold(): key for key, title in TITLES.items()}
    scope = Scope(
        Period.of(zone, days, since.date() if since else None, until.date() if until else None),
        project=None if project is None else find_project(owner, project),
        agent=agent and keys.get(agent.casefold(), clean(agent)),
        model=model and clean(model),
        source=source,
        session=None if session is None else find_session(owner, session, "view").pk,
    )
    if as_csv:
        for chunk in cost_tables.chunks(owner, scope):
            typer.echo(terminal.printable(chunk).encode(), nl=False)
        return
    _replay_imported(owner, scope)
    found = bills.report(owner, scope, unit)
    if as_json:
        terminal.echo_json(found)
    elif found.sessions:
        print_report(found, zone)
    elif scope == Scope(Period(zone)):
        terminal.echo("There are no model calls yet. Try `foldctl import` or `foldctl run claude`.", err=True)
    else:
        terminal.echo("No model call matches.", err=True)


def _replay_imported(owner: User, scope: Scope) -> None:
    """There may be no server to work out what folding would have saved."""
    gc.freeze()  # a replay makes many small objects, and each collection would walk all of Django
    with Console(stderr=True).status("") as status:
        for left in savings.measure_now(cost_scopes.sessions_in(owner, scope)):
            status.update(f"Working out what folding would have saved: {_counted(left, 'session')} to go")


def _local_zone() -> tzinfo:
    terminal.use_local_time()
    try:
        return tzlocal.get_localzone()
    except (LookupError, ValueError, OSError):  # a TZ such as CET-1 has no name
        return datetime.now(UTC).astimezone().tzinfo or UTC


def print_report(found: Report, zone: tzinfo) -> None:
    _print_bill(found)
    if found.would_save and found.would_save.sessions:
        _print_saving(found.would_save, found)
    for finding in found.findings:
        _print_finding(finding, found, zone)
    if found.total.dollars and not found.findings:
        terminal.echo("\nNothing stands out.")
    if found.hurting:
        _print_harm(found.hurting, found)
    _print_table("Cause", [row for cause in found.by_cause for row in _cause_rows(cause)], found)
    tables = (
        ("Project", found.by_project, str),
        ("Agent", found.by_agent, agent_title),
        ("Model", found.by_model, str),
    )
    for heading, shares, named in tables:
        rows = [(named(each.name) or "(unknown)", each) for each in shares[:SHOWN]]
        _print_table(heading, rows, found, len(shares) - SHOWN)
    days = [(each.name, each) for each in found.by_day[::-1][:SHOWN_DAYS]]
    _print_table("Day", days, found, len(found.by_day) - SHOWN_DAYS)
    terminal.echo("\nThe split by cause is an estimate. `foldctl report --csv` has every row.")


def _print_bill(found: Report) -> None:
    total = found.total
    bill = _amount(found, total.dollars, total.tokens)
    if found.unit == "dollars":
        bill += " at list prices"
    elif total.dollars:
        bill += f", or {formats.money(total.dollars)} at API prices"
    calls = f"{_counted(total.calls, 'call')} in {_counted(found.sessions, 'session')}"
    terminal.line(f"{bill}: {calls}, {found.by_day[0].name} to {found.by_day[-1].name}", bold=True)
    if found.demo:
        _paragraph("These are the demo's sessions, and their figures are invented.")
    if found.subscription_dollars:
        _paragraph(f"Subscriptions paid for {formats.money(found.subscription_dollars)} of that, in quota.")
    if total.unpriced:
        _paragraph(f"No price is known for {_counted(total.unpriced, 'call')}, so only the tokens count.")
    if total.estimated:
        _paragraph(f"The tokens of {_counted(total.estimated, 'call')} are estimated, since no usage was reported.")


def _print_saving(saving: Saving, found: Report) -> None:
    share = saving.saved_tokens / (saving.recorded_tokens or 1)
    if saving.recorded_dollars and found.unit == "dollars":
        share = saving.saved / saving.recorded_dollars
    recorded = _amount(found, saving.recorded_dollars, saving.recorded_tokens)
    estimate = _amount(found, saving.dollars, saving.tokens)
    terminal.echo()
    verdict = f"would have saved {share:.0%}" if share >= 0 else f"would have added {-share:.1%}"
    terminal.line(f"foldctl {verdict} on {_counted(saving.sessions, 'imported session')}", bold=True)
    _paragraph(f"Recorded: {recorded}. With foldctl's default policy: about {estimate}.", INDENT)
    if saving.folds:
        folds = f"{_counted(saving.folds, 'fold')} would have taken {saving.folded_tokens:,} tokens out of the prompt"
        _paragraph(f"{folds}: old tool calls, their output and thinking.", INDENT)
    else:
        _paragraph("None was long enough for a fold to pay.", INDENT)
    if saving.folds and saving.dialogue_kept is not None:
        _paragraph(f"{saving.dialogue_kept:.0%} of what you and the agent said would have stayed.", INDENT)
    if saving.hour_cache_dollars >= 0.01:
        _paragraph(
            f"The one-hour cache that foldctl asks for saves {formats.money(saving.hour_cache_dollars)}.", INDENT
        )


def _print_finding(finding: Finding, found: Report, zone: tzinfo) -> None:
    terminal.echo()
    terminal.line(f"{_amount(found, finding.dollars, finding.billed_tokens)}  {finding.title}", bold=True)
    for line in (finding.facts, *finding.advice.splitlines()):
        _paragraph(line, INDENT)
    for step in finding.evidence:
        terminal.line(f"{INDENT}- {step.at.astimezone(zone):%Y-%m-%d %H:%M}, {step.tokens:,} tokens. {step.note}")
        terminal.echo(f"{INDENT}  {home.address()}{step.path}")


def _print_harm(harm: Harm, found: Report) -> None:
    among = f"{_counted(harm.revisions, 'revision')} in {_counted(harm.sessions, 'session')}"
    terminal.echo()
    terminal.line(f"Is folding hurting? {VERDICTS[harm.verdict]}, after {among}", bold=True)
    if excess := harm.excess.calls:
        lost = _amount(found, harm.excess.dollars, harm.excess.billed_tokens)
        _paragraph(
            f"Lost to re-reading: an estimated {lost}, in {_counted(excess, 'call')} more than expected.", INDENT
        )
    for count in harm.counts:
        expected = "" if count.expected is None else f" ({count.expected:,.1f} expected anyway)"
        if count.calls:
            terminal.line(f"{INDENT}{KINDS[count.kind]}: {count.calls:,}{expected}")
    for want in harm.worst:
        terminal.line(f"{INDENT}- Session {want.session} went back for {want.subject}")
        terminal.echo(f"{INDENT}  {home.address()}{want.path}")
    if harm.unmeasured:
        _paragraph(f"The server has yet to measure {_counted(harm.unmeasured, 'more session')}.", INDENT)


def _cause_rows(cause: Part) -> list[tuple[str, Part]]:
    return [(cause.label, cause), *((f"· {part.label}", part) for part in cause.parts[:SHOWN_PARTS])]


def _print_table(heading: str, rows: Sequence[tuple[str, Part | Share]], found: Report, more: int = 0) -> None:
    def cells(name: str, each: Part | Share) -> tuple[str, ...]:
        share = amount(each, found.unit) / (amount(found.total, found.unit) or 1)
        shown = name if len(name) <= LONGEST_NAME else f"{name[:2]}…{name[3 - LONGEST_NAME :]}"
        return (
            shown,
            formats.money(each.dollars) if each.dollars else "",
            f"{share:.0%}" if share else "",
            f"{each.tokens:,}" if each.tokens else "",
        )

    terminal.echo()
    numbers = ("Cost", "Share", "Tokens")
    terminal.table((heading, *numbers), [cells(*row) for row in rows], right=numbers)
    if more > 0:
        terminal.echo(f"and {more:,} more")


def _paragraph(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, WIDEST)
    terminal.echo(textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))


def _amount(found: Report, dollars: float, tokens: int) -> str:
    return formats.money(dollars) if dollars and found.unit == "dollars" else f"{tokens:,} tokens"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
