"""What was decided, and by whom: one session's timeline, and the log of every decision."""

import json

from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.translation import gettext_lazy as _

from sessions.models import Event
from sessions.services.accounts import permissions
from sessions.services.archive import events
from sessions.services.reports import timelines
from sessions.views import labels
from sessions.views.forms import queries
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, download, page_of

GROUPS = {
    "": _("All"),
    "folds": _("Folds"),
    "summaries": _("Summaries"),
    "releases": _("Releases"),
    "tools": _("Tools"),
    "problems": _("Problems"),
}


def timeline(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    group = queries.text(request, "show")
    page = page_of(request, timelines.timeline(here.session, group, here.branch), 20)
    cards = timelines.cards(here.session, list(page))
    return here.render("session/timeline.html", page=page, cards=cards, groups=GROUPS, shown=group)


def decisions(request: SignedIn) -> HttpResponse:
    page = page_of(request, _chosen(request).select_related("session"), 40)
    rows = [(event, json.dumps(events.as_json(event), ensure_ascii=False, indent=2)[:3000]) for event in page]
    session_id = queries.number(request, "session")
    only = permissions.session_for(request.user, session_id) if session_id else None
    context = {"page": page, "rows": rows, "kinds": labels.EVENTS, "mark": queries.text(request, "mark"), "only": only}
    return render(request, "decisions.html", context)


def decision_lines(request: SignedIn) -> HttpResponseBase:
    return download(timelines.as_lines(_chosen(request)), "decisions.jsonl", "application/jsonl")


def _chosen(request: SignedIn) -> QuerySet[Event]:
    return timelines.decisions(request.user, queries.text(request, "mark"), queries.number(request, "session"))
