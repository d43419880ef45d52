"""Which sessions there are, and the branches of each."""

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path
from django.utils.translation import gettext_lazy as _

from sessions.services.browsing import listing
from sessions.views.navigation import Link
from sessions.views.opening import opened
from sessions.views.pages import SignedIn, asked, number, page_of

SIZES, COSTS = (50_000, 200_000, 1_000_000), (1, 10, 100)
SORTS = {
    "active": _("Last active"), "title": _("Title"), "project": _("Project"), "agent": _("Agent"), "model": _("Model"),
    "size": _("History"), "prompt": _("Prompt"), "cost": _("Cost"), "saved": _("Saved"),
}  # fmt: skip


def sessions(request: SignedIn) -> HttpResponse:
    wanted = listing.Filter(
        asked(request, "q"), asked(request, "project"), asked(request, "agent"), asked(request, "model"),
        asked(request, "source"), number(request.GET.get("size")) or 0, number(request.GET.get("cost")) or 0,
    )  # fmt: skip
    sort, reverse = asked(request, "sort") or "active", bool(request.GET.get("reverse"))
    page = page_of(request, listing.sessions(request.user, wanted, sort, reverse), 20)
    context = {
        "page": page,
        "rows": listing.described(list(page)),
        "wanted": wanted,
        "filtered": wanted != listing.Filter(),
        "choices": listing.choices(request.user),
        "sizes": SIZES,
        "costs": COSTS,
        "sorts": SORTS,
        "sort": sort,
        "reverse": reverse,
    }
    return render(request, "sessions.html", context)


def branches(request: SignedIn, session_id: int) -> HttpResponse:
    here = opened(request, session_id)
    inline = "HX-Request" in request.headers
    page = page_of(request, listing.branches(here.session), 12 if inline else 50)
    return here.render("parts/branches.html" if inline else "session/branches.html", page=page, inline=inline)


urlpatterns = [
    path("sessions/", sessions, name="sessions"),
    path("sessions/<int:session_id>/branches/", branches, name="branches"),
]
links = [Link("work", 30, "sessions", _("Sessions"), "message", also=("branches", "damaged", "verify"))]
