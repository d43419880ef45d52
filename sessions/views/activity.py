"""Jobs, and the log of every decision."""

import json

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.urls import path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from sessions.models import Event
from sessions.services import jobs
from sessions.services.archive import events
from sessions.services.browsing import chronicle, listing
from sessions.services.users import access
from sessions.views import words
from sessions.views.navigation import Link
from sessions.views.pages import SignedIn, address, asked, back, download, number, page_of


def job_list(request: SignedIn) -> HttpResponse:
    state, kind = asked(request, "state"), asked(request, "kind")
    page = page_of(request, listing.jobs(request.user, state, kind).defer("result", "arguments"), 40)
    context = {"page": page, "state": state, "kind": kind, "states": words.JOB_STATES, "kinds": words.JOBS}
    return render(request, "jobs.html", context)


@require_POST
def retry(request: SignedIn, job_id: int) -> HttpResponse:
    jobs.retry(listing.job_for(request.user, job_id))
    messages.success(request, _("The job is queued again."))
    return back(request, address("jobs"))


def decisions(request: SignedIn) -> HttpResponse:
    page = page_of(request, _chosen(request).select_related("session"), 40)
    rows = [(event, json.dumps(events.as_json(event), ensure_ascii=False, indent=2)[:3000]) for event in page]
    session_id = number(request.GET.get("session"))
    only = access.session_for(request.user, session_id) if session_id else None
    context = {"page": page, "rows": rows, "marks": words.MARKS, "mark": asked(request, "mark"), "only": only}
    return render(request, "decisions.html", context)


def decision_lines(request: SignedIn) -> HttpResponseBase:
    return download(chronicle.as_lines(_chosen(request)), "decisions.jsonl", "application/jsonl")


def _chosen(request: SignedIn) -> QuerySet[Event]:
    return chronicle.decisions(request.user, asked(request, "mark"), number(request.GET.get("session")))


urlpatterns = [
    path("jobs/", job_list, name="jobs"),
    path("jobs/<int:job_id>/retry/", retry, name="retry"),
    path("decisions/", decisions, name="decisions"),
    path("decisions.jsonl", decision_lines, name="decision-lines"),
]
links = [
    Link("system", 10, "jobs", gettext_lazy("Jobs"), "jobs"),
    Link("system", 20, "decisions", gettext_lazy("Decisions"), "list"),
]
