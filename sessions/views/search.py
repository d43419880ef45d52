"""Where was that said?"""

import math
from datetime import UTC, date, datetime, time
from typing import Any
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import replace_url

from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.archive.search import Hit
from sessions.services.reports.transcripts import search_results
from sessions.views import labels, markup
from sessions.views.forms.queries import LINE_BREAK, SearchQuery
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, wants_fragment

ROLES = ("user", "assistant", "tool", "system")
MOST_RESTORED = 500  # hits
MOST_SKIPPED = 999_999  # hits; all that a cursor can count


def everywhere(request: SignedIn) -> HttpResponse:
    template = "parts/hits.html" if wants_fragment(request) else "search.html"
    sessions = permissions.sessions_for(request.user)
    results = _results(request, sessions)
    results["projects"] = sessions.exclude(project="").order_by("project").values_list("project", flat=True).distinct()
    return _remembered(request, render(request, template, results), results)


def within(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    template = "parts/hits.html" if wants_fragment(request) else "session/search.html"
    results = _results(request, permissions.sessions_for(request.user).filter(pk=session_id), with_states=True)
    return _remembered(request, here.render(template, 200, **results), results)


def _results(request: SignedIn, sessions: QuerySet[Session], with_states: bool = False) -> dict[str, Any]:
    """The page's context. To tell a hit's state its whole session is opened, which is too slow for many sessions."""
    sent = SearchQuery.read(request)
    context = {"sent": sent, "typed": sent["q"].replace("\n", LINE_BREAK), "roles": ROLES, "states": labels.ITEM_STATES}
    if not sent["q"]:
        return context
    since = _at(sent["since"], time.min) or -math.inf
    until = _at(sent["until"], time.max) or math.inf
    query = search_results.Query(sent["q"], sent["role"], sent["tool"], sent["state"], sent["mode"], since, until)
    among = search_results.in_project(sessions, sent["project"] or search_results.EVERY_PROJECT)
    size = min(max(sent["shown"], search_results.PAGE), MOST_RESTORED)
    results = search_results.Results(among, query)
    hits, following = results.page(str(min(sent["skip"], MOST_SKIPPED)), size)
    found = Session.objects.in_bulk({hit.session for hit in hits})

    def shown(hit: Hit) -> tuple[Hit, str, str, str]:
        state = results.state_of(hit.session, hit.message, hit.part) if with_states else ""
        return hit, markup.marked(hit.excerpt), _address(hit), state

    return context | {
        "groups": [(found[pk], list(map(shown, own))) for pk, own in search_results.by_session(hits) if pk in found],
        "lacking": results.lacking(hits[0]) if hits and not sent["skip"] else [],
        "total": sent["skip"] + len(hits),
        "following": following,
    }


def _address(hit: Hit) -> str:
    """The address that opens its message at the words that made it a hit."""
    start, end = hit.excerpt.focus
    query = {"q": hit.excerpt.whole[start:end], "part": hit.place, "match": start}
    return reverse("message", args=[hit.session, hit.message.seq], query=query)


def _at(day: date | None, moment: time) -> float | None:
    return datetime.combine(day, moment, UTC).timestamp() if day else None


def _remembered(request: SignedIn, response: HttpResponse, results: dict[str, Any]) -> HttpResponse:
    """As hits are added to a page, its address counts them, so that Back and reload bring them all again."""
    if wants_fragment(request) and results.get("total"):
        kept = {name: value for name, value in request.GET.items() if value and name != "skip"}
        replace_url(response, f"{request.path}?{urlencode(kept | {'shown': results['total']})}")
    return response
