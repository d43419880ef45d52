from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path
from django.utils.translation import gettext_lazy as _

from sessions.services.users import access, audit
from sessions.views.navigation import Link
from sessions.views.pages import SignedIn, number, page_of

PER_PAGE = 50
ACTIONS = {
    "approved": _("Approved a revision"),
    "rejected": _("Rejected a revision"),
    "undone": _("Undid a revision"),
    "policy-changed": _("Changed a policy"),
    "deleted": _("Deleted a session"),
    "purged": _("Purged a secret"),
    "retention-changed": _("Changed retention"),
    "shared": _("Shared a session"),
    "unshared": _("Stopped sharing"),
    "token-created": _("Made a token"),
    "token-revoked": _("Revoked a token"),
    "user-created": _("Added a user"),
    "user-changed": _("Changed a user"),
    "user-deleted": _("Deleted a user"),
    "password-changed": _("Set a password"),
    "password-reset": _("Reset a password"),
    "signed-in": _("Signed in"),
    "restored": _("Restored a backup"),
    "key-changed": _("Changed the secret key"),
}


def trail(request: SignedIn) -> HttpResponse:
    action, session_id = request.GET.get("action", ""), number(request.GET.get("session"))
    page = page_of(request, audit.trail(request.user, action if action in ACTIONS else "", session_id), PER_PAGE)
    visible = access.sessions_for(request.user).in_bulk([act.session for act in page if act.session])
    lines = [(act, ACTIONS[act.action], visible.get(act.session)) for act in page]
    context = {"page": page, "lines": lines, "actions": ACTIONS, "action": action, "session_id": session_id}
    return render(request, "team/audit.html", context)


urlpatterns = [path("settings/audit/", trail, name="audit")]
links = [Link("settings", 50, "audit", _("Audit trail"), "shield")]
