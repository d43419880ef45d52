"""What surrounds every page: its security policy, the viewer's time zone, and errors fit to read."""

from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import partial
from typing import cast
from urllib.parse import unquote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext as _
from django_htmx.http import HttpResponseClientRefresh, push_url

from sessions.errors import Refused
from sessions.services.reports.activity import listings
from sessions.services.revisions.reviews import NothingToFold
from sessions.views.errors import translated
from sessions.views.forms.accounts import THEMES
from sessions.views.labels import label_for
from sessions.views.navigation import lists_system
from sessions.views.shortcuts import HtmxRequest, SignedIn, back, wants_fragment

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


class Dashboard:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HtmxRequest) -> HttpResponse:
        with timezone.override(_zone(request)):
            response = self.get_response(request)
        if request.htmx:
            response = _for_htmx(request, response)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        if "Cache-Control" not in response:
            add_never_cache_headers(response)
        return response

    def process_exception(self, request: HtmxRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, Refused):
            return None
        reason = translated(error.text)
        if isinstance(error, NothingToFold):
            reason = _("Nothing was proposed: %(reason)s.") % {"reason": label_for(error.decision.reason, "reason")}
        if request.method == "POST" and "Referer" in request.headers:
            messages.error(request, reason)
            return back(request)
        template = "parts/error.html" if wants_fragment(request) else "error.html"
        return render(request, template, {"reason": reason, "status": error.status}, status=error.status)


def frame(request: HttpRequest) -> dict[str, object]:
    theme = request.COOKIES.get("foldctl_theme")
    return {
        "theme": theme if theme in THEMES else "system",
        "lists_system": partial(lists_system, request),
        "project_names": SimpleLazyObject(lambda: listings.project_names(cast(SignedIn, request).user)),
    }


def _for_htmx(request: HtmxRequest, response: HttpResponse) -> HttpResponse:
    if response.status_code == 302 and not request.user.is_authenticated:
        return HttpResponseClientRefresh()  # so that sign-in leads back to the page, not to a part of it
    if request.method == "GET" and request.htmx.current_url_abs_path == request.get_full_path():
        push_url(response, False)  # a filter that is sent twice is one step for Back
    return response


def _zone(request: HttpRequest) -> tzinfo:
    try:
        return ZoneInfo(unquote(request.COOKIES.get("foldctl_zone", "UTC")))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return UTC
