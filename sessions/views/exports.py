"""A session's exports, and the check that its archive is whole."""

from django.http import HttpResponse, HttpResponseBase

from sessions.services.transfer import exports, verification
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, download


def verify(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    return here.render("session/verify.html", verdict=verification.verify(here.session))


def export(request: SignedIn, session_id: int) -> HttpResponseBase:
    lines = exports.export_lines(session_page(request, session_id).session)
    return download(lines, f"session-{session_id}.jsonl", "application/jsonl")


def export_surface(request: SignedIn, session_id: int) -> HttpResponseBase:
    here = session_page(request, session_id)
    text = exports.surface_markdown(here.session, here.branch)
    return download(iter([text.encode()]), f"session-{session_id}.md", "text/markdown; charset=utf-8")
