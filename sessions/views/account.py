"""A user's own password, tokens, language and theme."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from sessions.services.accounts import tokens, user_admin
from sessions.views.auth import client_address
from sessions.views.forms.accounts import ChangePasswordForm, NewPasswordForm, PreferencesForm, TokenForm
from sessions.views.shortcuts import SignedIn, back

YEAR = 365 * 86_400


def account(request: SignedIn) -> HttpResponse:
    form_class = ChangePasswordForm if request.user.has_usable_password() else NewPasswordForm
    form = form_class.of(request)
    if form.is_valid():
        sent = form.cleaned_data
        with form.catching("current"):
            user_admin.change_password(
                request.user, sent.get("current", ""), sent["password"], sent["again"], client_address(request)
            )
            update_session_auth_hash(request, request.user)
            messages.success(request, _("Your password is set. You are signed out everywhere else."))
            return redirect("settings")
    return render(request, "settings/account.html", {"form": form}, status=form.status)


def token_list(request: SignedIn) -> HttpResponse:
    form = TokenForm.of(request)
    if form.is_valid():
        with form.catching("name"):
            made = tokens.create(request.user, form.cleaned_data["kind"], form.cleaned_data["name"])
            request.session["new_token"] = made.pk
            return redirect("tokens")
    working = tokens.working(request.user)
    new = working.filter(pk=request.session.pop("new_token", 0)).first()
    context = {"form": form, "tokens": working, "new": new, "text": new and tokens.text_of(new)}
    return render(request, "settings/tokens.html", context, status=form.status)


@require_POST
def revoke(request: SignedIn, token_id: int) -> HttpResponse:
    token = tokens.revoke(request.user, token_id)
    messages.success(request, _("The token no longer works."))
    return redirect("tokens" if token.user == request.user else "users")


@login_not_required
@require_POST
def prefer(request: HttpRequest) -> HttpResponse:
    chosen = PreferencesForm.read(request)
    response = back(request)
    if language := chosen["language"]:
        response.set_cookie(settings.LANGUAGE_COOKIE_NAME, language, YEAR, samesite="Lax")
    if theme := chosen["theme"]:
        response.set_cookie("foldctl_theme", theme, YEAR, samesite="Lax")
    return response
