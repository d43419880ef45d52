"""The policy editor, for the user's own layer, a model pattern's, or a session's."""

import re
from collections.abc import Mapping
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse
from django.utils.functional import Promise
from django.utils.html import escape
from django.utils.http import urlencode
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from sessions.engine.policy import Policy, Resolved
from sessions.services.policy import comparing, explanations, tuning
from sessions.services.policy.tuning import Scope
from sessions.views import words
from sessions.views.navigation import Link
from sessions.views.pages import SignedIn, back
from sessions.views.policy_form import LayerForm, spoken

SOURCES = {
    "default": gettext_lazy("default"),
    "preset": gettext_lazy("from the preset"),
    "user": gettext_lazy("from your policy"),
    "model": gettext_lazy("from a model's layer"),
}
MODES = {"auto": gettext_lazy("Automatic"), "review": gettext_lazy("Review"), "off": gettext_lazy("Off")}


def scope_of(request: SignedIn, session_id: int | None) -> Scope:
    return tuning.scope(request.user, "" if session_id else request.GET.get("model", ""), session_id)


def url_of(at: Scope, name: str = "policy") -> str:
    if at.session:
        return reverse(f"session-{name}", args=[at.session.pk])
    return reverse(name) + (f"?{urlencode({'model': at.model})}" if at.model else "")


def edit(request: SignedIn, session_id: int | None = None) -> HttpResponse:
    at = scope_of(request, session_id)
    stored, action = tuning.stored(at), request.POST.get("action")
    form = LayerForm(request.POST if request.method == "POST" else None, stored)
    valid = form.is_valid()
    if action == "reset" or (valid and action == "save"):
        tuning.save(at, {} if action == "reset" else form.settings)
        messages.success(request, _("Saved. It takes effect with the next request."))
        return redirect(url_of(at))
    if valid and action == "simulate":
        job = comparing.start(request.user, at.session, {"current": None, "draft": tuning.strategy(at, form.settings)})
        return redirect("simulation-run", job.pk)
    context = _context(at, form) | {"stored": stored, "redraw": action == "preset"}
    if "HX-Request" in request.headers:
        return render(request, "policy/checked.html", context)
    return render(request, "policy/edit.html", context, status=400 if form.errors else 200)


@require_POST
def forget(request: SignedIn, learned_id: int) -> HttpResponse:
    tuning.forget(request.user, learned_id)
    messages.success(request, _("Forgotten. If it still holds, the provider's next error will show it again."))
    return back(request, reverse("policy"))


def _context(at: Scope, form: LayerForm) -> dict[str, Any]:
    outlook = tuning.outlook(at, form.settings)
    # A blank field stands for what lies below this layer, under the preset that is chosen in it.
    inherited, below = tuning.with_layer(at, {"preset": outlook.resolved.policy.preset}), tuning.with_layer(at, {})
    lines = outlook.lines
    labels = {"limit": _("Limit"), "trigger": _("Trigger"), "target": _("Target"), "emergency": _("Emergency")}

    layers = [(layer, url_of(Scope(at.user, layer.model, layer.session))) for layer in tuning.other_layers(at.user)]
    return {
        "at": at, "session": at.session, "form": form, "outlook": outlook,
        "here": url_of(at), "import_url": url_of(at, "policy-import"),
        "presets": _choices(at, form, "preset", explanations.PRESETS, {}, below.policy),
        "modes": _choices(at, form, "mode", explanations.MODES, MODES, below.policy),
        "groups": [_group(form, group, inherited) for group in explanations.GROUPS],
        "lines": [(labels[n], getattr(lines, n), words.SOURCES[getattr(lines, f"{n}_source")]) for n in labels],
        "layers": layers, "lessons": tuning.lessons(at.user),
    }  # fmt: skip


def _group(form: LayerForm, group: explanations.Group, inherited: Resolved) -> dict[str, Any]:
    rows = [_row(form, name, text, inherited) for name, text in group.settings.items()]
    wrong = any(row["field"].errors for row in rows)
    return {"group": group, "rows": rows, "set": sum(row["set"] for row in rows), "wrong": wrong}


def _row(form: LayerForm, name: str, text: Promise, inherited: Resolved) -> dict[str, Any]:
    is_set = name in form.settings
    source = SOURCES[inherited.sources.get(name, "default")]
    instead = spoken(getattr(inherited.policy, name))
    form.show_for_blank(name, instead)
    return {"field": form[name], "about": _with_code(text), "set": is_set, "source": source, "instead": instead}


def _choices(
    at: Scope, form: LayerForm, name: str, texts: Mapping[str, Promise], labels: Mapping[str, Promise], below: Policy
) -> list[tuple[str, object, object, bool]]:
    """Value, label, explanation and whether it is chosen. The user's own layer has only the defaults below it."""
    inherited, chosen = getattr(below, name), form.settings.get(name, "")
    if at.name == "user":
        return [("" if v == inherited else v, labels.get(v, v), texts[v], v == (chosen or inherited)) for v in texts]
    same = _("As it is elsewhere, which is now: %(value)s.") % {"value": labels.get(inherited, inherited)}
    return [("", _("Inherit"), same, not chosen), *((v, labels.get(v, v), texts[v], v == chosen) for v in texts)]


def _with_code(text: Promise) -> SafeString:
    return mark_safe(re.sub("`([^`]+)`", r"<code>\1</code>", escape(str(text))))


urlpatterns = [
    path("policy/", edit, name="policy"),
    path("policy/learned/<int:learned_id>/forget/", forget, name="forget-learned"),
    path("sessions/<int:session_id>/policy/", edit, name="session-policy"),
]
links = [
    Link("tune", 30, "policy", gettext_lazy("Policy"), "sliders", also=("policy-import",)),
    Link("session", 60, "session-policy", gettext_lazy("Policy"), "sliders", ("session-policy-import",), "owner"),
]
