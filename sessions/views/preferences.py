"""The viewer's language and theme, kept in cookies."""

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_POST

from sessions.views.forms.accounts import PreferencesForm
from sessions.views.shortcuts import back

YEAR = 365 * 86_400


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
