from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.views.decorators.http import require_GET, require_POST

from sessions.services import people


@login_not_required
def sign_in(request: HttpRequest) -> HttpResponse:
    return render(request, "sign_in.html")


@login_not_required
@require_GET
def by_link(request: HttpRequest, secret: str) -> HttpResponse:
    if user := people.redeem_link(secret):
        auth.login(request, user)
    elif not request.user.is_authenticated:
        return render(request, "sign_in.html", {"spent": True}, status=403)
    return redirect("/")


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


urlpatterns = [
    path("sign-in/", sign_in, name="sign-in"),
    path("sign-in/<str:secret>/", by_link, name="sign-in-link"),
    path("sign-out/", sign_out, name="sign-out"),
]
