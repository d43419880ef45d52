"""Editing a policy, reading one from a file, and simulating some."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from msgspec import inspect

from sessions.engine.conditions.policy import MODEL_NAME, PRESETS, SETTINGS, InvalidSetting, check
from sessions.errors import InvalidField
from sessions.services.policy import descriptions
from sessions.services.policy.policy_files import kind_of
from sessions.services.policy.policy_text import MAX_POLICY_BYTES
from sessions.services.policy.providers import Model, listings
from sessions.views.forms.base import ButtonForm, ListField, NumberField, PageForm, VersionForm

NONE = "none"  # sets an optional setting back to having no value, over a layer that gives it one
LITERALS = {"true": True, "false": False, NONE: None}
GROUPED_DIGITS = re.compile(r"\d{1,3}([,_ ]\d{3})+")


def written(value: object) -> str:
    """A value as a field holds it."""
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value).removesuffix(".0")


def spoken(value: object) -> str:
    """A value as a page shows it."""
    if type(value) is int:
        return f"{value:,}"
    return {"true": _("yes"), "false": _("no"), NONE: _("none")}.get(text := written(value), text)


def named(setting: str, value: object) -> str:
    """Like `spoken`, with a mode's or a preset's name in the viewer's language."""
    names = {"mode": descriptions.MODE_NAMES, "preset": descriptions.PRESET_NAMES}.get(setting, {})
    return str(names.get(str(value), spoken(value)))


class SettingField(forms.CharField):
    def __init__(self, name: str) -> None:
        self.name = name
        self.kind = kind_of(name)
        self.optional = isinstance(inspect.type_info(SETTINGS[name]), inspect.UnionType)
        values: list[object] = list(PRESETS) if name == "preset" else list(getattr(self.kind, "values", ()))
        if isinstance(self.kind, inspect.BoolType):
            values = [True, False, *[None] * self.optional]
        self.values = values
        widget = forms.Select if values else forms.TextInput
        attributes = {"autocomplete": "off", "aria-describedby": f"about-{name} from-{name}"}
        super().__init__(required=False, widget=widget(attributes))

    def parse(self, text: str) -> object:
        if self.optional and text.lower() in (NONE, _("none")):
            return None
        if self.name == "same_as":
            return _model_name(text)
        try:
            return check(self.name, LITERALS.get(text, text) if self.values else _number(self.kind, text))
        except InvalidSetting:
            message = _("Choose one of the values.") if self.values else _("Enter from 1 to 16 numbers.")
            raise forms.ValidationError(message) from None


def _model_name(text: str) -> str:
    if not (re.match(MODEL_NAME, text) and listings(Model(text))):
        raise forms.ValidationError(_("The built-in list has no such model. Set its window and prices instead."))
    return text


def _number(kind: inspect.Type, text: str) -> object:
    if isinstance(kind, inspect.VarTupleType):
        return [_number(kind.item_type, each) for each in re.findall(r"[^\s,，\[\]]+", text)]
    if isinstance(kind, inspect.IntType):
        return _whole_number(kind, text)
    assert isinstance(kind, inspect.FloatType)
    value = forms.FloatField(min_value=kind.ge, max_value=kind.le).clean(text)
    if kind.lt is not None and not 0 < value < kind.lt:
        raise forms.ValidationError(_("Enter a number above 0 and below 1, such as 0.75."))
    return value


def _whole_number(kind: inspect.IntType, text: str) -> object:
    not_whole = _("Enter a whole number with no point or unit, such as 50000 or 50,000.")
    if "." in text:  # Django would read 50.000 as fifty
        raise forms.ValidationError(not_whole)
    digits = re.sub(r"\D", "", text) if GROUPED_DIGITS.fullmatch(text) else text
    return forms.IntegerField(min_value=kind.ge, max_value=kind.le, error_messages={"invalid": not_whole}).clean(digits)


class LayerForm(forms.Form):
    """One layer of a policy. Its fields follow from the settings' own types; a blank one sets nothing."""

    def __init__(self, data: Mapping[str, Any] | None, stored: Mapping[str, object]) -> None:
        super().__init__(data, initial={name: written(value) for name, value in stored.items()})
        self.settings: dict[str, object] = dict(stored) if data is None else {}
        self.typed = {name: SettingField(name) for name in SETTINGS}
        self.fields.update(self.typed)

    def show_for_blank(self, name: str, text: str) -> None:
        field = self.typed[name]
        if field.values:
            field.widget.choices = [("", f"({text})"), *((written(value), spoken(value)) for value in field.values)]
        else:
            field.widget.attrs["placeholder"] = text

    def complaint(self, name: str) -> str:
        """A field's errors for someone who cannot see its choices."""
        choices = ", ".join(map(written, self.typed[name].values))
        return f"Choose one of {choices}." if choices else " ".join(map(str, self.errors[name]))

    def clean(self) -> None:
        for name, text in list(self.cleaned_data.items()):
            try:
                if text:
                    self.settings[name] = self.typed[name].parse(text)
            except forms.ValidationError as error:
                self.add_error(name, error)


class EditorActionForm(VersionForm):
    action = forms.CharField(required=False)


class PolicyFileForm(PageForm):
    file = forms.FileField(
        label=gettext_lazy("File"),
        help_text=gettext_lazy(
            "history-fold's config.json, a YAML file with fold-context's options, or foldctl's own settings by name."
        ),
        required=False,
        allow_empty_file=True,
    )
    text = forms.CharField(
        label=gettext_lazy("Or paste it"),
        required=False,
        strip=False,
        widget=forms.Textarea({"class": "mono", "rows": 12, "spellcheck": "false"}),
    )
    checked = forms.CharField(required=False)  # the file that was previewed, in base64

    @property
    def source(self) -> str:
        """The field that the policy came in."""
        return "file" if self.files else "text"

    def content(self) -> bytes:
        if checked := self.cleaned_data["checked"]:
            try:
                return base64.b64decode(checked)
            except ValueError:
                raise InvalidField("file", "The file did not arrive whole. Read it again.") from None
        if not (upload := self.cleaned_data["file"]):
            return str(self.cleaned_data["text"]).encode()
        if upload.size > MAX_POLICY_BYTES:
            raise InvalidField(
                "file",
                "A policy file has at most {limit:,} bytes. For an agent's log, use Import.",
                limit=MAX_POLICY_BYTES,
            )
        return bytes(upload.read())


class SimulationForm(PageForm):
    policy = ListField(required=False)
    like = NumberField(required=False)  # an earlier simulation, whose policies to take


class AdoptForm(ButtonForm):
    label = forms.CharField(required=False, strip=False)
    scope = forms.ChoiceField(choices=[("session", "session")], required=False)
