"""A user's own password and tokens."""

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from sessions.services.users import accounts, tokens
from sessions.views.navigation import Link
from sessions.views.pages import SignedIn
from sessions.views.sign_in import address_of


def account(request: SignedIn) -> HttpResponse:
    if request.method != "POST":
        return render(request, "team/account.html")
    current, new, again = (request.POST.get(name, "") for name in ("current", "password", "again"))
    accounts.change_password(request.user, current, new, again, address_of(request))
    update_session_auth_hash(request, request.user)
    messages.success(request, _("Your password is set. You are signed out everywhere else."))
    return redirect("settings")


def token_list(request: SignedIn) -> HttpResponse:
    if request.method == "POST":
        made = tokens.create(request.user, request.POST.get("kind", ""), request.POST.get("name", ""))
        request.session["new_token"] = made.pk
        return redirect("tokens")
    working = tokens.working(request.user)
    new = working.filter(pk=request.session.pop("new_token", 0)).first()
    return render(request, "team/tokens.html", {"tokens": working, "new": new, "text": new and tokens.text_of(new)})


@require_POST
def revoke(request: SignedIn, token_id: int) -> HttpResponse:
    token = tokens.revoke(request.user, token_id)
    messages.success(request, _("The token no longer works."))
    return redirect("tokens" if token.user == request.user else "users")


urlpatterns = [
    path("settings/", account, name="account"),
    path("settings/", account, name="settings"),  # the sidebar's link, which stands for all the tabs
    path("settings/tokens/", token_list, name="tokens"),
    path("settings/tokens/<int:token_id>/revoke/", revoke, name="revoke-token"),
]
links = [
    Link("system", 90, "settings", gettext_lazy("Settings"), "settings"),
    Link("settings", 10, "account", gettext_lazy("Account"), "user"),
    Link("settings", 20, "tokens", gettext_lazy("Tokens"), "key"),
]
