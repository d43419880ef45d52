"""What an admin does with other people's accounts."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from sessions.services.users import accounts
from sessions.views.navigation import Link
from sessions.views.pages import SignedIn

ANSWERS = {"yes": True, "no": False}


def users(request: SignedIn) -> HttpResponse:
    if request.method == "POST":
        request.session["invited"] = accounts.create(
            request.user, request.POST.get("name", ""), "admin" in request.POST
        ).pk
        return redirect("users")
    everyone = accounts.everyone(request.user)
    invited = everyone.filter(pk=request.session.pop("invited", 0)).first()
    link = invited and request.build_absolute_uri(accounts.invitation_path(invited))
    return render(request, "team/users.html", {"everyone": everyone, "invited": invited, "link": link})


@require_POST
def change(request: SignedIn) -> HttpResponse:
    person = accounts.named(request.user, request.POST.get("name", ""))
    accounts.change(request.user, person, *(ANSWERS.get(request.POST.get(name, "")) for name in ("admin", "active")))
    messages.success(request, _("The account of %(name)s is changed.") % {"name": person.username})
    return redirect("settings" if person == request.user else "users")


@require_POST
def reset(request: SignedIn) -> HttpResponse:
    person = accounts.named(request.user, request.POST.get("name", ""))
    accounts.reset_password(request.user, person)
    request.session["invited"] = person.pk
    return redirect("users")


@require_POST
def delete(request: SignedIn) -> HttpResponse:
    person = accounts.named(request.user, request.POST.get("name", ""))
    accounts.delete(request.user, person)
    messages.success(request, _("%(name)s and their sessions are deleted.") % {"name": person.username})
    return redirect("users")


urlpatterns = [
    path("settings/users/", users, name="users"),
    path("settings/users/change/", change, name="change-user"),
    path("settings/users/reset/", reset, name="reset-user"),
    path("settings/users/delete/", delete, name="delete-user"),
]
links = [Link("settings", 40, "users", gettext_lazy("Users"), "users", only="admin")]
