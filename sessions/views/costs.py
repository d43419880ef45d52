"""Where does it go?"""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from itertools import chain, zip_longest
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils.formats import date_format
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from sessions.engine.insights.sheets import Totals
from sessions.errors import Refused
from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.reports.activity import listings
from sessions.services.reports.costs import advice, bills, cost_tables
from sessions.services.reports.costs.bills import Part, Report, Share
from sessions.services.reports.costs.cost_scopes import Scope
from sessions.services.reports.costs.findings import Evidence, Finding
from sessions.views import charts, formats
from sessions.views.forms.costs import FILTERS, ScopeForm
from sessions.views.overview import PERIODS
from sessions.views.shortcuts import SignedIn, download
from sessions.views.tags import folder, title_of

SHOWN = 7
MOST_COLUMNS = 100
CODE = re.compile(r"`([^`]*)`")
TONES = {
    "results": "s1", "rereads": "s1 pale", "output": "s5", "replies": "s5 pale", "thinking": "s4", "system": "s3",
    "definitions": "s3 pale", "mcp": "bad", "user": "kept firm", "notices": "kept", "rebuilds": "warn",
    "foldctl": "fold", "unrecorded": "muted hollow",
}  # fmt: skip
ICONS = {
    "unused_server": ("plug", "bad"), "long_output": ("terminal", "s1"), "rereads": ("file", "s1"),
    "pauses": ("clock", "warn"), "breaks": ("moon", "warn"), "client_change": ("retry", "warn"),
    "unexplained": ("search", "warn"),
}  # fmt: skip
MEANINGS = {
    "system": gettext_lazy("Sent at the start of every request."),
    "definitions": gettext_lazy("Sent with every request, whether or not the tool is called."),
    "mcp": gettext_lazy("Sent with every request, whether or not the server is called."),
    "results": gettext_lazy("Each result is charged for every request that carried it."),
    "rereads": gettext_lazy("Reads that returned only text which the prompt still held."),
    "notices": gettext_lazy("Reminders, attached context and summaries that the agent put into the prompt."),
    "replies": gettext_lazy("What the model wrote, sent back to it with each later request."),
    "output": gettext_lazy("Replies and tool calls as the model wrote them, at the price of output."),
    "rebuilds": gettext_lazy("What cache misses added, over reading the same tokens from the cache."),
    "unrecorded": gettext_lazy(
        "Billed, but not in the archive. Most logs leave out the system prompt and the tool definitions, MCP servers"
        " among them. Sessions that run through foldctl show them."
    ),
}


class CostRow(NamedTuple):
    label: str
    value: float
    shown: str
    share: float | None
    tone: str = "accent"
    url: str = ""
    hint: str = ""
    rows: Sequence["CostRow"] = ()


class FindingCard(NamedTuple):
    finding: Finding
    icon: str
    tone: str
    title: str
    advice: list[str]
    evidence: list[tuple[Evidence, str]]


class Span(NamedTuple):
    """What one column of the chart stands for."""

    title: charts.Text
    days: int
    first: Callable[[date], date]
    format: charts.Text


SPANS = [
    Span(gettext_lazy("By day"), 1, lambda day: day, gettext_lazy("M j")),
    Span(gettext_lazy("By week"), 7, lambda day: day - timedelta(days=day.weekday()), gettext_lazy("M j, Y")),
    Span(gettext_lazy("By month"), 31, lambda day: day.replace(day=1), gettext_lazy("M Y")),
    Span(gettext_lazy("By year"), 366, lambda day: day.replace(month=1, day=1), "Y"),
]


def page(request: SignedIn) -> HttpResponse:
    form = ScopeForm(request.GET)
    context: dict[str, Any] = {"form": form, "periods": PERIODS}
    if form.is_valid():
        report = bills.report(request.user, form.scope, form.cleaned_data["unit"] or None)
        context |= {"report": report, "filters": _filters(request, form.scope)}
        context |= CostPage(request, report).context() if report.sessions else {}
    return render(request, "costs.html", context, status=form.status)


def table(request: SignedIn) -> StreamingHttpResponse:
    form = ScopeForm(request.GET)
    if not form.is_valid():
        raise Refused("The address has a period or a filter that is not valid.")
    rows = map(str.encode, cost_tables.chunks(request.user, form.scope))
    # Without the mark, Excel does not read it as UTF-8.
    return download(chain([codecs.BOM_UTF8], rows), "foldctl-costs.csv", "text/csv; charset=utf-8")


def _filters(request: SignedIn, scope: Scope) -> list[tuple[str, object, str, str]]:
    """Each one's name, value and label, and the address without it."""
    filters = []
    for name in FILTERS:
        if (value := getattr(scope, name)) is not None:
            if name == "session":
                label = title_of(permissions.session_for(request.user, value))
            else:
                label = _named(name, value, listings.project_names(request.user))
            filters.append((name, value, label, _with(request, **{name: None})))
    return filters


def _with(request: SignedIn, **changes: object) -> str:
    query = {name: value for name, value in (request.GET.dict() | changes).items() if value is not None}
    return f"{request.path}?{urlencode(query)}"


class CostPage:
    """A report as the page draws it: in its unit."""

    def __init__(self, request: SignedIn, report: Report) -> None:
        self.request = request
        self.report = report
        self.projects = listings.project_names(request.user)
        self.in_money = report.unit == "dollars"
        self.shown = formats.money if self.in_money else formats.tokens
        self.whole = self.amount(report.total) or 1

    def amount(self, priced: Part | Share | Totals) -> float:
        return bills.amount(priced, self.report.unit)

    def context(self) -> dict[str, Any]:
        report = self.report
        causes = [self._cause(part) for part in report.by_cause]
        bars = [
            charts.Bar(row.label, row.value / self.whole, row.tone, f"{row.shown} · {formats.percent(row.share)}")
            for row in causes
            if row.value
        ]
        return {
            "in_money": self.in_money,
            "causes": causes,
            "strip": charts.strip(bars),
            "cards": list(map(_card, report.findings)),
            "days": self._days(),
            "found": sum(finding.dollars for finding in report.findings),
            "shares": [
                ("project", _("By project"), self._shares("project", report.by_project)),
                ("agent", _("By agent"), self._shares("agent", report.by_agent)),
                ("model", _("By model"), self._shares("model", report.by_model)),
            ],
            "dearest": self._sessions() if report.sessions > 1 else [],
        }

    def _row(self, label: str, priced: Part | Share, **more: Any) -> CostRow:
        amount = self.amount(priced)
        if amount:
            shown = self.shown(amount)
        elif self.in_money:  # a model without a price is not free
            shown = _("%(count)s tokens") % {"count": formats.tokens(priced.tokens)}
        else:  # a rebuild adds no tokens, and only makes them dearer
            shown = formats.money(priced.dollars or None)
        return CostRow(label, amount, shown, amount / self.whole if amount else None, **more)

    def _with_rest(
        self, rows: list[CostRow], rest: Sequence[Part | Share], tone: str = "accent", hidden: Sequence[CostRow] = ()
    ) -> list[CostRow]:
        label = _("%(count)s more") % {"count": formats.exact(len(rest))}
        together = Share("", sum(each.dollars for each in rest), sum(each.tokens for each in rest))
        return [*rows, self._row(label, together, tone=f"{tone} pale", rows=hidden)] if rest else rows

    def _cause(self, cause: Part) -> CostRow:
        row = self._part(cause, TONES[cause.name])
        return row._replace(hint=str(MEANINGS.get(cause.name, "")))

    def _part(self, part: Part, tone: str) -> CostRow:
        rows = self._with_rest([self._part(each, tone) for each in part.parts[:SHOWN]], part.parts[SHOWN:], tone)
        return self._row(folder(part.label), part, tone=tone, hint=part.label, rows=rows)

    def _shares(self, field: str, shares: list[Share]) -> list[CostRow]:
        rows = [
            self._row(
                _named(field, each.name, self.projects),
                each,
                url=_with(self.request, **{field: each.name}),
                hint=each.name,
            )
            for each in shares
        ]
        return self._with_rest(rows[:SHOWN], shares[SHOWN:], hidden=rows[SHOWN:])

    def _sessions(self) -> list[CostRow]:
        return [
            self._row(
                title_of(Session(pk=each.session, title=each.name)),
                each,
                url=_with(self.request, session=each.session),
            )
            for each in self.report.dearest_sessions
        ]

    def _days(self) -> dict[str, Any] | None:
        amounts = {date.fromisoformat(each.name): self.amount(each) for each in self.report.by_day}
        first = min(amounts)
        last = max(amounts)
        if first == last:
            return None
        span = next((each for each in SPANS if (last - first).days < each.days * MOST_COLUMNS), SPANS[-1])
        sums = defaultdict[date, float](float)
        for day, amount in amounts.items():
            sums[span.first(day)] += amount
        bars = []
        start = span.first(first)
        while start <= last:
            following = span.first(start + timedelta(days=span.days))
            url = _with(self.request, days=None, since=start, until=following - timedelta(days=1))
            bars.append(charts.Bar(date_format(start, str(span.format)), sums[start], url=url))
            start = following
        return charts.columns(span.title, bars, self.shown)


def _named(field: str, value: str, projects: dict[str, str]) -> str:
    match field:
        case "project":
            return folder(value, projects) or _("No project")
        case "agent":
            return advice.agent_title(value)
        case "model":
            return value or _("Unknown model")
    return _("Live") if value == "live" else _("Imported")


def _card(finding: Finding) -> FindingCard:
    icon, tone = ICONS[finding.kind]
    evidence = [(step, _marked(step.note)) for step in finding.evidence]
    return FindingCard(
        finding, icon, tone, _marked(finding.title), list(map(_marked, finding.advice.splitlines())), evidence
    )


def _marked(sentence: str) -> str:
    """With what stands between backticks set as code."""
    pieces = CODE.split(sentence)
    code = [format_html("<code>{}</code>", each) for each in pieces[1::2]]
    return format_html_join("", "{}{}", zip_longest(pieces[::2], code, fillvalue=""))
