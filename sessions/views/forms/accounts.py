"""Signing in, and the settings pages."""

from typing import Any

from django import forms
from django.conf import settings
from django.utils.translation import gettext_lazy as _

from sessions.services.retention.expiry import LONGEST_RETENTION
from sessions.views.forms.base import ButtonForm, PageForm

THEMES = ("light", "dark")
NO_COMPLETION = {"autocomplete": "off"}
ANSWERS = [("yes", "yes"), ("no", "no")]


def _password(autocomplete: str, attrs: dict[str, object] | None = None, **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": autocomplete} | (attrs or {}))
    return forms.CharField(strip=False, widget=widget, **options)


def _answer() -> forms.TypedChoiceField:
    return forms.TypedChoiceField(choices=ANSWERS, coerce=lambda text: text == "yes", empty_value=None, required=False)


class SignInForm(PageForm):
    name = forms.CharField(
        label=_("Name"),
        widget=forms.TextInput(
            {"autocomplete": "username", "autocapitalize": "none", "spellcheck": "false", "autofocus": True}
        ),
    )
    password = _password("current-password", label=_("Password"))


class NewPasswordForm(PageForm):
    password = _password(
        "new-password",
        {"minlength": 12},
        label=_("New password"),
        help_text=_("At least 12 characters, and not a common one."),
    )
    again = _password("new-password", label=_("The same again"))


class ChangePasswordForm(NewPasswordForm):
    current = _password("current-password", label=_("Current password"))


class TokenForm(PageForm):
    name = forms.CharField(
        label=_("Name"),
        max_length=100,
        widget=forms.TextInput(NO_COMPLETION | {"placeholder": _("What will use it")}),
    )
    kind = forms.ChoiceField(
        label=_("Opens"),
        choices=[("api", _("API and MCP")), ("gateway", _("Gateway"))],
        help_text=_(
            "An API token reads and changes your sessions. "
            "A gateway token, which an agent can see, only sends requests."
        ),
    )


class NewUserForm(PageForm):
    name = forms.CharField(
        label=_("Name"), max_length=150, widget=forms.TextInput(NO_COMPLETION | {"autocapitalize": "none"})
    )
    admin = forms.BooleanField(label=_("Admin"), required=False)


class UserForm(ButtonForm):
    name = forms.CharField()


class ChangeUserForm(UserForm):
    admin = _answer()
    active = _answer()


class PreferencesForm(ButtonForm):
    language = forms.ChoiceField(choices=settings.LANGUAGES, required=False)
    theme = forms.ChoiceField(choices=[(name, name) for name in (*THEMES, "system")], required=False)


class RetentionForm(PageForm):
    """Without `days`, as from the button beside it, retention is turned off."""

    days = forms.IntegerField(
        label=_("Delete sessions after this many idle days"),
        required=False,
        widget=forms.NumberInput({"min": 1, "max": LONGEST_RETENTION, "required": True}),
    )


class PurgeForm(PageForm):
    secret = forms.CharField(
        label=_("The exact text"),
        help_text=_("Images, encoded attachments and earlier backups are not searched."),
        widget=forms.Textarea(NO_COMPLETION | {"class": "mono", "rows": 2, "minlength": 8, "spellcheck": "false"}),
    )
    confirmed = forms.BooleanField(required=False)
