"""Query strings. A link may be old or mistyped, so a bad value counts as absent and the page still opens."""

from contextlib import suppress
from typing import Any, cast

from django import forms
from django.http import HttpRequest

from sessions.engine.history.messages import clean
from sessions.views.forms.base import NumberField

LONGEST_TEXT = 500
LINE_BREAK = "↵"


class TextField(forms.CharField):
    def to_python(self, value: Any) -> str:
        return clean(str(value or "")[:LONGEST_TEXT]).strip()


class SearchField(TextField):
    """A search box holds one line, so it shows a line break as a sign."""

    def to_python(self, value: Any) -> str:
        return super().to_python(str(value or "").replace("\r\n", "\n").replace(LINE_BREAK, "\n"))


def number(request: HttpRequest, name: str) -> int | None:
    with suppress(forms.ValidationError):
        return cast(int, NumberField().clean(request.GET.get(name)))
    return None


def text(request: HttpRequest, name: str) -> str:
    return TextField().to_python(request.GET.get(name))


class QueryForm(forms.Form):
    """For a page that takes several values."""

    @classmethod
    def read(cls, request: HttpRequest) -> dict[str, Any]:
        """Each field's value, or else its initial one."""
        form = cls(request.GET)
        form.full_clean()
        return {name: form.cleaned_data.get(name, field.initial) for name, field in form.fields.items()}


class ArchiveQuery(QueryForm):
    at = NumberField()
    page = NumberField()
    near = NumberField(initial=0)  # with no page: the message to find one for
    view = forms.ChoiceField(choices={"conversation": "conversation"}, initial="")
    # What a search found there.
    q = SearchField(initial="")
    part = NumberField()
    match = NumberField(initial=0)  # its offset in that part


class JumpQuery(QueryForm):
    to = TextField(initial="")
    seq = NumberField()  # if `to` is a message's number

    def clean(self) -> dict[str, Any]:
        typed = self.cleaned_data.get("to", "").removeprefix("#")
        return self.cleaned_data | {"seq": int(typed)} if typed.isdecimal() else self.cleaned_data


class TextQuery(QueryForm):
    offset = NumberField(initial=0)
    before = NumberField(initial=0)  # in place of `offset`: where the page is to end
    q = SearchField(initial="")


class SignInQuery(QueryForm):
    next = forms.CharField(initial="")


class InspectorQuery(QueryForm):
    all = forms.BooleanField(initial=False)


class JobQuery(QueryForm):
    state = TextField(initial="")
    kind = TextField(initial="")


class SessionListQuery(QueryForm):
    q = TextField(initial="")
    project = TextField(initial="")
    agent = TextField(initial="")
    model = TextField(initial="")
    source = TextField(initial="")
    size = NumberField(initial=0)
    cost = NumberField(initial=0)
    sort = TextField(initial="active")
    reverse = forms.BooleanField(initial=False)


class SearchQuery(QueryForm):
    q = SearchField(initial="")
    mode = forms.ChoiceField(choices={"newest": "newest"}, initial="best")
    project = TextField(initial="")
    role = TextField(initial="")
    tool = TextField(initial="")
    state = TextField(initial="")
    since = forms.DateField()
    until = forms.DateField()
    skip = NumberField(initial=0)  # the hits that the page has already
    shown = NumberField(initial=0)  # the hits that the page had when it was left
