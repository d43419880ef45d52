"""What a session's revisions have folded, summarized and released."""

from django.db.models import QuerySet
from ninja import Field, Router, Schema

from sessions.api.base import Called, paged
from sessions.models import Release, Revision, TierIndex
from sessions.services.accounts import permissions
from sessions.services.reports.transcripts import folds

router = Router(tags=["revisions"])
State = Revision.State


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
def list_tiers(request: Called, session: int, state: State = State.APPLIED) -> QuerySet[TierIndex]:
    """One for each fold or summary whose revision is in this state, on any branch. Newest first."""
    found = folds.tiers(permissions.session_for(request.auth, session).pk).filter(revision__state=state)
    return found.prefetch_related("older")


@router.get("/sessions/{int:session}/releases", response=list[ReleaseOut])
@paged
def list_releases(request: Called, session: int, state: State = State.APPLIED) -> QuerySet[Release]:
    """One for each item of a revision in this state, on any branch. Newest first."""
    return folds.releases(permissions.session_for(request.auth, session).pk).filter(revision__state=state)
