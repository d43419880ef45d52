"""Where the money goes: a period's bill by cause, project, agent, model, day and session."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from typing import Literal, TypeVar

from django.contrib.auth.models import User
from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _

from sessions.engine.insights.causes import SUMMARIES
from sessions.engine.insights.sheets import Totals
from sessions.engine.insights.statements import Statement, abridged, summed
from sessions.services.policy import catalog
from sessions.services.reports.costs import cost_scopes, findings, harms, savings
from sessions.services.reports.costs.cost_scopes import Period, Scope
from sessions.services.reports.costs.findings import Finding
from sessions.services.reports.costs.harms import Harm
from sessions.services.reports.costs.savings import Saving

Unit = Literal["dollars", "tokens"]

MOST_SESSIONS = 10
OTHER_COMMANDS = _("Other commands")
LABELS: dict[tuple[str, ...], Promise] = {
    ("system",): _("System prompt"),
    ("definitions",): _("Tool definitions"),
    ("mcp",): _("MCP servers' definitions"),
    ("results",): _("Tool output"),
    ("rereads",): _("Files read again"),
    ("user",): _("User messages"),
    ("notices",): _("The agent's notices"),
    ("replies",): _("Earlier replies and calls"),
    ("thinking",): _("Thinking"),
    ("output",): _("Model output"),
    ("rebuilds",): _("Cache rebuilds"),
    ("foldctl",): _("Added by foldctl"),
    ("unrecorded",): _("Not recorded"),
    # The parts whose names are ours. The others are tools, servers and files.
    ("system", "prompt"): _("The agent's own"),
    ("system", "instructions"): _("Rule files and skills"),
    ("user", "text"): _("Text"),
    ("user", "attachments"): _("Images and files"),
    ("results", ""): _("Of unknown tools"),
    ("rereads", ""): _("Other files"),
    ("replies", ""): _("Text"),
    ("output", ""): _("Text"),
    ("thinking", "written"): _("Writing it"),
    ("thinking", "carried"): _("Sending it again"),
    ("rebuilds", "pause"): _("Pauses of under an hour"),
    ("rebuilds", "break"): _("Longer breaks"),
    ("rebuilds", "revision"): _("Folds and releases"),
    ("rebuilds", "client"): _("The client changed its prompt or model"),
    ("rebuilds", "provider"): _("The provider did not use its cache"),
    ("rebuilds", "unknown"): _("Reason not recorded"),
    ("foldctl", "tools"): _("The context tools' definitions"),
    ("foldctl", "rounds"): _("Calls to the context tools"),
    ("foldctl", "folds"): _("Indexes and summaries"),
    ("foldctl", "notes"): _("Notices and placeholders"),
    ("foldctl", "summaries"): _("Calls to the summary model"),
}


@dataclass
class Part:
    """A cause, one of its tools, servers or files, or a command of such a tool."""

    name: str
    label: str
    dollars: float = 0
    tokens: int = 0  # summed over the requests that carried them
    parts: list["Part"] = field(default_factory=list)


@dataclass
class Share:
    """A project's, an agent's, a model's or a day's."""

    name: str
    dollars: float = 0
    tokens: int = 0
    calls: int = 0


@dataclass
class SessionShare(Share):
    session: int = 0


@dataclass
class Report:
    since: datetime | None
    until: datetime | None
    time_zone: str
    total: Totals
    sessions: int
    imported_sessions: int
    demo: bool  # the figures are the demo's, and invented
    subscription_dollars: float  # of the total, what a subscription paid in quota
    unit: Unit  # in which to read it, and by which its lists are ranked
    would_save: Saving | None  # on the sessions that were only imported
    hurting: Harm | None
    findings: list[Finding]
    by_cause: list[Part]
    by_project: list[Share]
    by_agent: list[Share]
    by_model: list[Share]
    by_day: list[Share]
    dearest_sessions: list[SessionShare]


Priced = TypeVar("Priced", bound=Part | Share)


def report(user: User, scope: Scope, unit: Unit | None = None) -> Report:
    statements = cost_scopes.statements(user, scope)
    period = scope.period
    total = Totals()
    for _spender, each in statements:
        total.add(each.totals)
    own = [SessionShare(spender.title, *each.totals.spent, spender.pk) for spender, each in statements]
    names = catalog.usual_names({model for _spender, each in statements for model in each.models})
    models = ((names[name], totals.spent) for _spender, each in statements for name, totals in each.models.items())
    quarters = (quarter for _spender, each in statements for quarter in each.quarters)
    subscribed = [each for spender, each in statements if spender.subscription]
    unit = _unit(total, bool(subscribed), unit)
    live = [spender.pk for spender, each in statements if "live" in each.sources]
    return Report(
        since=_moment(period.start, period),
        until=_moment(period.end, period),
        time_zone=str(period.zone),
        total=total,
        sessions=len(statements),
        imported_sessions=sum(not spender.live for spender, _each in statements),
        demo=any(spender.format == "demo" for spender, _each in statements),
        subscription_dollars=sum(map(_in_quota, subscribed)),
        unit=unit,
        would_save=savings.within(cost_scopes.sessions_in(user, scope), scope) if statements else None,
        hurting=harms.within(live, period) if live else None,
        findings=findings.find(user, statements, scope),
        by_cause=_by_cause((each for _spender, each in statements), unit),
        by_project=_ranked(_shares((spender.project, each.totals.spent) for spender, each in statements), unit),
        by_agent=_ranked(_shares((spender.agent, each.totals.spent) for spender, each in statements), unit),
        by_model=_ranked(_shares(models), unit),
        by_day=_shares((period.day(quarter[0]).isoformat(), quarter[1:]) for quarter in quarters),
        dearest_sessions=_ranked(own, unit)[:MOST_SESSIONS],
    )


def amount(priced: Part | Share | Totals, unit: Unit) -> float:
    return priced.dollars if unit == "dollars" else priced.tokens


def _unit(total: Totals, subscribed: bool, asked: Unit | None) -> Unit:
    """A subscriber pays in quota, and dollars say little where most calls have no price."""
    if not total.dollars:
        return "tokens"
    return asked or ("tokens" if subscribed or total.unpriced > total.calls / 2 else "dollars")


def _in_quota(statement: Statement) -> float:
    """The summary model is called with a key of its own."""
    return statement.totals.dollars - sum(dollars for account, dollars, _ in statement.parts if account == SUMMARIES)


def _moment(at: float, period: Period) -> datetime | None:
    return datetime.fromtimestamp(at, period.zone) if math.isfinite(at) else None


def _ranked(priced: Iterable[Priced], unit: Unit) -> list[Priced]:
    return sorted(priced, key=lambda each: (-round(amount(each, unit), 9), -each.tokens, each.name))


def _shares(named: Iterable[tuple[str, tuple[float, int, int]]]) -> list[Share]:
    """Returns the sums of dollars, tokens and calls for each name, in the order of the names."""
    shares: dict[str, Share] = {}
    for name, (dollars, tokens, calls) in named:
        share = shares.get(name) or shares.setdefault(name, Share(name))
        share.dollars += dollars
        share.tokens += tokens
        share.calls += calls
    return [shares[name] for name in sorted(shares)]


def _by_cause(statements: Iterable[Statement], unit: Unit) -> list[Part]:
    amounts = abridged(summed(chain.from_iterable(each.parts for each in statements)))
    shells = {name for (_cause, name, command), _dollars, _tokens in amounts if command}
    parts: dict[tuple[str, ...], Part] = {(): Part("", "")}
    for account, dollars, tokens in amounts:
        cause, name, _command = account
        depth = 1 + bool(name or (cause, name) in LABELS) + (cause == "results" and name in shells)
        for path in (account[:length] for length in range(1, depth + 1)):
            if path not in parts:
                parts[path] = Part(path[-1], str(LABELS.get(path, path[-1] or OTHER_COMMANDS)))
                parts[path[:-1]].parts.append(parts[path])
            parts[path].dollars += dollars
            parts[path].tokens += tokens
    for part in parts.values():
        part.parts = _ranked(part.parts, unit)
    return parts[()].parts
