"""The policy editor and its file import, for the user's own layer, a model pattern's, or a session's."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.functional import Promise
from django.utils.html import escape
from django.utils.http import urlencode
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from sessions.engine.conditions.policy import Policy, Resolved
from sessions.services.accounts import permissions
from sessions.services.policy import descriptions
from sessions.services.policy.policy_files import PolicyFile, read_policy
from sessions.services.proxy import recovery
from sessions.services.reports.costs import simulations
from sessions.services.reports.editor import policy_editor
from sessions.services.reports.editor.policy_editor import PolicyDraft, PolicyScope
from sessions.views import labels
from sessions.views.forms import queries
from sessions.views.forms.policy import EditorActionForm, LayerForm, PolicyFileForm, named, spoken
from sessions.views.shortcuts import SignedIn, back, wants_fragment

SOURCES = {
    "default": gettext_lazy("default"),
    "preset": gettext_lazy("from the preset"),
    "user": gettext_lazy("from your policy"),
    "model": gettext_lazy("from a model's layer"),
}


def scope_of(request: SignedIn, session_id: int | None) -> PolicyScope:
    model = "" if session_id else queries.text(request, "model")
    return policy_editor.scope(request.user, model, session_id)


def url_of(scope: PolicyScope, name: str = "policy") -> str:
    if scope.session:
        return reverse(f"session-{name}", args=[scope.session.pk])
    return reverse(name) + (f"?{urlencode({'model': scope.model})}" if scope.model else "")


def edit(request: SignedIn, session_id: int | None = None) -> HttpResponse:
    scope = scope_of(request, session_id)
    stored = policy_editor.stored(scope)
    sent = EditorActionForm.read(request)
    action = sent["action"]
    before = stored if sent["before"] is None else sent["before"]
    form = LayerForm(request.POST if request.method == "POST" else None, stored)
    valid = form.is_valid()
    draft = PolicyDraft(scope.model, scope.session_id, before, form.settings)
    if action == "reset":
        policy_editor.save(scope, {})
        return saved(request, scope)
    if valid and action == "save":
        return saved(request, scope, policy_editor.save_draft(request.user, draft))
    if valid and action == "simulate":
        job = simulations.start(request.user, scope.session, {"current": None}, draft)
        return redirect("simulation-run", job.pk)
    context = _context(scope, form) | {"stored": stored, "before": json.dumps(before), "redraw": action == "preset"}
    if wants_fragment(request):
        return render(request, "policy/checked.html", context)
    return render(request, "policy/edit.html", context, status=400 if form.errors else 200)


def saved(request: SignedIn, scope: PolicyScope, kept: Sequence[str] = ()) -> HttpResponse:
    """Back to the editor. `kept` are the settings that were changed elsewhere while its page was open."""
    messages.success(request, _("Saved. It takes effect with the next request."))
    if kept:
        notice = _(
            "These were changed elsewhere after you opened the editor, and stay as they were set there: %(names)s."
        )
        messages.warning(request, notice % {"names": ", ".join(kept)})
    return redirect(url_of(scope))


@require_POST
def forget(request: SignedIn, learned_id: int) -> HttpResponse:
    policy_editor.forget(request.user, learned_id)
    return _forgotten(request)


@require_POST
def forget_guesses(request: SignedIn, session_id: int) -> HttpResponse:
    recovery.forget_guesses(permissions.session_for(request.user, session_id, "own").pk)
    return _forgotten(request)


def _forgotten(request: SignedIn) -> HttpResponse:
    messages.success(request, _("Forgotten. If it still holds, the provider's next error will show it again."))
    return back(request, reverse("policy"))


def _context(scope: PolicyScope, form: LayerForm) -> dict[str, Any]:
    outlook = policy_editor.outlook(scope, form.settings)
    # A blank field stands for what lies below this layer, under the preset that is chosen in it.
    inherited = policy_editor.with_layer(scope, {"preset": outlook.resolved.policy.preset})
    below = policy_editor.with_layer(scope, {})
    thresholds = outlook.thresholds
    titles = {"limit": _("Limit"), "trigger": _("Trigger"), "target": _("Target"), "emergency": _("Emergency")}
    layers = [
        (layer, url_of(PolicyScope(scope.user, layer.model, layer.session)))
        for layer in policy_editor.other_layers(scope.user)
    ]
    return {
        "scope": scope,
        "session": scope.session,
        "form": form,
        "outlook": outlook,
        "here": url_of(scope),
        "import_url": url_of(scope, "policy-import"),
        "presets": _choices(scope, form, "preset", descriptions.PRESETS, descriptions.PRESET_NAMES, below.policy),
        "modes": _choices(scope, form, "mode", descriptions.MODES, descriptions.MODE_NAMES, below.policy),
        "groups": [_group(form, group, inherited) for group in descriptions.GROUPS],
        "thresholds": [
            (titles[n], getattr(thresholds, n), labels.SOURCES[getattr(thresholds, f"{n}_source")]) for n in titles
        ],
        "layers": layers,
        "guesses": scope.session and recovery.guesses(scope.session.pk),
        "learned_limits": policy_editor.learned_in(scope),
    }


def _group(form: LayerForm, group: descriptions.Group, inherited: Resolved) -> dict[str, Any]:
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
    scope: PolicyScope,
    form: LayerForm,
    name: str,
    texts: Mapping[str, Promise],
    titles: Mapping[str, Promise],
    below: Policy,
) -> list[tuple[str, object, object, bool]]:
    """Value, label, explanation and whether it is chosen. The user's own layer has only the defaults below it."""
    inherited = getattr(below, name)
    chosen = form.settings.get(name, "")
    if scope.name == "user":
        blank = None if chosen == inherited else inherited  # a choice that is left alone must come back as it is stored
        return [
            ("" if value == blank else value, titles.get(value, value), text, value == (chosen or inherited))
            for value, text in texts.items()
        ]
    same = _("As it is elsewhere, which is now: %(value)s.") % {"value": titles.get(inherited, inherited)}
    return [("", _("Inherit"), same, not chosen), *((v, titles.get(v, v), texts[v], v == chosen) for v in texts)]


def _with_code(text: Promise) -> SafeString:
    return mark_safe(re.sub("`([^`]+)`", r"<code>\1</code>", escape(str(text))))


def import_file(request: SignedIn, session_id: int | None = None) -> HttpResponse:
    """The first POST shows what the file would change; only the one from there changes it."""
    scope = scope_of(request, session_id)
    form = PolicyFileForm.of(request)
    context: dict[str, Any] = {"scope": scope, "session": scope.session, "editor": url_of(scope), "form": form}
    if form.is_valid():
        with form.catching(form.source):
            content = form.content()
            file = read_policy(content)
            context |= {"changes": _changes(scope, file), "file": file, "checked": base64.b64encode(content).decode()}
            if form.cleaned_data["checked"]:
                policy_editor.take_in(scope, file)
                return saved(request, scope)
    return render(request, "policy/import.html", context, status=form.status)


def _changes(scope: PolicyScope, file: PolicyFile) -> list[tuple[str, str, str, str]]:
    """For each setting that would change: its layer's model pattern, its name, its old value and its new."""
    changes = []
    for where, new in policy_editor.layers_in(scope, file):
        old = policy_editor.stored(where)
        for name in new | old:
            was, becomes = (named(name, layer[name]) if name in layer else "" for layer in (old, new))
            if was != becomes:
                changes.append((where.model, name, was, becomes))
    return changes
