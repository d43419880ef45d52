"""Template filters for failed requests: a session's, what a status means, and what to do about it."""

from typing import NamedTuple

from django import template
from django.utils.translation import gettext as _

from sessions.models import Request, Session
from sessions.services.reports.activity import request_health
from sessions.services.reports.activity.listings import Listed

register = template.Library()


class Explanation(NamedTuple):
    cause: str
    advice: str


@register.filter
def failing(session: Session) -> list[request_health.Failing]:
    return request_health.failing(Session.objects.filter(pk=session.pk)) if session.live else []


@register.filter
def failing_ids(rows: list[Listed]) -> set[int]:
    listed = Session.objects.filter(pk__in=[row.session.pk for row in rows])
    return {each.request.session_id for each in request_health.failing(listed)}


@register.filter
def explained(status: int) -> Explanation:
    cause, advice = _texts(status)
    return Explanation(cause if status == Request.BROKEN else f"{cause} ({status})", advice)


def _texts(status: int) -> tuple[str, str]:
    match status:
        case 401 | 403:
            return _("Access refused"), _("Check the agent's key or login. foldctl passes it on unchanged.")
        case 402:
            return _("Payment required"), _("Check the credit on your account with the provider.")
        case 404:
            return _("Not found"), _("Check the model's name and the upstream's address.")
        case 429:
            return _("Rate limit or quota reached"), _("Wait for the limit to reset, or check your plan.")
        case 502 | 504:
            return _("No answer from the provider"), _("Run foldctl doctor to check the way to the upstream.")
        case Request.BROKEN:
            return _("The reply broke off"), _("Have the agent try again. If it goes on, run foldctl doctor.")
        case _ if status >= 500:
            return _("The provider failed"), _("It may be overloaded or down. Have the agent try again later.")
    return _("Request refused"), _("The agent was given the provider's own error, which says why.")
