"""What needs me, and what has been saved."""

import time
from datetime import UTC, datetime
from typing import Any

from django.contrib.auth.models import User
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django_htmx.http import trigger_client_event

from sessions.services.accounts import callers, permissions
from sessions.services.reports.activity import listings, overviews, troubles
from sessions.services.reports.activity.overviews import Savings
from sessions.services.reports.costs import quotas, savings
from sessions.services.reports.costs.cost_scopes import Scope
from sessions.services.reports.proposals import layouts
from sessions.services.transfer import import_jobs
from sessions.views import charts, effects, formats
from sessions.views.forms import queries
from sessions.views.shortcuts import SignedIn
from sessions.views.tags import clock, title_of

PERIODS = {1: gettext_lazy("24 hours"), 7: gettext_lazy("7 days"), 30: gettext_lazy("30 days")}
USUAL_DAYS = 7
SHOWN = 6
SHOWN_TROUBLES = 12


def overview(request: SignedIn) -> HttpResponse:
    user = request.user
    running = overviews.running_jobs(user)[:3]
    needs = _needs(user)
    if not permissions.sessions_for(user).exists():
        first_steps = {"places": import_jobs.usual_places(user), "run": callers.command(user, "run", "claude")}
        return render(request, "welcome.html", needs | first_steps | {"running": running})
    days = queries.number(request, "days") or USUAL_DAYS
    if days not in PERIODS:
        days = USUAL_DAYS
    course = overviews.running_totals(user, days * 24)
    totals = course[-1][1]
    live = list(overviews.latest(user, live=True)[:SHOWN])
    subscribed = any(session.subscription and session.owner_id == user.pk for session in live)
    unit = queries.text(request, "unit") or ("tokens" if subscribed else "dollars")
    in_money = unit != "tokens" and totals.baseline_cost > 0
    saving = savings.within(permissions.sessions_for(user, "own"), Scope())
    context = {
        "running": running,
        "live": live,
        "recent": listings.described(live or list(overviews.latest(user, live=False)[:SHOWN])),
        "saving": saving,
        "saving_in_money": saving and saving.recorded_dollars and unit != "tokens",
        "periods": PERIODS,
        "days": days,
        "subscribed": subscribed,
        "quotas": quotas.latest(user),
        "in_money": in_money,
        "only_demo": overviews.only_demo(user),
        "totals": totals,
        "chart": _savings(course, in_money) if totals.calls else None,
        **effects.on_overview(user, datetime.fromtimestamp(course[0][0], UTC)),
    }
    return render(request, "overview.html", needs | context)


def _needs(user: User) -> dict[str, Any]:
    """For parts/needs.html."""
    found = troubles.of_user(user)
    waiting = layouts.approvable(user)
    needs = {
        "troubles": found[:SHOWN_TROUBLES],
        "trouble_count": len(found),
        "failing": any(each.is_failure for each in found),
        "waiting": waiting.exclude(pk__in=[each.proposal.pk for each in found if each.proposal])[:SHOWN],
        "waiting_count": waiting.count(),
        "paused": layouts.paused(user)[:SHOWN],
    }
    return needs | {"needed": any(needs.values())}


def pulse(request: SignedIn) -> HttpResponse:
    """Open pages ask this every few seconds. The minute is part of the stamp because pages say how long ago."""
    waiting = layouts.approvable(request.user)
    stamp = overviews.stamp(request.user, queries.number(request, "session"))
    news: dict[str, object] = {"stamp": f"{stamp}.{time.time() // 60:.0f}", "waiting": waiting.count()}
    if newest := waiting.reverse().first():
        news["newest"] = {
            "id": newest.pk,
            "title": _("A proposal awaits your approval"),
            "body": title_of(newest.session),
            "url": reverse("revision", args=[newest.session_id, newest.number]),
        }
    return trigger_client_event(HttpResponse(status=204), "pulse", news)


def _savings(course: list[tuple[float, Savings]], in_money: bool) -> dict[str, Any]:
    course = course[max(0, next(at for at, (_, totals) in enumerate(course) if totals.calls) - 2) :]
    fields = ("baseline_cost", "cost", "saved") if in_money else ("baseline", "sent", "saved_tokens")
    without, spent, saved = ([getattr(totals, field) for _, totals in course] for field in fields)
    return charts.lines(
        _("Spent and saved, added up over time"),
        [
            charts.Series(_("Net saved") if in_money else _("Tokens not sent"), saved, "good", filled=True),
            charts.Series(_("With foldctl"), spent),
            charts.Series(_("Without foldctl, estimated"), without, "muted", dashed=True),
        ],
        name=lambda position: clock(datetime.fromtimestamp(course[position][0], UTC)),
        shown=formats.money if in_money else formats.tokens,
    )
