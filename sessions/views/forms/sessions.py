"""Changing sessions, and deciding on their revisions."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from sessions.views.forms.base import ButtonForm, ListField, NumberField, PageForm


class RenameForm(PageForm):
    title = forms.CharField(label=_("Title"), max_length=200)


class ShareForm(PageForm):
    name = forms.CharField(
        widget=forms.TextInput(
            {
                "class": "grow",
                "list": "others",
                "aria-label": _("Name"),
                "placeholder": _("Name"),
                "autocomplete": "off",
            }
        )
    )
    level = forms.ChoiceField(
        choices=[("view", _("Can view")), ("approve", _("Can view and approve"))],
        widget=forms.Select({"aria-label": _("What they can do")}),
    )


class ReleaseForm(ButtonForm):
    item = forms.CharField(max_length=64)


class CancelForm(ButtonForm):
    item = NumberField()


class PinForm(ButtonForm):
    """The button that was pressed holds the item's number."""

    pin = NumberField(required=False)
    unpin = NumberField(required=False)

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        return data | {"item": data.get("pin") or data.get("unpin") or 0, "pinned": bool(data.get("pin"))}


class ReworkForm(PinForm):
    """With neither a pin nor a cut, it asks for a fresh plan."""

    cut = NumberField(required=False)
    page = NumberField(required=False)


class DecisionForm(ButtonForm):
    revision = ListField(required=False)
    verdict = forms.ChoiceField(choices=[("approve", "approve"), ("reject", "reject"), ("discard", "discard")])

    def clean_revision(self) -> list[tuple[int, int]]:
        """Each is written as session.number."""
        number = NumberField().clean
        parts = [name.partition(".") for name in self.cleaned_data["revision"]]
        return [(number(session), number(revision)) for session, _dot, revision in parts]
