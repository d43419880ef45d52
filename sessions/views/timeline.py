"""What was done to this session, and who or what decided it."""

from django.http import HttpResponse
from django.utils.translation import gettext_lazy as _

from sessions.services.reports import timelines
from sessions.views.forms.queries import GroupQuery
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, page_of

GROUPS = {
    "": _("All"),
    "folds": _("Folds"),
    "summaries": _("Summaries"),
    "releases": _("Releases"),
    "tools": _("Tools"),
    "problems": _("Problems"),
}


def timeline(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    group = GroupQuery.read(request)["show"]
    page = page_of(request, timelines.timeline(here.session, group, here.branch), 20)
    cards = timelines.cards(here.session, list(page))
    return here.render("session/timeline.html", page=page, cards=cards, groups=GROUPS, shown=group)
