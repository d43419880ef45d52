"""What the forms share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import msgspec
from django import forms
from django.http import HttpRequest

from sessions.errors import InvalidField, NotFound, Refused
from sessions.services.policy.policy_text import BadPolicy
from sessions.views.errors import translated

LARGEST_NUMBER = 2**31 - 1  # that every database takes


class NumberField(forms.IntegerField):
    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=0, max_value=LARGEST_NUMBER, **options)

    def to_python(self, value: Any) -> int | None:
        if not str(value).isascii():  # int() takes the digits of every script
            raise forms.ValidationError(self.error_messages["invalid"], code="invalid")
        return super().to_python(value)


class ListField(forms.MultipleChoiceField):
    """The values of several checkboxes, which a service checks."""

    def valid_value(self, value: str) -> bool:
        return value.isprintable()


class PageForm(forms.Form):
    """A form that a person fills in, and gets back with its errors."""

    @classmethod
    def of(cls, request: HttpRequest) -> Self:
        return cls(request.POST, request.FILES) if request.method == "POST" else cls()

    @property
    def status(self) -> int:
        return 400 if self.errors else 200

    @contextmanager
    def catching(self, field: str) -> Iterator[None]:
        """Show a service's error beside this field, unless it names another. A lack of rights passes through."""
        try:
            yield
        except NotFound:
            raise
        except BadPolicy as error:
            self.add_error(field, forms.ValidationError(list(map(translated, error.problems))))
        except Refused as error:
            self.add_error(error.field if isinstance(error, InvalidField) else field, translated(error.text))


class ButtonForm(forms.Form):
    """Buttons and hidden fields. Nothing is typed, so there is no field to show an error beside."""

    @classmethod
    def read(cls, request: HttpRequest) -> dict[str, Any]:
        form = cls(request.POST if request.method == "POST" else request.GET)
        if not form.is_valid():
            raise Refused("The form did not arrive whole. Reload the page and try again.")
        return form.cleaned_data


class VersionField(forms.CharField):
    """The values that a page showed, by name, in JSON. None if the form has no such field."""

    def to_python(self, value: Any) -> Any:
        try:
            return msgspec.json.decode(value or "null", type=dict[str, Any] | None)
        except (msgspec.DecodeError, RecursionError):
            raise forms.ValidationError("") from None


class VersionForm(ButtonForm):
    shown = VersionField(required=False)
