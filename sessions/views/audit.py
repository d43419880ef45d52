"""Who did what."""

from django.http import HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext_lazy as _

from sessions.services.accounts import audit, permissions
from sessions.views.forms import queries
from sessions.views.shortcuts import SignedIn, page_of

PER_PAGE = 50
ACTIONS = {
    "approved": _("Approved a revision"),
    "rejected": _("Rejected a revision"),
    "paused": _("Paused a session"),
    "resumed": _("Resumed a session"),
    "undone": _("Undid a revision"),
    "compacted": _("Asked to compact a session"),
    "retried": _("Retried a fold or a summary"),
    "pinned": _("Pinned an item"),
    "unpinned": _("Unpinned an item"),
    "released": _("Asked for a release"),
    "release-cancelled": _("Cancelled a release"),
    "learned-forgotten": _("Reset what foldctl had learned"),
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
    "logs-followed": _("Started following a folder of logs"),
    "logs-unfollowed": _("Stopped following a folder of logs"),
    "upstream-added": _("Added an upstream"),
    "upstream-removed": _("Removed an upstream"),
    "summary-model-changed": _("Changed the summary model"),
}


def trail(request: SignedIn) -> HttpResponse:
    action = queries.text(request, "action")
    session_id = queries.number(request, "session")
    page = page_of(request, audit.trail(request.user, action if action in ACTIONS else "", session_id), PER_PAGE)
    visible = permissions.sessions_for(request.user).in_bulk([entry.session for entry in page if entry.session])
    rows = [(entry, ACTIONS[entry.action], visible.get(entry.session)) for entry in page]
    context = {"page": page, "rows": rows, "actions": ACTIONS, "action": action, "session_id": session_id}
    return render(request, "settings/audit.html", context)
