"""Where did the tokens go?"""

from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

from sessions.engine.conditions.thresholds import Thresholds
from sessions.engine.history.messages import Message
from sessions.engine.insights.profile import Largest
from sessions.services.archive.branches import Route
from sessions.services.proxy import obstacles
from sessions.services.reports.activity import profiles, remedies
from sessions.services.reports.activity.profiles import Course
from sessions.services.reports.costs import quotas, savings
from sessions.services.reports.proposals import layouts
from sessions.services.reports.transcripts import reader
from sessions.services.revisions import plans
from sessions.views import charts, effects, formats, labels
from sessions.views.session_page import SessionPage, session_page
from sessions.views.shortcuts import SignedIn, address
from sessions.views.tags import clock

SHOWN_TOOLS = 8
SHOWN_QUEUED = 20


def profile(request: SignedIn, session_id: int) -> HttpResponse:
    here = session_page(request, session_id)
    session = here.session
    outline = here.outline
    course = profiles.course(session, here.branch)
    outlook = profiles.outlook(session, here.branch)
    situation = outline.snapshot.situation
    found = outlook.profile
    named = (*situation.pinned, *outline.ledger.queued)
    held = [outline.items[item] for item in sorted(named)[:SHOWN_QUEUED] if item in outline.items]
    kinds = {labels.label_for(kind, "part").text: tokens for kind, tokens in found.by_kind.items()}
    waiting = layouts.open_on(session, outline.snapshot.branch)
    previews = layouts.previews(session, outline.snapshot.branch)
    return here.render(
        "session/profile.html",
        situation=situation,
        outlook=outlook,
        quota=quotas.of(session),
        next_step=_next_step(session.pk, outline.snapshot.route, outlook.decision.reason),
        fold_options=[option for option in found.fold_options if option.tokens],
        open=waiting,
        previews=previews,
        releases_offered=any(one and one.kind == "release" for one in (waiting, *previews)),
        preparing=plans.is_preparing(session.pk),
        course=course,
        chart=_chart(here, course, situation.thresholds) if len(course.points) > 1 else None,
        keys=[("diamond", "fold", _("Revision"))] * session.live + [("ring", "warn", _("Cache miss"))],
        earlier=outline.compacted_from,
        strip=here.strip(outline.strip),
        by_kind=_ranked(kinds, found.tokens),
        by_tool=_ranked(dict(list(found.by_tool.items())[:SHOWN_TOOLS]), found.tokens),
        largest=reader.glimpses(outline, [_place(outline.message(one.seq), one) for one in found.largest]),
        held=reader.glimpses(outline, held),
        queued=len(outline.ledger.queued),
        wait=outline.states.wait,
        **effects.on_profile(session),
    )


def _next_step(session_id: int, route: Route, reason: str) -> str:
    """What ends the planner's wait."""
    if reason == "no_way_back":
        return remedies.translated(session_id, obstacles.of_tools(route), _).remedy
    return str(labels.NEXT_STEPS.get(reason, ""))


def _place(message: Message, largest: Largest) -> tuple[Message, int]:
    alike = (n for n, part in enumerate(message.parts) if (part.item, part.kind) == (largest.item, largest.kind))
    return message, max(alike, key=lambda place: message.parts[place].tokens)


def _ranked(tokens: dict[Any, int], total: int) -> list[tuple[charts.Bar, float, str]]:
    rows = sorted(tokens.items(), key=lambda row: -row[1])
    return charts.ranked([charts.Bar(name, size, note=formats.percent(size / (total or 1))) for name, size in rows])


def _chart(here: SessionPage, course: Course, thresholds: Thresholds) -> dict[str, Any]:
    points = course.points
    requests = address("requests", here.session.pk)
    marked = [course.marked[n] for n in charts.spread(len(course.marked), charts.MOST_MARKERS)]
    named = (*marked, *charts.spread(len(points), charts.MOST_STOPS), *charts.spread(len(points), 5))
    moments = profiles.moments([points[position] for position in named])

    def url(position: int) -> str:
        return f"{requests}{points[position].pk}/"

    def marker(position: int) -> charts.Marker:
        point = points[position]
        said = [_("Revision") if point.revised else _("Cache miss"), clock(moments[point.pk])]
        if point.miss:
            said.append(_("Cache missed: %(cause)s") % {"cause": labels.label_for(point.miss, "miss")})
        look = ("fold", "diamond") if point.revised else ("warn", "ring")
        return charts.Marker(position, point.prompt, "\n".join(said), *look, url(position))

    series = [charts.Series(_("Prompt sent"), course.prompts, filled=True)]
    if here.session.live:
        series.append(charts.Series(_("Unfolded history"), course.unfolded, "muted", dashed=True))
    elif folded := savings.prompts(here.session):
        sizes = [folded.get(point.pk, point.prompt) for point in points]
        series.append(charts.Series(_("With foldctl, estimated"), sizes, "fold", dashed=True))
    rules = [charts.Rule(_("Trigger"), thresholds.trigger)]
    if thresholds.limit:
        rules.append(charts.Rule(_("Limit"), thresholds.limit, "bad"))
    if here.outline.snapshot.situation.policy.timing == "threshold":
        rules.append(charts.Rule(_("Target"), thresholds.target))
    return charts.lines(
        _("Prompt per request"),
        series,
        name=lambda position: clock(moments[points[position].pk]),
        url=url,
        rules=rules,
        markers=[marker(position) for position in marked],
    )
