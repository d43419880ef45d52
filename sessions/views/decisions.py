"""The log of every decision."""

import json

from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from sessions.models import Event
from sessions.services.accounts import permissions
from sessions.services.archive import events
from sessions.services.reports import timelines
from sessions.views import labels
from sessions.views.forms.queries import DecisionQuery
from sessions.views.shortcuts import SignedIn, download, page_of


def decisions(request: SignedIn) -> HttpResponse:
    page = page_of(request, _chosen(request).select_related("session"), 40)
    rows = [(event, json.dumps(events.as_json(event), ensure_ascii=False, indent=2)[:3000]) for event in page]
    query = DecisionQuery.read(request)
    only = permissions.session_for(request.user, query["session"]) if query["session"] else None
    context = {"page": page, "rows": rows, "kinds": labels.EVENTS, "mark": query["mark"], "only": only}
    return render(request, "decisions.html", context)


def decision_lines(request: SignedIn) -> HttpResponseBase:
    return download(timelines.as_lines(_chosen(request)), "decisions.jsonl", "application/jsonl")


def _chosen(request: SignedIn) -> QuerySet[Event]:
    query = DecisionQuery.read(request)
    return timelines.decisions(request.user, query["mark"], query["session"])
