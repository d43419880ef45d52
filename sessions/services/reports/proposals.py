"""Revisions listed, and one laid out for review."""

from collections import Counter
from functools import lru_cache

from django.contrib.auth.models import User
from django.db.models import QuerySet
from msgspec import Struct, structs

from sessions.engine.conditions.cuts import Cuts
from sessions.engine.conditions.economics import Figures
from sessions.engine.history.ledger import Applied, Change, Section
from sessions.engine.history.messages import Message
from sessions.engine.history.surface import Surface
from sessions.models import Revision, Session, TierIndex
from sessions.services.accounts import permissions
from sessions.services.reports import outlines, transcripts
from sessions.services.reports.outlines import Cell, Outline, Stamp
from sessions.services.reports.transcripts import Passage
from sessions.services.revisions import reviews

Place = tuple[Message, int]
PAIRED = ("call", "result")


class Layout(Struct):
    outline: Outline  # of the branch as it was when the revision was planned
    change: Change
    before: list[Cell]  # the surface, by what the revision does to it
    after: list[Cell]
    leaving: list[Place]  # every item that it folds
    sizes: dict[int, int]  # the tokens of each call that it folds, with its result
    released: list[Place]
    staying: list[Place]  # although they precede the cut
    replaced: list[TierIndex]  # the earlier texts that its own takes the place of
    messages: int  # that it folds
    tail: int  # messages after the cut
    cuts: list[int]  # the slots at which the tail could start instead


def waiting(user: User) -> QuerySet[Revision]:
    """Proposals that this person can decide on, oldest first. Dry runs on imported sessions come last."""
    found = Revision.objects.filter(
        state=Revision.State.PROPOSED, session__in=permissions.sessions_for(user, "approve")
    )
    return found.select_related("session").defer("packed").order_by("-session__live", "created_at", "pk")


def approvable(user: User) -> QuerySet[Revision]:
    """Those among them that a running agent waits for."""
    return waiting(user).filter(session__live=True)


def decided(user: User) -> QuerySet[Revision]:
    found = Revision.objects.filter(session__in=permissions.sessions_for(user)).select_related("session", "decided_by")
    return found.exclude(state__in=(Revision.State.PROPOSED, Revision.State.SUPERSEDED)).defer("packed").order_by("-pk")


def listed(user: User, session_id: int | None, state: str) -> QuerySet[Revision]:
    """Newest first."""
    if session_id is None:
        found = Revision.objects.filter(session__in=permissions.sessions_for(user))
    else:
        found = permissions.session_for(user, session_id).revisions.all()
    return (found.filter(state=state) if state else found).select_related("branch").defer("packed").order_by("-pk")


def open_on(session: Session, branch: int, besides: Revision | None = None) -> Revision | None:
    found = session.revisions.filter(branch__number=branch, state__in=Revision.OPEN).first()
    return None if found == besides else found


def lay_out(revision: Revision) -> Layout:
    # What was planned does not change as its branch grows, so the session's version has no part in the key.
    stamp = Stamp.of(revision.session)._replace(version=0)
    return _lay_out(stamp, revision, revision.state, revision.branch_id, tuple(revision.session.pinned))


def leaving(layout: Layout, places: list[Place]) -> list[Passage]:
    passages = transcripts.glimpses(layout.outline, places)
    return [structs.replace(one, tokens=layout.sizes.get(one.part.item, one.tokens)) for one in passages]


def undo_figures(revision: Revision) -> Figures:
    return _undo_figures(Stamp.of(revision.session), revision)


@lru_cache(maxsize=8)
def _undo_figures(stamp: Stamp, revision: Revision) -> Figures:
    return reviews.undo_figures(revision)


@lru_cache(maxsize=8)
def _lay_out(stamp: Stamp, revision: Revision, *changes_with: object) -> Layout:
    preview = reviews.preview(revision)
    outline = Outline(preview.snapshot)
    change = preview.change
    situation = preview.snapshot.situation
    surface = situation.surface
    fold = change.fold
    scale = situation.meter.scale
    after = surface.under(surface.ledger.plus(Applied(revision.number, change)))
    cuts = Cuts(situation)
    cut = outline.positions.get(fold.cut, 0) if fold else 0
    kept = [m for m in outline.line[len(cuts.opening) : cut] if m.slot not in after.ledger.covered]
    released = {release.item for release in change.releases}
    return Layout(
        outline=outline,
        change=change,
        before=outlines.merged(_fates(surface, after, change), scale),
        after=outlines.merged(_fates(after, after, Change()), scale),
        leaving=_items(preview.leaving),
        sizes=_sizes(preview.leaving, scale),
        released=[
            (message, place)
            for message, place in (_places(outline.line) if released else ())
            if message.parts[place].item in released and message.parts[place].kind != "call"
        ],
        staying=_items(kept),
        replaced=list(TierIndex.objects.filter(newer__revision=revision).order_by("revision__number")),
        messages=len(preview.leaving),
        tail=len(outline.line) - cut,
        cuts=cuts.choices(),
    )


def _places(messages: list[Message]) -> list[Place]:
    return [(message, place) for message in messages for place, part in enumerate(message.parts) if part.item]


def _items(messages: list[Message]) -> list[Place]:
    """A call and its result are one item, for which the larger stands."""
    found: dict[object, Place] = {}
    for message, place in _places(messages):
        part = message.parts[place]
        key = part.item if part.kind in PAIRED else (message.seq, place)
        if key not in found or part.tokens > found[key][0].parts[found[key][1]].tokens:
            found[key] = message, place
    return list(found.values())


def _sizes(messages: list[Message], scale: float) -> dict[int, int]:
    sizes = Counter[int]()
    for part in (part for message in messages for part in message.parts if part.kind in PAIRED):
        sizes[part.item] += round(part.tokens * scale)
    return sizes


def _fates(surface: Surface, after: Surface, change: Change) -> list[Cell]:
    cells = [Cell("kept", surface.fixed, None)]
    released = {release.item for release in change.releases}
    leaves = "summarized" if change.fold and change.fold.summary else "folded"
    fate = "kept"
    for piece in surface.pieces:
        message = piece.message
        gone = 0
        if message:
            fate = leaves if change.fold and message.slot in after.ledger.covered else "kept"
            if released and fate == "kept":
                gone = sum(p.tokens for p in surface.shown(piece) if p.item in released and p.kind != "call")
        elif isinstance(piece.ours, Section):  # a note shares the fate of the message before it
            fate = "summary" if piece.ours.summary else "index"
        seq = message.seq if message else None
        cells += [Cell("released", gone, seq), Cell(fate, piece.tokens - gone, seq)]
    return cells
