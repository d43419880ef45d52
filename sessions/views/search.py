"""Where was that said?"""

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path
from django.utils.translation import gettext_lazy as _

from sessions.models import Session
from sessions.services.browsing import finding
from sessions.services.users import access
from sessions.views import words
from sessions.views.navigation import Link
from sessions.views.opening import opened
from sessions.views.pages import SignedIn, asked, number

ROLES = ("user", "assistant", "tool", "system")
UNASKED_HITS = 20  # with this many on the page, the search waits to be asked for more


def everywhere(request: SignedIn) -> HttpResponse:
    template = "parts/hits.html" if "HX-Request" in request.headers else "search.html"
    return render(request, template, _results(request, access.sessions_for(request.user)))


def within(request: SignedIn, session_id: int) -> HttpResponse:
    here = opened(request, session_id)
    template = "parts/hits.html" if "HX-Request" in request.headers else "session/search.html"
    return here.render(template, **_results(request, access.sessions_for(request.user).filter(pk=session_id)))


def _results(request: SignedIn, sessions: QuerySet[Session]) -> dict[str, object]:
    query = finding.Query(asked(request, "q"), asked(request, "role"), asked(request, "tool"), asked(request, "state"))
    context: dict[str, object] = {"query": query, "roles": ROLES, "states": words.ITEM_STATES}
    if not query.text:
        return context
    session, seq, before, batch = (number(request.GET.get(name)) for name in ("in", "seq", "found", "batch"))
    found = finding.search(sessions, query, finding.Cursor(session, seq or 0) if session else None)
    batch = (batch or 0) + len(found.found)
    goes_on = batch < UNASKED_HITS
    total = (before or 0) + len(found.found)
    return context | {"slice": found, "total": total, "goes_on": goes_on, "batch": batch if goes_on else None}


urlpatterns = [
    path("search/", everywhere, name="search"),
    path("sessions/<int:session_id>/search/", within, name="session-search"),
]
links = [Link("work", 40, "search", _("Search"), "search")]
