"""What every view needs."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib.auth.models import User
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, StreamingHttpResponse
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.middleware import HtmxDetails

from sessions.web.bodies import streamed


class HtmxRequest(HttpRequest):
    """A request that has passed HtmxMiddleware."""

    htmx: HtmxDetails


class SignedIn(HtmxRequest):
    """A request that has passed LoginRequiredMiddleware."""

    user: User


def back(request: HttpRequest, otherwise: str = "/") -> HttpResponse:
    """Return to the page that the form was on."""
    return redirect_within(request, request.headers.get("Referer", ""), otherwise)


def redirect_within(request: HttpRequest, target: str, otherwise: str = "/") -> HttpResponse:
    """Redirect to an address that the request gave, if it is on this site."""
    return HttpResponseRedirect(target if url_has_allowed_host_and_scheme(target, {request.get_host()}) else otherwise)


def wants_fragment(request: HtmxRequest) -> bool:
    """Whether HTMX asks for a part of a page. For #main it takes a whole page, and selects from that."""
    return bool(request.htmx) and request.htmx.target != "main"


def page_of(request: HttpRequest, rows: "QuerySet[Any] | Sequence[Any]", size: int) -> "Page[Any]":
    return Paginator(rows, size).get_page(request.GET.get("page"))


def address(name: str, *arguments: object, fragment: str | None = None, **query: object) -> str:
    """A URL, with those of the query's values that are not None."""
    given = {key: str(value) for key, value in query.items() if value is not None}
    return reverse(name, args=arguments, query=given, fragment=fragment)


def download(chunks: Iterator[bytes], name: str, content_type: str) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingHttpResponse(streamed(chunks), content_type=content_type, headers=headers)
