"""Where was that said?"""

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import render

from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.reports import search_results
from sessions.views import labels
from sessions.views.forms.queries import SearchQuery
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, wants_fragment

ROLES = ("user", "assistant", "tool", "system")
UNASKED_HITS = 20  # with this many on the page, the search waits to be asked for more


def everywhere(request: SignedIn) -> HttpResponse:
    template = "parts/hits.html" if wants_fragment(request) else "search.html"
    return render(request, template, _results(request, permissions.sessions_for(request.user)))


def within(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    template = "parts/hits.html" if wants_fragment(request) else "session/search.html"
    return here.render(template, 200, **_results(request, permissions.sessions_for(request.user).filter(pk=session_id)))


def _results(request: SignedIn, sessions: QuerySet[Session]) -> dict[str, object]:
    sent = SearchQuery.read(request)
    query = search_results.Query(sent["q"], sent["role"], sent["tool"], sent["state"])
    context: dict[str, object] = {"query": query, "roles": ROLES, "states": labels.ITEM_STATES}
    if not query.text:
        return context
    cursor = search_results.Cursor(sent["session"], sent["seq"]) if sent["session"] else None
    found = search_results.find(sessions, query, cursor)
    batch = sent["batch"] + len(found.found)
    goes_on = batch < UNASKED_HITS
    total = sent["found"] + len(found.found)
    return context | {"slice": found, "total": total, "goes_on": goes_on, "batch": batch if goes_on else None}
