"""Which sessions there are, and the branches of each."""

from django.http import HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext_lazy as _

from sessions.services.reports.activity import listings
from sessions.services.reports.transcripts import sub_agents
from sessions.views.forms.queries import SessionListQuery
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, page_of, wants_fragment

SIZES = (50_000, 200_000, 1_000_000)
COSTS = (1, 10, 100)
SORTS = {
    "active": _("Last active"),
    "title": _("Title"),
    "project": _("Project"),
    "agent": _("Agent"),
    "model": _("Model"),
    "size": _("History"),
    "prompt": _("Prompt"),
    "cost": _("Cost"),
    "saved": _("Saved"),
}


def sessions(request: SignedIn) -> HttpResponse:
    query = SessionListQuery.read(request)
    sort = query.pop("sort")
    reverse = query.pop("reverse")
    wanted = listings.Filter(query.pop("q"), **query)
    page = page_of(request, listings.sessions(request.user, wanted, sort, reverse), 20)
    context = {
        "page": page,
        "rows": listings.described(list(page)),
        "wanted": wanted,
        "filtered": wanted != listings.Filter(),
        "choices": listings.choices(request.user),
        "sizes": SIZES,
        "costs": COSTS,
        "sorts": SORTS,
        "sort": sort,
        "reverse": reverse,
    }
    return render(request, "sessions.html", context)


def branches(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    inline = wants_fragment(request)
    page = page_of(request, listings.branches(here.session), 12 if inline else 50)
    tasks = {number: agent.name for agent in sub_agents.of(here.session) for number in agent.branches}
    rows = [(branch, tasks.get(branch.number, "")) for branch in page]
    return here.render(
        "parts/branches.html" if inline else "session/branches.html", page=page, rows=rows, inline=inline
    )
