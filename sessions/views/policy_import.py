"""Reading a policy file, uploaded or pasted: first what it would change, and then the change."""

import base64
import binascii
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.utils.translation import gettext as _

from sessions.errors import Refused
from sessions.logs.policies import BadPolicy, PolicyFile, read_policy
from sessions.logs.policy_text import MAX_POLICY_BYTES
from sessions.services.policy import tuning
from sessions.services.policy.tuning import Scope
from sessions.views.errors import translated
from sessions.views.pages import SignedIn
from sessions.views.policy import scope_of, url_of
from sessions.views.policy_form import spoken


def read(request: SignedIn, session_id: int | None = None) -> HttpResponse:
    at = scope_of(request, session_id)
    context: dict[str, Any] = {
        "at": at,
        "session": at.session,
        "editor": url_of(at),
        "text": request.POST.get("text", ""),
    }
    if request.method != "POST":
        return render(request, "policy/import.html", context)
    try:
        data = _sent(request)
        file = read_policy(data)
        changes = _changes(at, file)
    except (BadPolicy, Refused) as error:
        problems = error.problems if isinstance(error, BadPolicy) else [error.text]
        return render(
            request, "policy/import.html", context | {"problems": list(map(translated, problems))}, status=400
        )
    if "checked" in request.POST:
        tuning.take_in(at, file)
        messages.success(request, _("Saved. It takes effect with the next request."))
        return redirect(url_of(at))
    shown = {"file": file, "ignored": list(map(translated, file.ignored)), "checked": base64.b64encode(data).decode()}
    return render(request, "policy/import.html", context | shown | {"changes": changes})


def _sent(request: SignedIn) -> bytes:
    if "checked" in request.POST:
        try:
            return base64.b64decode(request.POST["checked"])
        except (binascii.Error, ValueError):
            raise Refused("The file did not arrive whole. Read it again.") from None
    if not (upload := request.FILES.get("file")):
        return request.POST.get("text", "").encode()
    if (upload.size or 0) > MAX_POLICY_BYTES:
        raise Refused(
            "A policy file has at most {limit:,} bytes. For an agent's log, use Import.", limit=MAX_POLICY_BYTES
        )
    return bytes(upload.read())


def _changes(at: Scope, file: PolicyFile) -> list[tuple[str, str, str, str]]:
    """For each setting that would change: its layer's model pattern, its name, its old value and its new."""
    changes = []
    for where, new in tuning.layers_in(at, file):
        old = tuning.stored(where)
        for name in new | old:
            was, becomes = (spoken(layer[name]) if name in layer else "" for layer in (old, new))
            changes += [(where.model, name, was, becomes)] if was != becomes else []
    return changes


urlpatterns = [
    path("policy/import/", read, name="policy-import"),
    path("sessions/<int:session_id>/policy/import/", read, name="session-policy-import"),
]
