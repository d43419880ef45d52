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
from sessions.errors import Stale
from sessions.services.accounts import permissions
from sessions.services.policy import descriptions, policies
from sessions.services.policy.policy_files import read_policy
from sessions.services.proxy import recovery
from sessions.services.reports.costs import simulations
from sessions.services.reports.editor import policy_editor
from sessions.services.reports.editor.policy_editor import PolicyDraft, PolicyScope, Settings
from sessions.views import labels, versions
from sessions.views.forms import queries
from sessions.views.forms.policy import EditorActionForm, LayerForm, PolicyFileForm, named, spoken, written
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


def draft_url(scope: PolicyScope, draft: PolicyDraft) -> str:
    """The editor, filled in with a draft. static/updates.js makes the same address of a form that is left."""
    fields = {name: written(value) for name, value in draft.settings.items()}
    where = {"model": scope.model} if scope.model else {}
    query = urlencode(where | {"shown": json.dumps(draft.before)} | fields)
    return f"{url_of(scope).partition('?')[0]}?{query}"


def edit(request: SignedIn, session_id: int | None = None) -> HttpResponse:
    scope = scope_of(request, session_id)
    stored = policy_editor.stored(scope)
    sent = EditorActionForm.read(request)
    posted = request.method == "POST"
    action = sent["action"] if posted else ""
    is_draft = not posted and sent["shown"] is not None
    form = LayerForm(request.POST or request.GET if posted or is_draft else None, stored)
    valid = form.is_valid()
    draft = PolicyDraft(
        scope.model, scope.session_id, stored if sent["shown"] is None else sent["shown"], form.settings
    )
    version = versions.policy(request.user, scope.session, [scope.model])
    if action == "reset":
        version.check(request)
        policy_editor.save(scope, {})
        return saved(request, scope)
    if valid and action == "save":
        return save_draft(request, draft)
    if valid and action == "simulate":
        job = simulations.start(request.user, scope.session, {"current": None}, draft)
        return redirect("simulation-run", job.pk)
    context = _context(scope, form) | {"redraw": action == "preset"}
    if wants_fragment(request):
        return render(request, "policy/checked.html", context)
    # The page names each clash, so the form that it holds has shown those values.
    clashes = draft.clashes(stored) if valid else []
    shown = {name: value for name, value in draft.before.items() if name not in clashes}
    shown |= {name: stored[name] for name in clashes if name in stored}
    context |= {
        "version": version,
        "shown": json.dumps(shown),
        "is_draft": is_draft,
        "clashes": [versions.describe_setting(name, stored.get(name)) for name in clashes],
    }
    return render(request, "policy/edit.html", context, status=400 if form.errors else 200)


def save_draft(request: SignedIn, draft: PolicyDraft) -> HttpResponse:
    """On a clash, the editor comes back with the draft, and names it."""
    scope = draft.scope(request.user)
    try:
        return saved(request, scope, policy_editor.save_draft(request.user, draft))
    except Stale:
        return redirect(draft_url(scope, draft))


def saved(request: SignedIn, scope: PolicyScope, kept: Sequence[str] = ()) -> HttpResponse:
    """Back to the editor. `kept` are the settings that were changed elsewhere while its page was open."""
    messages.success(request, _("Saved. It takes effect with the next request."))
    if policy_editor.matches_nothing(scope):
        messages.warning(request, _("No session so far has a model that matches %(model)s.") % {"model": scope.model})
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
    recovery.forget_guesses(permissions.session_for(request.user, session_id, "own").pk, request.user)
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
        "groups": [_group(form, group, inherited, outlook.unused) for group in descriptions.GROUPS],
        "thresholds": [
            (titles[n], getattr(thresholds, n), labels.SOURCES[getattr(thresholds, f"{n}_source")]) for n in titles
        ],
        "layers": layers,
        "guesses": scope.session and recovery.guesses(scope.session.pk),
        "learned_limits": policy_editor.learned_in(scope),
    }


def _group(form: LayerForm, group: descriptions.Group, inherited: Resolved, unused: set[str]) -> dict[str, Any]:
    rows = [_row(form, name, text, inherited, unused) for name, text in group.settings.items()]
    return {
        "group": group,
        "rows": rows,
        "set": sum(row["set"] for row in rows),
        "wrong": any(row["field"].errors for row in rows),
        "unused": all(row["unused"] for row in rows),
    }


def _row(form: LayerForm, name: str, text: Promise, inherited: Resolved, unused: set[str]) -> dict[str, Any]:
    is_set = name in form.settings
    source = SOURCES[inherited.sources.get(name, "default")]
    instead = spoken(getattr(inherited.policy, name))
    form.show_for_blank(name, instead)
    return {
        "field": form[name],
        "about": _with_code(text),
        "set": is_set,
        "unused": name in unused and not is_set and name not in form.errors,
        "source": source,
        "instead": instead,
    }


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
            layers = policy_editor.layers_in(scope, file)
            version = versions.policy(request.user, scope.session, [where.model for where, _settings in layers])
            context |= {
                "changes": [
                    row for where, new in layers for row in changes(where.model, policy_editor.stored(where), new)
                ],
                "file": file,
                "checked": base64.b64encode(content).decode(),
                "version": version,
            }
            if form.cleaned_data["checked"]:
                version.check(request)
                policy_editor.take_in(scope, file)
                return saved(request, scope)
    return render(request, "policy/import.html", context, status=form.status)


def changes(model: str, old: Settings, new: Settings) -> list[tuple[str, ...]]:
    """For policy/changes.html: each setting that differs, with its layer's model pattern and both its values."""
    return [
        (model, name, *(named(name, layer[name]) if name in layer else "" for layer in (old, new)))
        for name in policies.differing(new, old)
    ]
