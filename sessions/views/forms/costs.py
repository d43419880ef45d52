from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from sessions.services.reports.costs.cost_scopes import Period, Scope
from sessions.views.forms.base import NumberField, PageForm

FILTERS = ("project", "agent", "model", "source", "session")


class DayField(forms.DateField):
    widget = forms.DateInput({"type": "date"})


class ScopeForm(PageForm):
    days = NumberField(required=False)
    since = DayField(label=_("From"), required=False)
    until = DayField(label=_("To"), required=False)
    project = forms.CharField(required=False, strip=False)
    agent = forms.CharField(required=False, strip=False)
    model = forms.CharField(required=False, strip=False)
    source = forms.ChoiceField(required=False, choices=[("live", _("Live")), ("imported", _("Imported"))])
    session = NumberField(required=False)
    unit = forms.ChoiceField(required=False, choices=[("dollars", _("In dollars")), ("tokens", _("In tokens"))])

    scope: Scope

    def clean(self) -> dict[str, Any]:
        """An empty project, agent or model asks for the sessions that name none."""
        given = self.cleaned_data
        named = {name: given[name] for name in ("project", "agent", "model") if name in self.data and name in given}
        with self.catching("since"):
            period = Period.of(timezone.get_current_timezone(), *map(given.get, ("days", "since", "until")))
            self.scope = Scope(period, source=given.get("source") or None, session=given.get("session"), **named)
        return given
