"""Where was that said?"""

from typing import Any
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import render
from django_htmx.http import replace_url

from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.reports.transcripts import search_results
from sessions.views import labels
from sessions.views.forms.queries import LINE_BREAK, SearchQuery
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, wants_fragment

ROLES = ("user", "assistant", "tool", "system")
UNASKED_HITS = 20  # with this many on the page, the search waits to be asked for more


def everywhere(request: SignedIn) -> HttpResponse:
    template = "parts/hits.html" if wants_fragment(request) else "search.html"
    results = _results(request, permissions.sessions_for(request.user))
    return _remembered(request, render(request, template, results), results)


def within(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    template = "parts/hits.html" if wants_fragment(request) else "session/search.html"
    results = _results(request, permissions.sessions_for(request.user).filter(pk=session_id))
    return _remembered(request, here.render(template, 200, **results), results)


def _results(request: SignedIn, sessions: QuerySet[Session]) -> dict[str, Any]:
    sent = SearchQuery.read(request)
    query = search_results.Query(sent["q"], sent["role"], sent["tool"], sent["state"])
    typed = query.text.replace("\n", LINE_BREAK)
    context = {"query": query, "typed": typed, "roles": ROLES, "states": labels.ITEM_STATES}
    if not query.text:
        return context
    if sent["session"]:
        found = search_results.find(sessions, query, search_results.Cursor(sent["session"], sent["seq"]))
    else:
        found = search_results.find_again(sessions, query, sent["shown"])
    batch = sent["batch"] + len(found.found)
    goes_on = batch < UNASKED_HITS
    total = sent["found"] + len(found.found)
    return context | {"slice": found, "total": total, "goes_on": goes_on, "batch": batch if goes_on else None}


def _remembered(request: SignedIn, response: HttpResponse, results: dict[str, Any]) -> HttpResponse:
    """As hits are added to a page, its address counts them, so that Back and reload bring them all again."""
    if wants_fragment(request) and results.get("total"):
        kept = {name: request.GET[name] for name in ("q", "role", "tool", "state") if request.GET.get(name)}
        replace_url(response, f"{request.path}?{urlencode(kept | {'shown': results['total']})}")
    return response
