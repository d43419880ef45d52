"""What was done to this session, and who or what decided it."""

from django.http import HttpResponse
from django.urls import path
from django.utils.translation import gettext_lazy as _

from sessions.services.browsing import chronicle
from sessions.views.navigation import Link
from sessions.views.opening import opened
from sessions.views.pages import SignedIn, asked, page_of

GROUPS = {
    "": _("All"), "folds": _("Folds"), "summaries": _("Summaries"), "releases": _("Releases"), "tools": _("Tools"),
    "problems": _("Problems"),
}  # fmt: skip


def timeline(request: SignedIn, session_id: int) -> HttpResponse:
    here, group = opened(request, session_id), asked(request, "show")
    page = page_of(request, chronicle.timeline(here.session, group, here.branch), 20)
    cards = chronicle.cards(here.session, list(page))
    return here.render("session/timeline.html", page=page, cards=cards, groups=GROUPS, group=group)


urlpatterns = [path("sessions/<int:session_id>/timeline/", timeline, name="timeline")]
links = [Link("session", 20, "timeline", _("Timeline"), "clock")]
