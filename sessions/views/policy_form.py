"""The form for one layer of a policy. Its fields follow from the settings' own types; a blank one sets nothing."""

import re
from collections.abc import Mapping
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from msgspec import inspect

from sessions.engine.policy import SETTINGS, InvalidSetting, check
from sessions.engine.presets import PRESETS

NONE = "none"  # sets an optional setting back to having no value, over a layer that gives it one
WORDS = {"true": True, "false": False, NONE: None}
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


class Setting(forms.CharField):
    def __init__(self, name: str) -> None:
        self.name, self.kind = name, inspect.type_info(SETTINGS[name])
        self.optional = isinstance(self.kind, inspect.UnionType)
        if isinstance(self.kind, inspect.UnionType):
            self.kind = self.kind.types[0]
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
        try:
            return check(self.name, WORDS.get(text, text) if self.values else _number(self.kind, text))
        except InvalidSetting:
            message = _("Choose one of the values.") if self.values else _("Enter from 1 to 16 numbers.")
            raise forms.ValidationError(message) from None


def _number(kind: inspect.Type, text: str) -> object:
    if isinstance(kind, inspect.VarTupleType):
        return [_number(kind.item_type, each) for each in re.findall(r"[^\s,，\[\]]+", text)]
    if isinstance(kind, inspect.IntType):
        digits = re.sub(r"\D", "", text) if GROUPED_DIGITS.fullmatch(text) else text
        return forms.IntegerField(min_value=kind.ge, max_value=kind.le).clean(digits)
    assert isinstance(kind, inspect.FloatType)
    value = forms.FloatField(min_value=kind.ge, max_value=kind.le).clean(text)
    if kind.lt is not None and not 0 < value < kind.lt:
        raise forms.ValidationError(_("Enter a number above 0 and below 1, such as 0.75."))
    return value


class LayerForm(forms.Form):
    def __init__(self, data: Mapping[str, Any] | None, stored: Mapping[str, object]) -> None:
        super().__init__(data, initial={name: written(value) for name, value in stored.items()})
        self.settings: dict[str, object] = dict(stored) if data is None else {}
        self.typed = {name: Setting(name) for name in SETTINGS}
        self.fields.update(self.typed)

    def show_for_blank(self, name: str, text: str) -> None:
        field = self.typed[name]
        if field.values:
            field.widget.choices = [("", f"({text})"), *((written(value), spoken(value)) for value in field.values)]
        else:
            field.widget.attrs["placeholder"] = text

    def clean(self) -> None:
        for name, text in list(self.cleaned_data.items()):
            try:
                self.settings |= {name: self.typed[name].parse(text)} if text else {}
            except forms.ValidationError as error:
                self.add_error(name, error)
