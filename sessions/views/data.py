"""A user's archive as a whole: its size, how long it is kept, and purging a secret."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from sessions.services.browsing import room
from sessions.services.removal import keeping, purging
from sessions.views.navigation import Link
from sessions.views.pages import SignedIn, back, number


def data(request: SignedIn) -> HttpResponse:
    days = keeping.retention(request.user)
    context = {
        "use": room.use_of(request.user),
        "disk": room.disk() if request.user.is_superuser else None,
        "days": days,
        "expired": days and keeping.expired(request.user.pk, days).count(),
    }
    return render(request, "team/data.html", context)


def retention(request: SignedIn) -> HttpResponse:
    """A GET shows what the choice would delete; only the POST from there makes it."""
    text = (request.POST or request.GET).get("days", "").strip()
    days = keeping.checked_retention(number(text) or 0) if text else None
    if request.method != "POST":
        expired = days and keeping.expired(request.user.pk, days).count()
        return render(request, "team/retention.html", {"days": days, "expired": expired})
    keeping.set_retention(request.user, days)
    messages.success(request, _("Retention is on.") if days else _("Sessions are kept until you delete them."))
    return redirect("data")


@require_POST
def purge(request: SignedIn) -> HttpResponse:
    purged = purging.purge(request.user, request.POST.get("secret", ""))
    if purged.sessions:
        done = _("Purged. Messages changed: %(messages)s. Sessions changed: %(sessions)s.")
        messages.success(request, done % {"messages": purged.messages, "sessions": purged.sessions})
    else:
        messages.success(request, _("That text is in none of your sessions. It will be kept out of them."))
    if not purged.scoured:
        messages.warning(request, _("The database's files may still hold the old text. Purge it again later."))
    return back(request, "data")


urlpatterns = [
    path("settings/data/", data, name="data"),
    path("settings/data/retention/", retention, name="retention"),
    path("settings/data/purge/", purge, name="purge"),
]
links = [Link("settings", 30, "data", gettext_lazy("Data"), "disk", also=("retention",))]
