"""Tags and filters that every template has."""

import json
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any
from urllib.parse import urlencode

from django import template
from django.template import RequestContext
from django.templatetags.static import static
from django.urls import reverse
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from sessions.agents.clients import TITLES
from sessions.engine.history import quotes
from sessions.engine.history.messages import clean
from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.reports.activity import listings, troubles
from sessions.services.reports.activity.listings import ListedSession
from sessions.services.reports.proposals import layouts
from sessions.services.reports.transcripts.reader import Passage
from sessions.views import errors, formats, labels, markup, navigation

METER_TONES = ((0.9, "bad"), (0.75, "warn"), (0, "accent"))
HTMX_CONFIG = {
    # The Content-Security-Policy allows nothing inline.
    "includeIndicatorStyles": False,
    "allowEval": False,
    "allowScriptTags": False,
    "attributesToSettle": [],
    "defaultSettleDelay": 0,
    # No transcript is left in the browser's storage; Back loads the page again.
    "historyCacheSize": 0,
    "refreshOnHistoryMiss": True,
    # Links inside a boosted form stay ordinary links.
    "disableInheritance": True,
    # A form comes back with its errors under a 4xx status. updates.js turns the other errors into toasts.
    "responseHandling": [{"code": "204", "swap": False}, {"code": "...", "swap": True}],
}

register = template.Library()
for shown in (formats.tokens, formats.exact, formats.money, formats.percent, formats.duration):
    register.filter(shown)
register.filter("label", labels.label_for)
register.filter(markup.markdown)
register.filter(markup.highlight)
register.filter(markup.output)
register.filter(quotes.plain)
register.simple_tag(markup.linked)
register.filter(errors.translated)
register.filter(errors.stored_error)
register.filter("figures", layouts.figures)
register.filter("forecast", layouts.forecast)
register.simple_tag(layouts.queued_figures)


@register.simple_tag
@cache
def icon(name: str) -> str:
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("icons.svg"), name)


@register.simple_tag
def htmx_config() -> str:
    return json.dumps(HTMX_CONFIG)


@register.simple_block_tag
def highlighted(content: str, query: str) -> str:
    return markup.highlight(content, query)


@register.simple_block_tag
def anchored(content: str) -> str:
    """The content, with its first match as the place to scroll to; nothing if it shows none."""
    return SafeString(content.replace(markup.MARK, '<mark id="match">', 1)) if markup.MARK in content else ""


@register.filter
def search_query(text: str) -> str:
    return f"?{urlencode({'q': text})}" if text else ""


@register.filter
def title_of(session: Session) -> str:
    return session.title or _("Session %(number)s") % {"number": session.pk}


@register.filter
def agent_name(agent: str) -> str:
    return TITLES.get(agent, agent)


@register.filter
def folder(project: str, names: dict[str, str] | None = None) -> str:
    """`names` is from `listings.project_names`, which a page has as `project_names`."""
    if names and project in names:
        return names[project]
    return project.replace("\\", "/").rstrip("/").rpartition("/")[2] or project


@register.filter
def within(text: str, project: str) -> str:
    """With the project's folder left out of the paths in it."""
    return text.replace(f"{project}/", "") if project.strip("/") else text


@register.filter
def job_name(kind: str) -> labels.Label:
    return labels.label_for(kind, "job")


@register.filter
def cleaned(value: object) -> str:
    """A value out of a model's JSON, which may be of any type or size."""
    return clean(str(value)[:1000])


@register.filter
def listed(value: object) -> list[object]:
    return [value]


@register.filter
def item_name(name: object) -> str:
    """An item's or a tier's id as its address has it, or nothing if this is not one."""
    bare = str(name).strip("§")
    return bare if bare.isascii() and bare.replace("-", "").isalnum() else ""


@register.filter
def moment(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds > 0 else None


@register.filter
def minus(value: float, other: float) -> float:
    return value - other


@register.simple_tag
def badge(code: str, table: str) -> str:
    found = labels.label_for(code, table)
    return format_html('<span class="badge {}">{}{}</span>', found.tone, icon(found.icon), found.text)


@register.simple_tag(takes_context=True)
def session_frame(context: RequestContext) -> dict[str, object]:
    """What the head of each of a session's pages shows."""
    session = context["session"]
    return {
        "listed": listings.described([session])[0],
        "troubles": troubles.of_session(session),
        "damaged": session.damaged.count() if session.format else 0,
        "may_approve": permissions.may(context["user"], session, "approve"),
    }


@register.filter
def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


@register.filter
def ago(moment: datetime | None) -> str:
    if not moment:
        return formats.NONE
    seconds = (timezone.now() - moment).total_seconds()
    if seconds < 90:
        return _time(moment, _("just now"))
    if seconds < 7 * 86_400:
        return _time(moment, _("%(span)s ago") % {"span": formats.duration(seconds)})
    return _time(moment, date_format(timezone.localtime(moment), _("M j, Y")))


@register.filter
def when(moment: datetime | None) -> str:
    return _time(moment, clock(moment)) if moment else formats.NONE


def clock(moment: datetime) -> str:
    recent = timezone.now() - moment < timedelta(days=90)
    return date_format(timezone.localtime(moment), _("M j, H:i") if recent else _("M j, Y, H:i"))


def _time(moment: datetime, text: str) -> str:
    full = f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(timespec="seconds"), full, text)


@register.simple_tag
def meter(part: float, whole: float | None, tone: str = "") -> str:
    """A thin bar. With no tone, it warns as it fills. Put the figure beside it."""
    filled = min(max(part / whole, 0), 1) if whole else 0
    tone = tone or next(name for least, name in METER_TONES if filled >= least)
    bar = '<svg class="meter {}" aria-hidden="true"><rect width="{}%" height="100%"/></svg>'
    return format_html(bar, tone, round(100 * filled, 1))


@register.simple_tag(takes_context=True)
def menu(context: RequestContext, name: str) -> list[dict[str, Any]]:
    user = context["user"]
    session = context.get("session")
    match = context.request.resolver_match
    here = match.url_name if match else ""
    allowed = {"": True, "admin": user.is_superuser, "owner": session and session.owner_id == user.pk}
    arguments = [session.pk] if session and name == "session" else []
    return [
        {"link": link, "url": reverse(link.name, args=arguments), "current": here in link.url_names}
        for link in navigation.MENUS[name]
        if allowed[link.only]
    ]


@register.filter
def thinking_lost(passage: Passage, thinking_after: dict[int, int]) -> int:
    """Returns the tokens of thinking that releasing this passage would drop."""
    return thinking_after.get(passage.message.seq, 0) if thinking_after else 0


@register.simple_tag(takes_context=True)
def may_decide(context: RequestContext, session: Session) -> bool:
    return permissions.may(context["user"], session, "approve")


@register.filter
def failing_ids(rows: list[ListedSession]) -> set[int]:
    listed = Session.objects.filter(pk__in=[row.session.pk for row in rows])
    return {each.session.pk for each in troubles.of_sessions(listed) if each.session and each.is_failure}
