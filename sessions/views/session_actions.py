"""What a person does to a session from its pages."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from sessions.errors import Refused
from sessions.models import Revision
from sessions.services.accounts import permissions
from sessions.services.archive import titles
from sessions.services.retention import deletion
from sessions.services.revisions import reviews
from sessions.services.tools import release_tool
from sessions.views import versions
from sessions.views.approvals import warn_of_cancelled
from sessions.views.forms.accounts import PurgeForm, UserForm
from sessions.views.forms.sessions import CancelForm, PinForm, ReleaseForm, RenameForm, ShareForm
from sessions.views.labels import label_for
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, back


@require_POST
def dry_run(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id, "approve")
    revision = reviews.dry_run(session_id, request.user, here.branch)
    return redirect("revision", session_id, revision.number)


@require_POST
def propose_releases(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id, "approve")
    revision = reviews.propose_releases(session_id, request.user, here.branch)
    return redirect("revision", session_id, revision.number)


@require_POST
def compact(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id, "approve")
    reviews.compact_now(session_id, request.user, here.branch)
    if here.outline.snapshot.situation.can_summarize:
        messages.info(request, _("A summary is being written."))
    else:
        messages.info(request, _("No summary model is set, so a fold is being prepared instead."))
    return redirect(here.address("session"))


@require_POST
def release(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id, "approve")
    name = ReleaseForm.read(request)["item"]
    ask = release_tool.ReleaseArguments((name,), _("Released on the dashboard."))
    answer = release_tool.release(here.outline.snapshot, ask, request.user)
    if "error" in answer:
        raise Refused("Only a tool result or an attachment that is not pinned can be released.")
    if answer["queued"]:
        said = {"id": name, "wait": label_for(answer["wait"], "reason")}
        messages.success(request, _("%(id)s is queued for release: %(wait)s.") % said)
    return back(request)


@require_POST
def cancel_release(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id, "approve")
    cancelled = reviews.cancel_release(session_id, request.user, CancelForm.read(request)["item"], here.branch)
    warn_of_cancelled(request, cancelled)
    messages.success(request, _("The release is cancelled."))
    return back(request)


@require_POST
def pause(request: SignedIn, session_id: int, paused: bool) -> HttpResponse:
    here = session_page(request, session_id, "approve")
    reviews.pause(session_id, request.user, paused)
    if paused:
        messages.success(request, _("Paused. The session will not fold by itself short of its limit."))
    else:
        messages.success(request, _("Resumed. The planner looks again after the next reply."))
    return back(request, here.address("session"))


@require_POST
def pin(request: SignedIn, session_id: int) -> HttpResponse:
    session_page(request, session_id, "approve")
    sent = PinForm.read(request)
    for displaced in reviews.pin(session_id, request.user, sent["item"], sent["pinned"]):
        _tell_of(request, displaced)
    return back(request)


def _tell_of(request: SignedIn, displaced: reviews.Displaced) -> None:
    old = displaced.revision
    if old.is_chosen:
        warn_of_cancelled(request, [old])
    if isinstance(displaced.renewal, Revision):
        said = _("Revision %(old)s is renewed with the pin, and waits as revision %(new)s.")
        messages.warning(request, said % {"old": old.number, "new": displaced.renewal.number})
    elif displaced.renewal:
        messages.success(request, _("A summary is being written."))
    elif not old.is_chosen:
        messages.warning(request, _("Revision %(old)s would have removed it, and is withdrawn.") % {"old": old.number})


def rename(request: SignedIn, session_id: int) -> HttpResponse:
    """The form is in every session's menu. It has a page of its own to show an error on."""
    here = session_page(request, session_id, "own")
    form = RenameForm.of(request)
    if form.is_valid():
        with form.catching("title"):
            versions.title(here.session).check(request)
            titles.rename(here.session, form.cleaned_data["title"])
            return back(request)
    form.initial = {"title": here.session.title}
    return here.render("session/rename.html", form.status, form=form)


def settings(request: SignedIn, session_id: int) -> HttpResponse:
    session = permissions.session_for(request.user, session_id, "own")
    form = ShareForm.of(request)
    if form.is_valid():
        name = form.cleaned_data["name"]
        versions.shares(session).check(request, lambda other: other == name)
        with form.catching("name"):
            permissions.share(session, request.user, name, form.cleaned_data["level"])
            return redirect("session-settings", session_id)
    context = {
        "session": session,
        "shares": permissions.shares(session),
        "others": permissions.candidates(session),
        "form": form,
        "purge_form": PurgeForm(),
        "ends_way_back": deletion.ends_way_back(session),
    }
    return render(request, "session/settings.html", context, status=form.status)


@require_POST
def unshare(request: SignedIn, session_id: int) -> HttpResponse:
    session = permissions.session_for(request.user, session_id, "own")
    name = UserForm.read(request)["name"]
    versions.shares(session).check(request, lambda other: other == name)
    permissions.unshare(session, request.user, name)
    return redirect("session-settings", session_id)


@require_POST
def delete(request: SignedIn, session_id: int) -> HttpResponse:
    deletion.delete(permissions.session_for(request.user, session_id, "own"), request.user)
    messages.success(request, _("The session is deleted."))
    return redirect("sessions")
