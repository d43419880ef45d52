"""What a session's pages share."""

from typing import Any, NamedTuple

from django.http import HttpResponse
from django.shortcuts import render
from django.utils.functional import SimpleLazyObject

from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.reports.proposals import layouts
from sessions.services.reports.transcripts import outlines
from sessions.services.reports.transcripts.outlines import Cell, Outline
from sessions.views import charts, formats
from sessions.views.forms import queries
from sessions.views.labels import label_for
from sessions.views.shortcuts import SignedIn, address


class SessionPage(NamedTuple):
    request: SignedIn
    session: Session
    branch: int | None  # as the address names it; None stands for the main conversation's latest

    @property
    def outline(self) -> Outline:
        return outlines.outline(self.session, self.branch)

    def address(self, name: str, *arguments: object, **query: Any) -> str:
        return address(name, self.session.pk, *arguments, branch=self.branch, **query)

    def render(self, template: str, status: int = 200, **context: object) -> HttpResponse:
        query = "" if self.branch is None else f"branch={self.branch}"
        shared = {
            "session": self.session,
            "branch": self.branch,
            "branch_query": query,
            "may_approve": permissions.may(self.request.user, self.session, "approve"),
            "thinking_after": SimpleLazyObject(lambda: layouts.thinking_after(self.session, self.branch)),
        }
        return render(self.request, template, shared | context, status=status)

    def strip(self, cells: list[Cell], total: int = 0) -> dict[str, object]:
        """For parts/legend_strip.html. With a `total`, it is drawn to the scale of another."""
        bars = []
        sums: dict[str, int] = {}
        start = address("archive", self.session.pk)
        for cell in cells:
            fate = label_for(cell.fate, "item-state")
            url = "" if cell.seq is None else f"{start}{cell.seq}/"
            bars.append(charts.Bar(fate.text, cell.tokens, fate.tone, formats.tokens(cell.tokens), url))
            sums[cell.fate] = sums.get(cell.fate, 0) + cell.tokens
        return {
            "bars": charts.strip(bars, total),
            "sums": [(label_for(fate, "item-state"), n) for fate, n in sums.items()],
        }


def session_page(request: SignedIn, session_id: int, level: permissions.Level = "view") -> SessionPage:
    session = permissions.session_for(request.user, session_id, level)
    return SessionPage(request, session, queries.number(request, "branch"))
