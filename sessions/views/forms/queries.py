"""Query strings. A link may be old or mistyped, so a bad value counts as absent and the page still opens."""

from typing import Any

from django import forms
from django.http import HttpRequest

from sessions.engine.history.messages import clean
from sessions.views.forms.base import NumberField

LONGEST_TEXT = 500


class TextField(forms.CharField):
    def to_python(self, value: Any) -> str:
        return clean(str(value or "")[:LONGEST_TEXT]).strip()


class Query(forms.Form):
    @classmethod
    def read(cls, request: HttpRequest) -> dict[str, Any]:
        """Each field's value, or else its initial one."""
        form = cls(request.GET)
        form.full_clean()
        return {name: form.cleaned_data.get(name, field.initial) for name, field in form.fields.items()}


class BranchQuery(Query):
    branch = NumberField()


class SessionQuery(Query):
    session = NumberField()


class ArchiveQuery(Query):
    at = NumberField()


class TextQuery(Query):
    offset = NumberField(initial=0)


class GroupQuery(Query):
    show = TextField(initial="")


class InspectorQuery(Query):
    all = forms.BooleanField(initial=False)


class OverviewQuery(Query):
    days = NumberField()
    unit = TextField(initial="")


class PolicyQuery(Query):
    model = TextField(initial="")


class SignInQuery(Query):
    next = forms.CharField(initial="")


class JobQuery(Query):
    state = TextField(initial="")
    kind = TextField(initial="")


class DecisionQuery(SessionQuery):
    mark = TextField(initial="")


class AuditQuery(SessionQuery):
    action = TextField(initial="")


class SessionListQuery(Query):
    q = TextField(initial="")
    project = TextField(initial="")
    agent = TextField(initial="")
    model = TextField(initial="")
    source = TextField(initial="")
    size = NumberField(initial=0)
    cost = NumberField(initial=0)
    sort = TextField(initial="active")
    reverse = forms.BooleanField(initial=False)


class SearchQuery(SessionQuery):
    q = TextField(initial="")
    role = TextField(initial="")
    tool = TextField(initial="")
    state = TextField(initial="")
    # With `session`, where the last response stopped.
    seq = NumberField(initial=0)
    found = NumberField(initial=0)
    batch = NumberField(initial=0)
