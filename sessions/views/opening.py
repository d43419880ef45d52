"""What a session's pages share."""

from typing import Any, NamedTuple

from django.http import HttpResponse
from django.shortcuts import render

from sessions.models import Session
from sessions.services.browsing import outlines
from sessions.services.browsing.outlines import Cell, Outline
from sessions.services.users import access
from sessions.views import charts, figures
from sessions.views.pages import SignedIn, address, number
from sessions.views.words import word


class Opened(NamedTuple):
    request: SignedIn
    session: Session
    branch: int | None  # as the address names it; None stands for the main conversation's latest

    @property
    def outline(self) -> Outline:
        return outlines.outline(self.session, self.branch)

    def address(self, name: str, *arguments: object, **query: Any) -> str:
        return address(name, self.session.pk, *arguments, branch=self.branch, **query)

    def render(self, template: str, **context: object) -> HttpResponse:
        query = "" if self.branch is None else f"branch={self.branch}"
        shared = {"session": self.session, "branch": self.branch, "branch_query": query}
        may_approve = access.may(self.request.user, self.session, "approve")
        return render(self.request, template, shared | {"may_approve": may_approve} | context)

    def strip(self, cells: list[Cell], total: int = 0) -> dict[str, object]:
        """For parts/fates.html. With a `total`, it is drawn to the scale of another."""
        bars, sums, start = [], dict[str, int](), address("archive", self.session.pk)
        for cell in cells:
            fate, url = word(cell.fate, "fate"), "" if cell.seq is None else f"{start}{cell.seq}/"
            bars.append(charts.Bar(fate.label, cell.tokens, fate.tone, figures.tokens(cell.tokens), url))
            sums[cell.fate] = sums.get(cell.fate, 0) + cell.tokens
        return {"bars": charts.strip(bars, total), "sums": [(word(fate, "fate"), n) for fate, n in sums.items()]}


def opened(request: SignedIn, session_id: int, level: access.Level = "view") -> Opened:
    branch = number(request.POST.get("branch") or request.GET.get("branch"))
    return Opened(request, access.session_for(request.user, session_id, level), branch)
