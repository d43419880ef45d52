from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import path
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_GET, require_POST

from sessions.errors import Refused
from sessions.services.users import accounts, audit, passwords, sign_ins


@login_not_required
def sign_in(request: HttpRequest) -> HttpResponse:
    if request.user.is_authenticated:
        return _onward(request)
    if request.method != "POST":
        return _form(request)
    try:
        user = passwords.check(request.POST.get("name", ""), request.POST.get("password", ""), address_of(request))
    except passwords.Throttled as refusal:
        return _form(request, 429, problem=refusal.text)
    return _enter(request, user, "password") if user else _form(request, 403, wrong=True)


@login_not_required
@require_GET
def by_link(request: HttpRequest, secret: str) -> HttpResponse:
    if user := sign_ins.redeem_link(secret):
        return _enter(request, user, "link")
    return _onward(request) if request.user.is_authenticated else _form(request, 403, spent=True)


@login_not_required
def welcome(request: HttpRequest, user_id: int, secret: str) -> HttpResponse:
    """Opening it uses nothing up, since chat programs open the links that are sent through them."""
    if not (user := accounts.invited(user_id, secret)):
        return _form(request, 403, spent=True)
    if request.method != "POST":
        return render(request, "team/welcome.html", {"person": user})
    try:
        accounts.set_password(user, user, request.POST.get("password", ""), request.POST.get("again", ""))
    except Refused as refusal:
        return render(request, "team/welcome.html", {"person": user, "problem": refusal.text}, status=400)
    return _enter(request, user, "invitation")


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


def address_of(request: HttpRequest) -> str:
    """uvicorn has already put a trusted proxy's X-Forwarded-For here."""
    return str(request.META.get("REMOTE_ADDR", ""))


def _form(request: HttpRequest, status: int = 200, **context: object) -> HttpResponse:
    return render(request, "sign_in.html", context | {"passwords": accounts.any_password()}, status=status)


def _enter(request: HttpRequest, user: User, how: str) -> HttpResponse:
    auth.login(request, user)
    audit.record(user, "signed-in", how=how, address=address_of(request))
    return _onward(request)


def _onward(request: HttpRequest) -> HttpResponse:
    target = request.GET.get("next", "")
    return HttpResponseRedirect(target if url_has_allowed_host_and_scheme(target, {request.get_host()}) else "/")


urlpatterns = [
    path("sign-in/", sign_in, name="sign-in"),
    path("sign-in/<str:secret>/", by_link, name="sign-in-link"),
    path("welcome/<int:user_id>/<str:secret>/", welcome, name="welcome"),
    path("sign-out/", sign_out, name="sign-out"),
]
