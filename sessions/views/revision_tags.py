"""Tags and filters for what revisions and releases would do."""

from django import template
from django.template import RequestContext

from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.reports.proposals import layouts
from sessions.services.reports.transcripts.reader import Passage

register = template.Library()
register.filter("figures", layouts.figures)
register.filter("forecast", layouts.forecast)
register.simple_tag(layouts.queued_figures)
register.simple_tag(layouts.dry_runs)


@register.filter
def thinking_lost(passage: Passage, thinking_after: dict[int, int]) -> int:
    """With a release of this passage."""
    return thinking_after.get(passage.message.seq, 0) if thinking_after else 0


@register.simple_tag(takes_context=True)
def may_decide(context: RequestContext, session: Session) -> bool:
    return permissions.may(context["user"], session, "approve")
