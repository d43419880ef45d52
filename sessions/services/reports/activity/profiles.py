"""A session's token profile: its requests over time, where its tokens are now, and what the planner makes of it."""

from collections import Counter
from datetime import datetime
from functools import lru_cache

from django.db.models import QuerySet
from msgspec import Struct, structs

from sessions.engine.conditions.budgets import budgets
from sessions.engine.conditions.economics import Figures
from sessions.engine.conditions.situation import Decision
from sessions.engine.history.ledger import Applied, Change
from sessions.engine.history.surface import Surface
from sessions.engine.index.frames import make_fold
from sessions.engine.insights.profile import Profile, profile
from sessions.engine.planning import planner, summaries
from sessions.engine.planning.pricing import price_change
from sessions.engine.planning.summaries import Schedule
from sessions.models import Branch, Request, Session
from sessions.services.archive.snapshots import Snapshot
from sessions.services.reports.transcripts import outlines
from sessions.services.reports.transcripts.outlines import Stamp

Purpose = Request.Purpose
EDGE = 4  # folded messages at each end that mark where the folds begin and end


class Point(Struct, gc=False):
    pk: int
    prompt: int
    unfolded: int
    cache_read: int
    revised: bool
    miss: str


class Course(Struct):
    """A conversation's answered requests, oldest first."""

    points: list[Point]
    prompts: list[int]
    unfolded: list[int]
    marked: list[int]  # positions of the points with a revision or a cache miss
    misses: dict[str, int]  # by cause
    cached_share: float | None


class Outlook(Struct):
    profile: Profile
    decision: Decision
    fold: Figures | None  # of a fold made now, with a guess at the size of its index
    summary: Schedule | None  # if summaries are in use


def requests_of(session: Session, branch: int | None = None, only: str = "") -> QuerySet[Request]:
    """Newest first; `only` may be "misses" or "revised"."""
    found = Request.objects.filter(session=session).order_by("-pk")
    found = {"misses": found.exclude(miss=""), "revised": found.filter(revised=True)}.get(only, found)
    return found if branch is None else found.filter(branch__number=branch)


def course(session: Session, branch: int | None = None) -> Course:
    """Of one branch, or of the main conversation through all of its branches."""
    return _course(Stamp.of(session), branch)


def outlook(session: Session, branch: int | None = None) -> Outlook:
    return _outlook(Stamp.of(session), branch)


def moments(points: list[Point]) -> dict[int, datetime]:
    """When each of these requests was sent, by its id. Reading a time is slow, so a course has none."""
    return dict(Request.objects.filter(pk__in=[point.pk for point in points]).values_list("pk", "at"))


@lru_cache(maxsize=16)
def _course(stamp: Stamp, branch: int | None) -> Course:
    found = Request.objects.filter(session=stamp.session_id, status=200).exclude(purpose__in=Request.OUTSIDE_HISTORY)
    if branch is not None:
        found = found.filter(branch__number=branch)
    elif Branch.objects.filter(session=stamp.session_id, aside=False).exists():  # a sub-agent's log may come alone
        found = found.filter(branch__aside=False)
    points = [Point(*row) for row in found.order_by("at", "pk").values_list(*Point.__struct_fields__)]
    prompts = [point.prompt for point in points]
    return Course(
        points=points,
        prompts=prompts,
        unfolded=[point.unfolded for point in points],
        marked=[position for position, point in enumerate(points) if point.revised or point.miss],
        misses=dict(Counter(point.miss for point in points if point.miss).most_common()),
        cached_share=sum(point.cache_read for point in points) / sum(prompts) if any(prompts) else None,
    )


@lru_cache(maxsize=16)
def _outlook(stamp: Stamp, branch: int | None) -> Outlook:
    snapshot = outlines.at_stamp(stamp, branch).snapshot
    situation = snapshot.situation
    summarizes = situation.summary_asked or (situation.policy.summaries and situation.can_summarize)
    schedule = summaries.schedule(situation) if summarizes else None
    brief = structs.replace(snapshot, situation=situation.on(_abridged(situation.surface)))
    return Outlook(profile(brief.situation), summaries.decide(situation), _estimate(brief), schedule)


def _abridged(surface: Surface) -> Surface:
    """The same pieces, over a history without the middle of what is folded: finding cuts walks all of it."""
    covered = surface.ledger.covered
    middle = set([message.slot for message in surface.history if message.slot in covered][EDGE:-EDGE])
    history = [message for message in surface.history if message.slot not in middle]
    brief = Surface(surface.ledger, surface.head, surface.binds, history)
    brief.unfolded = surface.unfolded
    return brief


def _estimate(snapshot: Snapshot) -> Figures | None:
    """A real index needs every message read, which is for a dry run to do."""
    situation = snapshot.situation
    surface = snapshot.surface
    if isinstance(selection := planner.choose(situation, "person"), Decision):
        return None
    sizes = budgets(situation)
    spoken = sum(message.spoken for message in selection.span)
    notes = surface.ledger.notes_tokens or min(sizes.notes, selection.tokens // 2)
    tokens = min(sizes.dialogue, surface.ledger.history_tokens + spoken) + notes
    frame = make_fold(selection, "", surface.ledger, snapshot.archive, own_tools=situation.own_context_tools)
    index = structs.replace(frame.sections[0], tokens=max(frame.tokens, tokens))
    fold = structs.replace(frame, sections=(index,))
    after = surface.under(surface.ledger.plus(Applied(0, Change(fold))))
    figures = price_change(situation, after)
    return figures if figures.after < figures.before else None
