"""Revisions: proposing, reading, deciding and undoing them, and pinning what they must leave."""

from datetime import datetime
from typing import Literal

from django.db.models import QuerySet
from ninja import Field, Router, Schema, Status

from sessions.api.door import Called, Number, Text, paged
from sessions.api.schemas import JobSummary
from sessions.engine.economics import Figures as Priced
from sessions.models import Job, Revision
from sessions.protocols.jsonbytes import Json
from sessions.services import jobs
from sessions.services.archive import situations
from sessions.services.browsing import proposals
from sessions.services.revising import reviewing
from sessions.services.tools import describing
from sessions.services.users import access

router = Router(tags=["revisions"])
ONE = "/sessions/{int:session}/revisions/{int:number}"


class Figures(Schema):
    """Token counts are estimates. Costs are dollars if `priced`, and otherwise only good for comparing."""

    before: int
    after: int
    rebuild_tokens: int
    rebuild_cost: float
    saving: float = Field(description="On each later request.")
    payback: int | None = Field(description="Requests until the saving has paid for the cache rebuild.")
    thinking_lost: int
    priced: bool


class RevisionOut(Schema):
    session: int = Field(alias="session_id")
    number: int
    branch: int = Field(alias="branch.number")
    state: Revision.State
    kind: str = Field(description="fold, summary or release.")
    cause: str
    automatic: bool
    figures: Figures
    created_at: datetime
    changed_at: datetime


class Placeholder(Schema):
    item: int
    text: str


class Preview(Schema):
    revision: RevisionOut
    leaving: list[int] = Field(description="The seqs of the messages that leave the surface.")
    text: str | None = Field(description="Exactly what the model reads in their place.")
    tier: str | None
    releases: list[Placeholder]


@router.get("/revisions", response=list[RevisionOut])
@paged
def list_revisions(
    request: Called, session: Number | None = None, state: Revision.State | None = None
) -> QuerySet[Revision]:
    """Newest first. `state=proposed` is the approval queue."""
    return proposals.listed(request.auth, session, state or "")


@router.post("/sessions/{int:session}/revisions", response={201: Preview})
def dry_run(
    request: Called,
    session: int,
    kind: Literal["fold", "release"] = "fold",
    branch: Number | None = None,
    cut_at: Number | None = None,
) -> Status[Json]:
    """Propose a fold now, or the queued releases, in place of any open revision. `cut_at` starts the tail there."""
    access.session_for(request.auth, session, "approve")
    if kind == "release":
        return Status(201, _preview(reviewing.propose_releases(session, request.auth, branch)))
    return Status(201, _preview(reviewing.dry_run(session, request.auth, branch, cut_at)))


@router.get(ONE, response=Preview)
def preview_revision(request: Called, session: int, number: int) -> Json:
    return _preview(access.revision_for(request.auth, session, number))


@router.post(f"{ONE}/approve", response=RevisionOut)
def approve(request: Called, session: int, number: int) -> Revision:
    """It applies with the branch's next request."""
    reviewing.approve(access.revision_for(request.auth, session, number, "approve"), request.auth)
    return access.revision_for(request.auth, session, number)


@router.post(f"{ONE}/reject", response=RevisionOut)
def reject(request: Called, session: int, number: int) -> Revision:
    reviewing.reject(access.revision_for(request.auth, session, number, "approve"), request.auth)
    return access.revision_for(request.auth, session, number)


@router.get(f"{ONE}/undo", response=Figures)
def price_undo(request: Called, session: int, number: int) -> Priced:
    return reviewing.undo_figures(access.revision_for(request.auth, session, number))


@router.post(f"{ONE}/undo", response=RevisionOut)
def undo(request: Called, session: int, number: int) -> Revision:
    """Newest first, and only if the result fits."""
    reviewing.undo(access.revision_for(request.auth, session, number, "approve"), request.auth)
    return access.revision_for(request.auth, session, number)


@router.post("/sessions/{int:session}/compact", response={202: JobSummary})
def compact_now(request: Called, session: int, branch: Number | None = None) -> Status[Job]:
    """Start a summary whatever it costs, or a fold if there is no summary model."""
    access.session_for(request.auth, session, "approve")
    return Status(202, jobs.named(reviewing.compact_now(session, request.auth, branch)))


@router.put("/sessions/{int:session}/pins/{item}", response={204: None})
def pin(request: Called, session: int, item: Text) -> Status[None]:
    """Nothing removes a pinned item. Name it as T19 or §T19§."""
    return _set_pin(request, session, item, True)


@router.delete("/sessions/{int:session}/pins/{item}", response={204: None})
def unpin(request: Called, session: int, item: Text) -> Status[None]:
    return _set_pin(request, session, item, False)


def _set_pin(request: Called, session: int, item: str, pinned: bool) -> Status[None]:
    access.session_for(request.auth, session, "approve")
    reviewing.pin(session, request.auth, describing.number_of(situations.snapshot(session), item), pinned)
    return Status(204, None)


def _preview(revision: Revision) -> Json:
    shown = reviewing.preview(revision)
    fold, leaving = shown.change.fold, [message.seq for message in shown.leaving]
    folded = {"text": fold and fold.text, "tier": fold and fold.tier}
    return {"revision": revision, "leaving": leaving, "releases": list(shown.change.releases)} | folded
