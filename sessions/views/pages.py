"""What every view needs."""

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme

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
