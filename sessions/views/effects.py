"""Is folding hurting?"""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from sessions.models import Session
from sessions.services.reports.costs import effects
from sessions.services.reports.editor import policy_editor
from sessions.views import versions
from sessions.views.forms import queries
from sessions.views.forms.base import ButtonForm
from sessions.views.session_page import session_page
from sessions.views.shortcuts import SignedIn, back, page_of

SHOWN = 5
LISTED = 50


class PresetForm(ButtonForm):
    preset = forms.CharField(max_length=40)


def on_profile(session: Session) -> dict[str, Any]:
    """For effects/session.html."""
    if not (found := effects.of_session(session)):
        return {}
    subjects = effects.subjects(session)
    preset = effects.more_cautious(session.user_id, session)
    return {"effects": found, "subjects": subjects[:SHOWN], "more": len(subjects) > SHOWN, "preset": preset}


def on_overview(user: User, since: datetime) -> dict[str, Any]:
    """For effects/overview.html."""
    return {"overall": effects.overall(user, since), "preset": effects.more_cautious(user.pk)}


def listing(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    session = here.session
    revision = queries.number(request, "revision") or 0
    after = effects.after_each(session, [revision]).get(revision)
    page = page_of(request, after.subjects if after else effects.subjects(session), LISTED)
    return here.render(
        "effects/listing.html",
        effects=after.effects if after else effects.of_session(session),
        revision=revision if after else None,
        page=page,
        subjects=list(page),
        preset=effects.more_cautious(session.user_id, session),
    )


@require_POST
def use_preset(request: SignedIn, session_id: int | None = None) -> HttpResponse:
    scope = policy_editor.scope(request.user, "", session_id)
    preset = PresetForm.read(request)["preset"]
    versions.preset(request.user, scope.session).check(request)
    effects.use_preset(scope, preset)
    messages.success(request, _("The preset is now %(preset)s, from the next request on.") % {"preset": preset})
    return back(request)
