"""Tags and filters that every template has."""

from datetime import datetime
from functools import cache
from typing import Any

from django import template
from django.template import RequestContext
from django.templatetags.static import static
from django.urls import reverse
from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from sessions.models import Session
from sessions.views import figures, navigation

register = template.Library()
for shown in (figures.tokens, figures.exact, figures.money, figures.percent, figures.duration):
    register.filter(shown)


@register.simple_tag
@cache
def icon(name: str) -> str:
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("icons.svg"), name)


@register.filter
def title_of(session: Session) -> str:
    return session.title or _("Session %(number)s") % {"number": session.pk}


@register.filter
def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


@register.filter
def ago(moment: datetime | None) -> str:
    if not moment:
        return figures.NONE
    seconds = (timezone.now() - moment).total_seconds()
    if seconds < 90:
        return _time(moment, _("just now"))
    if seconds < 7 * 86_400:
        return _time(moment, _("%(span)s ago") % {"span": figures.duration(seconds)})
    return _time(moment, formats.date_format(timezone.localtime(moment), _("M j, Y")))


@register.filter
def when(moment: datetime | None) -> str:
    return _time(moment, clock(moment)) if moment else figures.NONE


def clock(moment: datetime) -> str:
    return formats.date_format(timezone.localtime(moment), _("M j, H:i"))


def _time(moment: datetime, text: str) -> str:
    full = f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(timespec="seconds"), full, text)


@register.simple_tag
def meter(part: float, whole: float | None, tone: str = "") -> str:
    """A thin bar. With no tone, it warns as it fills. Put the figure beside it."""
    filled = min(max(part / whole, 0), 1) if whole else 0
    tone = tone or ("bad" if filled >= 0.9 else "warn" if filled >= 0.75 else "accent")
    bar = '<svg class="meter {}" aria-hidden="true"><rect width="{}%" height="100%"/></svg>'
    return format_html(bar, tone, round(100 * filled, 1))


@register.simple_tag(takes_context=True)
def menu(context: RequestContext, place: navigation.Place) -> list[dict[str, Any]]:
    user, match, session = context["user"], context.request.resolver_match, context.get("session")
    here = match.url_name if match else ""
    allowed = {"": True, "admin": user.is_superuser, "owner": session and session.owner_id == user.pk}
    within = {"sessions": "session", "settings": "settings"}

    def current(link: navigation.Link) -> bool:
        below = navigation.links_in(within[link.name]) if link.name in within else []  # type: ignore[arg-type]
        return any(here == one.name or here in one.also for one in (link, *below))

    arguments = [session.pk] if session and place == "session" else []
    shown = [link for link in navigation.links_in(place) if allowed[link.only]]
    return [{"link": link, "url": reverse(link.name, args=arguments), "current": current(link)} for link in shown]
