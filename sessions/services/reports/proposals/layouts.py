"""Revisions listed, and one laid out for review."""

from collections import Counter
from functools import lru_cache

from django.contrib.auth.models import User
from django.db.models import BigIntegerField, Prefetch, Q, QuerySet
from django.db.models.functions import Coalesce
from msgspec import Struct, structs

from sessions.engine.conditions.cuts import Cuts
from sessions.engine.conditions.economics import Figures
from sessions.engine.conditions.situation import MARGIN, Plan, Situation
from sessions.engine.history import ranges
from sessions.engine.history.ledger import Applied, Change, DroppedThinking, Section
from sessions.engine.history.messages import Message
from sessions.engine.history.surface import Surface
from sessions.engine.planning import planner, releases
from sessions.engine.planning.pricing import price_change
from sessions.models import Revision, Session, TierIndex
from sessions.services.accounts import permissions
from sessions.services.archive import snapshots
from sessions.services.reports.proposals import losses
from sessions.services.reports.proposals.losses import Dialogue, Volume
from sessions.services.reports.transcripts import outlines, reader
from sessions.services.reports.transcripts.outlines import Cell, Outline, Stamp
from sessions.services.reports.transcripts.reader import Passage
from sessions.services.revisions import lifecycle, reviews

Place = tuple[Message, int]
PAIRED = ("call", "result")
UNLISTED = (Revision.State.PROPOSED, Revision.State.SUPERSEDED, Revision.State.DISCARDED)
# A fold has fallen behind once the prompt that it leaves has grown by this share, and by this many tokens.
BEHIND_SHARE = 0.25
BEHIND_TOKENS = 2_000


class Strips(Struct):
    before: list[Cell]  # the surface, by what the revision does to it
    after: list[Cell]


class Forecast(Struct):
    """What a pending revision would do if it applied now."""

    figures: Figures
    strips: Strips
    arrived: int  # messages, since it was planned
    behind: bool  # one planned now would remove a good deal more
    undoable: bool
    undo_room: int | None  # the tokens by which history can grow until it is not; None if no limit is known
    near_limit: bool


class Layout(Struct):
    outline: Outline  # of the branch as it was when the revision was planned
    change: Change
    dialogue: list[Dialogue]
    volume: Volume
    leaving: list[Place]  # every item that it folds
    sizes: dict[int, int]  # the tokens of each call that it folds, with its result
    released: list[Place]
    staying: list[Place]  # although they precede the cut
    replaced: list[TierIndex]  # the earlier texts that its own takes the place of
    messages: int  # that it folds
    tail: int  # messages after the cut


def waiting(user: User) -> QuerySet[Revision]:
    """Proposals that this person can decide on, oldest first. Dry runs on imported sessions come last."""
    found = Revision.objects.filter(
        state=Revision.State.PROPOSED, session__in=permissions.sessions_for(user, "approve")
    )
    rivals = Prefetch("branch__revisions", Revision.unsettled(), to_attr="pending")
    return _for_lists(found).prefetch_related(rivals).order_by("-session__live", "created_at", "pk")


def approvable(user: User) -> QuerySet[Revision]:
    """Returns the proposals that this person can decide on and that a running agent waits for: none `is_trial`."""
    return waiting(user).filter(Q(dry_run=False) | Q(kind="release"), session__live=True)


def decided(user: User) -> QuerySet[Revision]:
    found = Revision.objects.filter(session__in=permissions.sessions_for(user)).select_related("session", "decided_by")
    return found.exclude(state__in=UNLISTED).defer("packed").order_by("-pk")


def paused(user: User) -> QuerySet[Session]:
    """The sessions that this person could resume, the most recent first."""
    return permissions.sessions_for(user, "approve").filter(paused=True).order_by("-active_at")


def listed(user: User, session_id: int | None, state: str) -> QuerySet[Revision]:
    """Newest first."""
    if session_id is None:
        found = Revision.objects.filter(session__in=permissions.sessions_for(user))
    else:
        found = permissions.session_for(user, session_id).revisions.all()
    found = found.filter(state=state) if state else found.exclude(state=Revision.State.DISCARDED)
    return _for_lists(found).order_by("-pk")


def _for_lists(found: QuerySet[Revision]) -> QuerySet[Revision]:
    """With all that `_stamp` needs, so that figures which have not changed cost no query."""
    settings = Coalesce("session__owner__account__version", 0, output_field=BigIntegerField())
    return found.select_related("session", "branch").defer("packed").annotate(settings=settings)


def _stamp(revision: Revision) -> Stamp:
    session = revision.session
    settings = getattr(revision, "settings", None)
    return Stamp.of(session) if settings is None else Stamp(session.pk, session.epoch, session.version, settings)


def open_on(session: Session, branch: int) -> Revision | None:
    """The revision that the planner waits on. A dry run is none until it is approved."""
    return next((one for one in _pending(session, branch) if not one.is_preview), None)


def previews(session: Session, branch: int) -> list[Revision]:
    return [one for one in _pending(session, branch) if one.is_preview]


def successor(revision: Revision) -> Revision | None:
    """The newest pending revision of its branch that was made after it."""
    return _pending(revision.session, revision.branch.number).filter(number__gt=revision.number).first()


def _pending(session: Session, branch: int) -> QuerySet[Revision]:
    return session.revisions.filter(branch__number=branch, state__in=Revision.OPEN).order_by("-number")


def forecast(revision: Revision) -> Forecast | None:
    if revision.state not in Revision.OPEN:
        return None
    return _forecast(_stamp(revision), revision, revision.branch.number)


def figures(revision: Revision) -> Figures:
    """Returns a revision's figures: today's while it can still apply, and otherwise those that it stored."""
    current = forecast(revision) if revision.state in Revision.OPEN and revision.session.live else None
    return current.figures if current else lifecycle.figures_of(revision)


def strips(revision: Revision) -> Strips:
    current = forecast(revision)
    return current.strips if current else _past_strips(_settled(revision), revision, revision.state)


def replacement(revision: Revision) -> str:
    """Exactly what the model reads in place of what leaves."""
    change = lifecycle.change_of(revision)
    return change.fold.text if change.fold else "\n".join(release.text for release in change.releases)


def queued_figures(session: Session, branch: int | None) -> Figures | None:
    """What the queued releases would do if they applied now."""
    snapshot = outlines.outline(session, branch).snapshot
    plan = planner.plan(snapshot.situation, "release", snapshot.archive)
    return plan.figures if isinstance(plan, Plan) else None


def thinking_after(session: Session, branch: int | None) -> dict[int, int]:
    """By seq, the later thinking that goes for good if that message changes."""
    return _thinking_after(session, branch, session.epoch, session.version)


@lru_cache(maxsize=16)
def _thinking_after(session: Session, branch: int | None, *changes_with: int) -> dict[int, int]:
    outline = outlines.outline(session, branch)
    surface = outline.snapshot.surface
    found = {}
    later = 0
    for piece in reversed(surface.pieces) if surface.binds else ():
        if piece.message:
            found[piece.message.seq] = round(later * outline.snapshot.situation.meter.scale)
            later += sum(part.tokens for part in surface.shown(piece) if part.kind == "thinking")
    return found


def lay_out(revision: Revision) -> Layout:
    return _lay_out(_settled(revision), revision, revision.state, revision.branch_id, tuple(revision.session.pinned))


def _settled(revision: Revision) -> Stamp:
    """What was planned does not change as its branch grows, so the session's version has no part in the key."""
    return _stamp(revision)._replace(version=0)


def leaving(layout: Layout, places: list[Place]) -> list[Passage]:
    passages = reader.glimpses(layout.outline, places)
    return [structs.replace(one, tokens=layout.sizes.get(one.part.item, one.tokens)) for one in passages]


def undo_figures(revision: Revision) -> Figures:
    return _undo_figures(_stamp(revision), revision)


@lru_cache(maxsize=8)
def _undo_figures(stamp: Stamp, revision: Revision) -> Figures:
    return reviews.undo_figures(revision)


@lru_cache(maxsize=8)
def _lay_out(stamp: Stamp, revision: Revision, *changes_with: object) -> Layout:
    preview = reviews.preview(revision)
    outline = Outline(preview.snapshot)
    change = preview.change
    situation = preview.snapshot.situation
    archive = preview.snapshot.archive
    surface = situation.surface
    fold = change.fold
    scale = situation.meter.scale
    after = _revised(surface, revision, change)
    cut = outline.positions.get(fold.cut, 0) if fold else 0
    kept = [m for m in outline.line[len(Cuts(situation).opening) : cut] if m.slot not in after.ledger.covered]
    released = {release.item for release in change.releases}
    return Layout(
        outline=outline,
        change=change,
        dialogue=losses.dialogue_fates(surface, after, fold, archive) if fold else [],
        volume=losses.volume(surface, after, archive, scale),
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
    )


@lru_cache(maxsize=64)
def _forecast(stamp: Stamp, revision: Revision, branch: int) -> Forecast:
    situation = outlines.at_stamp(stamp, branch).snapshot.situation
    surface = situation.surface
    change = lifecycle.change_of(revision)
    after = _revised(surface, revision, change)
    now = price_change(situation, after)
    planned = lifecycle.figures_of(revision)
    behind = now.after - planned.after >= max(planned.after * BEHIND_SHARE, BEHIND_TOKENS)
    if not change.fold:
        released = {release.item for release in change.releases}
        releasable = {part.item for _, part in releases.releasable(surface, situation.pinned.union(revision.pins))}
        behind = bool(situation.queued & releasable - released)
    undone = situation
    if after.unbound:  # thinking that has been dropped stays out
        undone = situation.on(surface.under(surface.ledger.plus(DroppedThinking(ranges.pack(after.unbound)))))
    limit = situation.thresholds.limit
    return Forecast(
        figures=now,
        strips=_strips(situation, after, change),
        arrived=max(0, len(surface.history) - revision.length),
        behind=behind,
        undoable=not undone.over_limit,
        undo_room=max(0, int(limit * MARGIN) - undone.size) if limit else None,
        near_limit=situation.near_limit,
    )


@lru_cache(maxsize=8)
def _past_strips(stamp: Stamp, revision: Revision, state: str) -> Strips:
    """As of the request that it applied with or, if there was none, as it was planned."""
    branch = revision.branch
    length = revision.length
    entries = revision.entries
    ledger = ranges.unpack(branch.ledger)
    if revision.entry and revision.entry.seq in ledger:
        entries = ledger.index(revision.entry.seq)
        later = branch.requests.filter(entries__gt=entries, length__gte=length).order_by("pk")
        length = later.values_list("length", flat=True).first() or length
    situation = snapshots.as_of(revision.session_id, branch.number, length, entries).situation
    change = lifecycle.change_of(revision)
    return _strips(situation, _revised(situation.surface, revision, change), change)


def _revised(surface: Surface, revision: Revision, change: Change) -> Surface:
    return surface.under(surface.ledger.plus(Applied(revision.number, change)))


def _strips(situation: Situation, after: Surface, change: Change) -> Strips:
    scale = situation.meter.scale
    return Strips(
        outlines.merged(_fates(situation.surface, after, change), scale),
        outlines.merged(_fates(after, after, Change()), scale),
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
