"""A user's archive as a whole: its size, how long it is kept, and purging a secret."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from sessions.services.archive import disk
from sessions.services.retention import expiry, purges
from sessions.views import versions
from sessions.views.forms.accounts import PurgeForm, RetentionForm
from sessions.views.shortcuts import SignedIn


def data(request: SignedIn) -> HttpResponse:
    days = expiry.retention(request.user)
    context = {
        "use": disk.use_of(request.user),
        "disk": disk.disk() if request.user.is_superuser else None,
        "days": days,
        "form": RetentionForm(initial={"days": days}),
        "purge_form": PurgeForm(),
        "expired": days and expiry.expired(request.user.pk, days).count(),
    }
    return render(request, "settings/data.html", context)


def retention(request: SignedIn) -> HttpResponse:
    """A GET shows what the choice would delete; only the POST from there makes it."""
    form = RetentionForm(request.POST if request.method == "POST" else request.GET)
    days = form.cleaned_data["days"] if form.is_valid() else None
    if days is not None:
        with form.catching("days"):
            expiry.checked_retention(days)
    if form.errors:
        return render(request, "settings/retention.html", {"form": form}, status=form.status)
    if request.method != "POST":
        expired = days and expiry.expired(request.user.pk, days).count()
        return render(request, "settings/retention.html", {"form": form, "days": days, "expired": expired})
    versions.retention(request.user, days).check(request)
    expiry.set_retention(request.user, days)
    messages.success(request, _("Retention is on.") if days else _("Sessions are kept until you delete them."))
    return redirect("data")


@require_POST
def purge(request: SignedIn) -> HttpResponse:
    """The first POST shows what would change; only the one from there changes it."""
    form = PurgeForm.of(request)
    preview = None
    if form.is_valid():
        with form.catching("secret"):
            if form.cleaned_data["confirmed"]:
                return _purged(request, purges.purge(request.user, form.cleaned_data["secret"]))
            preview = purges.preview(request.user, form.cleaned_data["secret"])
    context = {"purge_form": form, "preview": preview}
    return render(request, "settings/purge_preview.html", context, status=form.status)


def _purged(request: SignedIn, purged: purges.Purged) -> HttpResponse:
    if purged.sessions:
        done = _("Purged. Messages changed: %(messages)s. Sessions changed: %(sessions)s.")
        messages.success(request, done % {"messages": purged.messages, "sessions": purged.sessions})
    else:
        messages.success(request, _("That text is in none of your sessions. It will be kept out of them."))
    if not purged.scoured:
        messages.warning(request, _("The database's files may still hold the old text. Purge it again later."))
    return redirect("data")
