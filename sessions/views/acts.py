"""What a person does to a session from its pages."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import path
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from sessions.errors import Refused
from sessions.services.archive import titles
from sessions.services.revising import reviewing
from sessions.services.tools import asking
from sessions.views.opening import opened
from sessions.views.pages import SignedIn, back, number
from sessions.views.words import word


@require_POST
def dry_run(request: SignedIn, session_id: int) -> HttpResponse:
    here = opened(request, session_id, "approve")
    revision = reviewing.dry_run(session_id, request.user, here.branch)
    return redirect("revision", session_id, revision.number)


@require_POST
def propose_releases(request: SignedIn, session_id: int) -> HttpResponse:
    here = opened(request, session_id, "approve")
    revision = reviewing.propose_releases(session_id, request.user, here.branch)
    return redirect("revision", session_id, revision.number)


@require_POST
def compact(request: SignedIn, session_id: int) -> HttpResponse:
    here = opened(request, session_id, "approve")
    reviewing.compact_now(session_id, request.user, here.branch)
    if here.outline.snapshot.situation.can_summarize:
        messages.success(request, _("A summary is being written."))
    else:
        messages.success(request, _("No summary model is set, so a fold is being prepared instead."))
    return redirect(here.address("session"))


@require_POST
def release(request: SignedIn, session_id: int) -> HttpResponse:
    here, name = opened(request, session_id, "approve"), request.POST.get("item", "")[:64]
    ask = asking.Release((name,), _("Released on the dashboard."))
    answer = asking.release(here.outline.snapshot, ask, request.user.get_username())
    if "error" in answer:
        raise Refused("Only a tool result or an attachment that is not pinned can be released.")
    if answer["queued"]:
        said = {"id": name, "wait": word(answer["wait"], "reason")}
        messages.success(request, _("%(id)s is queued for release: %(wait)s.") % said)
    return back(request)


@require_POST
def pin(request: SignedIn, session_id: int) -> HttpResponse:
    opened(request, session_id, "approve")
    item = number(request.POST.get("pin") or request.POST.get("unpin")) or 0
    reviewing.pin(session_id, request.user, item, "pin" in request.POST)
    return back(request)


@require_POST
def rename(request: SignedIn, session_id: int) -> HttpResponse:
    titles.rename(opened(request, session_id, "own").session, request.POST.get("title", ""))
    return back(request)


urlpatterns = [
    path("sessions/<int:session_id>/dry-run/", dry_run, name="dry-run"),
    path("sessions/<int:session_id>/propose-releases/", propose_releases, name="propose-releases"),
    path("sessions/<int:session_id>/compact/", compact, name="compact"),
    path("sessions/<int:session_id>/release/", release, name="release"),
    path("sessions/<int:session_id>/pin/", pin, name="pin"),
    path("sessions/<int:session_id>/rename/", rename, name="rename"),
]
