"""Revisions: proposing, deciding and undoing them, pins, and what they have folded and released."""

from datetime import datetime
from typing import Literal

from django.db.models import QuerySet
from ninja import Field, Router, Schema, Status

from sessions.api.base import Called, Number, Text, paged
from sessions.api.jobs import JobSummary
from sessions.engine.conditions.economics import Figures as Priced
from sessions.models import Job, Release, Revision, TierIndex
from sessions.protocols.jsonbytes import Json
from sessions.services import jobs
from sessions.services.accounts import permissions
from sessions.services.archive import snapshots
from sessions.services.reports.proposals import layouts
from sessions.services.reports.transcripts import outlines
from sessions.services.revisions import reviews
from sessions.services.tools import lookup

router = Router(tags=["revisions"])
ONE = "/sessions/{int:session}/revisions/{int:number}"


class FiguresOut(Schema):
    """Token counts are estimates. Costs are dollars if `priced`, and otherwise only good for comparing."""

    before: int
    after: int
    rebuild_tokens: int
    rebuild_cost: float
    saving: float = Field(description="On each later request.")
    payback: int | None = Field(description="Requests until the saving has paid for the cache rebuild.")
    thinking_lost: int
    priced: bool
    at_most: bool = Field(False, description="The cache may hold more than is known, so the rebuild may cost less.")


class RevisionOut(Schema):
    session: int = Field(alias="session_id")
    number: int
    branch: int = Field(alias="branch.number")
    state: Revision.State
    kind: str = Field(description="fold, summary or release.")
    cause: str
    automatic: bool
    dry_run: bool = Field(description="A person asked to see it. Until it is approved, it affects nothing.")
    figures: FiguresOut = Field(description="As of now while it is proposed or approved, and then as it applied.")
    created_at: datetime
    changed_at: datetime

    @staticmethod
    def resolve_figures(revision: Revision) -> Priced:
        return layouts.figures(revision)


class Placeholder(Schema):
    item: int
    text: str


class PreviewOut(Schema):
    revision: RevisionOut
    leaving: list[int] = Field(description="The seqs of the messages that leave the surface.")
    text: str | None = Field(description="Exactly what the model reads in their place.")
    tier: str | None
    releases: list[Placeholder]
    behind: bool = Field(description="It is pending, and one planned now would remove a good deal more.")
    undoable: bool | None = Field(description="If it is pending, whether it could be undone just after it applies.")


@router.get("/revisions", response=list[RevisionOut])
@paged
def list_revisions(
    request: Called, session: Number | None = None, state: Revision.State | None = None
) -> QuerySet[Revision]:
    """Newest first. `state=proposed` is the approval queue."""
    return layouts.listed(request.auth, session, state or "")


@router.post("/sessions/{int:session}/revisions", response={201: PreviewOut})
def dry_run(
    request: Called,
    session: int,
    kind: Literal["fold", "release"] = "fold",
    branch: Number | None = None,
    cut_at: Number | None = None,
) -> Status[Json]:
    """Preview a fold, or the queued releases, in place of your last such dry run. `cut_at` starts the tail there."""
    permissions.session_for(request.auth, session, "approve")
    if kind == "release":
        return Status(201, previewed(reviews.propose_releases(session, request.auth, branch)))
    return Status(201, previewed(reviews.dry_run(session, request.auth, branch, cut_at)))


@router.get(ONE, response=PreviewOut)
def preview_revision(request: Called, session: int, number: int) -> Json:
    """What a revision removes, what that costs, and the text that replaces it."""
    return previewed(permissions.revision_for(request.auth, session, number))


@router.post(f"{ONE}/approve", response=RevisionOut)
def approve(request: Called, session: int, number: int) -> Revision:
    """It applies with the branch's next request, in place of any other revision that waits there."""
    reviews.approve(permissions.revision_for(request.auth, session, number, "approve"), request.auth)
    return permissions.revision_for(request.auth, session, number)


@router.post(f"{ONE}/reject", response=RevisionOut)
def reject(request: Called, session: int, number: int) -> Revision:
    """Skip it. Queued releases stay, and the planner asks again once history has grown."""
    reviews.reject(permissions.revision_for(request.auth, session, number, "approve"), request.auth)
    return permissions.revision_for(request.auth, session, number)


@router.post(f"{ONE}/discard", response=RevisionOut)
def discard(request: Called, session: int, number: int) -> Revision:
    """Throw a dry run away."""
    reviews.discard(permissions.revision_for(request.auth, session, number, "approve"), request.auth)
    return permissions.revision_for(request.auth, session, number)


@router.post(f"{ONE}/refresh", response={201: PreviewOut, 202: JobSummary})
def refresh(request: Called, session: int, number: int) -> Status[Json | Job]:
    """Plan it again for the history as it is now. A summary is written by a job."""
    new = reviews.refresh(permissions.revision_for(request.auth, session, number, "approve"), request.auth)
    return Status(202, new) if isinstance(new, Job) else Status(201, previewed(new))


@router.get(f"{ONE}/undo", response=FiguresOut)
def price_undo(request: Called, session: int, number: int) -> Priced:
    """What undoing this revision would cost."""
    return reviews.undo_figures(permissions.revision_for(request.auth, session, number))


@router.post(f"{ONE}/undo", response=RevisionOut)
def undo(request: Called, session: int, number: int) -> Revision:
    """Newest first, and only if the result fits. It pauses the session."""
    reviews.undo(permissions.revision_for(request.auth, session, number, "approve"), request.auth)
    return permissions.revision_for(request.auth, session, number)


@router.post("/sessions/{int:session}/compact", response={202: JobSummary})
def compact_now(request: Called, session: int, branch: Number | None = None) -> Status[Job]:
    """Start a summary whatever it costs, or a fold if there is no summary model."""
    permissions.session_for(request.auth, session, "approve")
    return Status(202, jobs.named(reviews.compact_now(session, request.auth, branch)))


@router.post("/sessions/{int:session}/pause", response={204: None})
def pause(request: Called, session: int) -> Status[None]:
    """No automatic revisions short of the limit, until it is resumed."""
    reviews.pause(permissions.session_for(request.auth, session, "approve").pk, request.auth)
    return Status(204, None)


@router.post("/sessions/{int:session}/resume", response={204: None})
def resume(request: Called, session: int) -> Status[None]:
    """Let a paused session fold by itself again."""
    reviews.pause(permissions.session_for(request.auth, session, "approve").pk, request.auth, paused=False)
    return Status(204, None)


@router.delete("/sessions/{int:session}/releases/{item}", response={204: None})
def cancel_release(request: Called, session: int, item: Text, branch: Number | None = None) -> Status[None]:
    """Take an item off the queue of releases. A pending revision that would release it is superseded."""
    permissions.session_for(request.auth, session, "approve")
    reviews.cancel_release(session, request.auth, lookup.number_of(snapshots.snapshot(session, branch), item), branch)
    return Status(204, None)


@router.put("/sessions/{int:session}/pins/{item}", response={204: None})
def pin(request: Called, session: int, item: Text) -> Status[None]:
    """Nothing removes a pinned item. Name it as T19 or §T19§."""
    return _set_pin(request, session, item, True)


@router.delete("/sessions/{int:session}/pins/{item}", response={204: None})
def unpin(request: Called, session: int, item: Text) -> Status[None]:
    """Let revisions remove the item again."""
    return _set_pin(request, session, item, False)


def _set_pin(request: Called, session: int, item: str, pinned: bool) -> Status[None]:
    permissions.session_for(request.auth, session, "approve")
    reviews.pin(session, request.auth, lookup.number_of(snapshots.snapshot(session), item), pinned)
    return Status(204, None)


def previewed(revision: Revision) -> Json:
    """Returns a revision in the shape of the API's preview."""
    shown = reviews.preview(revision)
    fold = shown.change.fold
    leaving = [message.seq for message in shown.leaving]
    folded = {"text": fold and fold.text, "tier": fold and fold.tier}
    forecast = layouts.forecast(revision)
    outlook = {"behind": bool(forecast and forecast.behind), "undoable": forecast and forecast.undoable}
    return {"revision": revision, "leaving": leaving, "releases": list(shown.change.releases)} | folded | outlook


class TierOut(Schema):
    name: str
    revision: int = Field(alias="revision.number")
    kind: str = Field(alias="revision.kind", description="fold or summary.")
    first_seq: int
    last_seq: int
    message_count: int
    tokens: int = Field(alias="replacement.tokens", description="Of the text that stands for its messages.")
    older: list[str] = Field(description="The tiers that it points to.")

    @staticmethod
    def resolve_older(tier: TierIndex) -> list[str]:
        return [older.name for older in tier.older.all()]


class ReleaseOut(Schema):
    item: int
    revision: int = Field(alias="revision.number")
    tokens: int = Field(description="Of its placeholder.")


@router.get("/sessions/{int:session}/tiers", response=list[TierOut])
@paged
def list_tiers(request: Called, session: int, state: Revision.State = Revision.State.APPLIED) -> QuerySet[TierIndex]:
    """One for each fold or summary whose revision is in this state, on any branch. Newest first."""
    found = outlines.tier_indexes(permissions.session_for(request.auth, session).pk).filter(revision__state=state)
    return found.prefetch_related("older")


@router.get("/sessions/{int:session}/releases", response=list[ReleaseOut])
@paged
def list_releases(request: Called, session: int, state: Revision.State = Revision.State.APPLIED) -> QuerySet[Release]:
    """One for each item of a revision in this state, on any branch. Newest first."""
    found = permissions.session_for(request.auth, session).releases.filter(revision__state=state)
    return found.select_related("revision").defer("revision__packed").order_by("-revision__number", "item")
