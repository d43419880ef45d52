"""Signing in and out, and accepting an invitation."""

from urllib.parse import quote, unquote

from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_POST

from sessions.services.accounts import audit, sign_ins, user_admin
from sessions.views.errors import translated
from sessions.views.forms.accounts import NewPasswordForm, SignInForm
from sessions.views.forms.queries import SignInQuery
from sessions.views.shortcuts import redirect_within

# A sign-in link is opened by itself, so the page that was asked for waits in a cookie.
NEXT_COOKIE = "foldctl_next"
NEXT_SECONDS = 15 * 60
LONGEST_NEXT = 3_500  # a browser drops a cookie of over 4 KB


@login_not_required
def sign_in(request: HttpRequest) -> HttpResponse:
    if request.user.is_authenticated:
        return _to_next_page(request)
    form = SignInForm.of(request)
    if not form.is_valid():
        return _sign_in_page(request, form, form.status)
    try:
        user = sign_ins.check(form.cleaned_data["name"], form.cleaned_data["password"], client_address(request))
    except sign_ins.Throttled as error:
        form.add_error(None, translated(error.text))
        return _sign_in_page(request, form, 429)
    if user:
        return _log_in(request, user, "password")
    form.add_error(None, _("That name and password do not match."))
    return _sign_in_page(request, form, 403)


@login_not_required
@require_GET
def by_link(request: HttpRequest, secret: str) -> HttpResponse:
    if user := sign_ins.redeem_link(secret):
        return _log_in(request, user, "link")
    if request.user.is_authenticated:
        return _to_next_page(request)
    return _sign_in_page(request, SignInForm(), 403, spent=True)


@login_not_required
def welcome(request: HttpRequest, user_id: int, secret: str) -> HttpResponse:
    """Opening it uses nothing up, since chat programs open the links that are sent through them."""
    if not (user := user_admin.invited(user_id, secret)):
        return _sign_in_page(request, SignInForm(), 403, spent=True)
    form = NewPasswordForm.of(request)
    if form.is_valid():
        with form.catching("password"):
            user_admin.set_password(user, user, form.cleaned_data["password"], form.cleaned_data["again"])
            return _log_in(request, user, "invitation")
    return render(request, "invitation.html", {"person": user, "form": form}, status=form.status)


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


def client_address(request: HttpRequest) -> str:
    """uvicorn has already put a trusted proxy's X-Forwarded-For here."""
    return str(request.META.get("REMOTE_ADDR", ""))


def _sign_in_page(request: HttpRequest, form: SignInForm, status: int, spent: bool = False) -> HttpResponse:
    context = {"form": form, "spent": spent, "passwords": user_admin.any_password()}
    response = render(request, "sign_in.html", context, status=status)
    if 0 < len(wanted := quote(SignInQuery.read(request)["next"])) <= LONGEST_NEXT:
        response.set_cookie(
            NEXT_COOKIE, wanted, NEXT_SECONDS, secure=request.is_secure(), httponly=True, samesite="Lax"
        )
    return response


def _log_in(request: HttpRequest, user: User, how: str) -> HttpResponse:
    auth.login(request, user)
    audit.record(user, "signed-in", how=how, address=client_address(request))
    return _to_next_page(request)


def _to_next_page(request: HttpRequest) -> HttpResponse:
    wanted = SignInQuery.read(request)["next"] or unquote(request.COOKIES.get(NEXT_COOKIE, ""))
    response = redirect_within(request, wanted)
    response.delete_cookie(NEXT_COOKIE)
    return response
