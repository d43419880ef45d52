"""What only a session's owner may do: share it and delete it."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from sessions.services.removal import deleting
from sessions.services.users import access, sharing
from sessions.views.navigation import Link
from sessions.views.pages import SignedIn


def settings(request: SignedIn, session_id: int) -> HttpResponse:
    session = access.session_for(request.user, session_id, "own")
    context = {"session": session, "shares": sharing.shares(session), "others": sharing.candidates(session)}
    return render(request, "team/session_settings.html", context)


@require_POST
def share(request: SignedIn, session_id: int) -> HttpResponse:
    session = access.session_for(request.user, session_id, "own")
    sharing.share(session, request.user, request.POST.get("name", ""), request.POST.get("level", ""))
    return redirect("session-settings", session_id)


@require_POST
def unshare(request: SignedIn, session_id: int) -> HttpResponse:
    sharing.unshare(access.session_for(request.user, session_id, "own"), request.user, request.POST.get("name", ""))
    return redirect("session-settings", session_id)


@require_POST
def delete(request: SignedIn, session_id: int) -> HttpResponse:
    deleting.delete(access.session_for(request.user, session_id, "own"), request.user)
    messages.success(request, _("The session is deleted."))
    return redirect("sessions")


urlpatterns = [
    path("sessions/<int:session_id>/settings/", settings, name="session-settings"),
    path("sessions/<int:session_id>/share/", share, name="share-session"),
    path("sessions/<int:session_id>/unshare/", unshare, name="unshare-session"),
    path("sessions/<int:session_id>/delete/", delete, name="delete-session"),
]
links = [Link("session", 90, "session-settings", gettext_lazy("Settings"), "settings", only="owner")]
