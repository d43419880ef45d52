"""What every view needs."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib.auth.models import User
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from sessions.doorway.bodies import streamed
from sessions.engine.messages import clean

LARGEST_NUMBER = 2**31 - 1


class SignedIn(HttpRequest):
    """A request that has passed LoginRequiredMiddleware."""

    user: User


def back(request: HttpRequest, otherwise: str = "/") -> HttpResponse:
    """Return to the form's `next`, or to the page that it was on."""
    target = request.POST.get("next") or request.headers.get("Referer", "")
    return redirect(target if url_has_allowed_host_and_scheme(target, {request.get_host()}) else otherwise)


def number(text: str | None) -> int | None:
    """A whole number from a query or a form, or None if it holds none that the database could."""
    if text and text.isascii() and text.isdigit() and len(text) < 11 and int(text) <= LARGEST_NUMBER:
        return int(text)
    return None


def asked(request: HttpRequest, name: str) -> str:
    """A query's value, as text that any database takes."""
    return clean(request.GET.get(name, "")[:500]).strip()


def page_of(request: HttpRequest, rows: "QuerySet[Any] | Sequence[Any]", size: int) -> "Page[Any]":
    return Paginator(rows, size).get_page(request.GET.get("page"))


def address(name: str, *arguments: object, fragment: str | None = None, **query: object) -> str:
    """A URL, with those of the query's values that are not None."""
    given = {key: str(value) for key, value in query.items() if value is not None}
    return reverse(name, args=arguments, query=given, fragment=fragment)


def download(chunks: Iterator[bytes], name: str, content_type: str) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingHttpResponse(streamed(chunks), content_type=content_type, headers=headers)
