"""The viewer's language and theme, kept in cookies."""

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.http import require_POST

from sessions.views.middleware import THEMES
from sessions.views.pages import back

YEAR = 365 * 86_400


@login_not_required
@require_POST
def prefer(request: HttpRequest) -> HttpResponse:
    response = back(request)
    if (language := request.POST.get("language", "")) in dict(settings.LANGUAGES):
        response.set_cookie(settings.LANGUAGE_COOKIE_NAME, language, YEAR, samesite="Lax")
    if (theme := request.POST.get("theme", "")) in (*THEMES, "system"):
        response.set_cookie("foldctl_theme", theme, YEAR, samesite="Lax")
    return response


urlpatterns = [path("preferences/", prefer, name="prefer")]
