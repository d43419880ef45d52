"""What an admin does with other people's accounts."""

from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from sessions.services.accounts import user_admin
from sessions.services.retention import deletion
from sessions.views import versions
from sessions.views.forms.accounts import ChangeUserForm, NewUserForm, UserForm
from sessions.views.shortcuts import SignedIn


def users(request: SignedIn) -> HttpResponse:
    everyone = user_admin.everyone(request.user)
    form = NewUserForm.of(request)
    if form.is_valid():
        with form.catching("name"):
            created = user_admin.create(request.user, form.cleaned_data["name"], form.cleaned_data["admin"])
            request.session["invited"] = created.pk
            return redirect("users")
    invited = everyone.filter(pk=request.session.pop("invited", 0)).first()
    link = invited and request.build_absolute_uri(user_admin.invitation_path(invited))
    context = {"form": form, "everyone": everyone, "invited": invited, "link": link}
    return render(request, "settings/users.html", context, status=form.status)


@require_POST
def change(request: SignedIn) -> HttpResponse:
    sent = ChangeUserForm.read(request)
    person = _person(request)
    user_admin.change(request.user, person, sent["admin"], sent["active"])
    messages.success(request, _("The account of %(name)s is changed.") % {"name": person.username})
    return redirect("settings" if person == request.user else "users")


@require_POST
def reset(request: SignedIn) -> HttpResponse:
    person = _person(request)
    user_admin.reset_password(request.user, person)
    request.session["invited"] = person.pk
    return redirect("users")


@require_POST
def delete(request: SignedIn) -> HttpResponse:
    person = _person(request)
    deletion.delete_user(request.user, person)
    messages.success(request, _("%(name)s and their sessions are deleted.") % {"name": person.username})
    return redirect("users")


def _person(request: SignedIn) -> User:
    person = user_admin.named(request.user, UserForm.read(request)["name"])
    versions.account(person).check(request)
    return person
