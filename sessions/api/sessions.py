"""Sessions, where their tokens go, and the decisions made about them."""

from datetime import datetime
from typing import Any, Literal

from django.db.models import QuerySet
from msgspec import structs
from ninja import Field, Router, Schema, Status
from pydantic import BaseModel, ConfigDict, model_validator

from sessions.api.base import Called, Number, Text, paged
from sessions.api.policies import Lines
from sessions.engine.insights.profile import profile
from sessions.engine.planning import summaries
from sessions.models import Branch, Event, Session, Share
from sessions.protocols.jsonbytes import Json
from sessions.services.accounts import permissions
from sessions.services.archive import events, snapshots, titles
from sessions.services.reports import timelines
from sessions.services.reports.activity import listings
from sessions.services.retention import deletion

router = Router(tags=["sessions"])


class SessionOut(Schema):
    id: int
    key: str = Field(description="The agent's own id for it.")
    title: str
    project: str
    agent: str
    model: str
    live: bool = Field(description="False for a session that was only imported: a fold there is a dry run.")
    created_at: datetime
    active_at: datetime
    pinned: list[int]
    paused: bool = Field(description="By a person, or by an undo: no automatic revisions short of the limit.")
    prompt: int = Field(description="Tokens in the latest request.")
    unfolded: int = Field(description="Tokens in the whole history then.")
    limit: int | None
    calls: int
    sent: int
    baseline_sent: int
    cost: float = Field(description="Dollars, our own model calls included.")
    baseline_cost: float = Field(description="What it would have cost without foldctl.")


class Title(Schema):
    title: Text


class BranchOut(Schema):
    number: int
    parent: int | None
    kind: str
    aside: bool = Field(description="A sub-agent or a side request.")
    shared: int = Field(description="Leading messages in common with the parent.")
    protocol: str
    active_at: datetime


class ShareOut(Schema):
    name: str = Field(alias="user.username")
    level: Share.Level


class LargestOut(Schema):
    id: str
    seq: int
    kind: str
    tool: str
    tokens: int


class FoldOptionOut(Schema):
    keep: int
    messages: int
    tokens: int
    percent: float


class ProfileOut(Schema):
    branch: int
    tokens: int
    unfolded: int
    messages: int
    by_kind: dict[str, int]
    by_tool: dict[str, int]
    largest: list[LargestOut]
    fold_options: list[FoldOptionOut] = Field(description="What a fold would remove for several values of keep_recent.")
    lines: Lines
    decision: str = Field(description="The planner's present reason to fold or to wait.")


class EventOut(BaseModel):
    """Other fields depend on the mark."""

    model_config = ConfigDict(extra="allow")
    t: datetime
    mark: str
    session: int

    @model_validator(mode="before")
    @classmethod
    def from_row(cls, event: Any) -> Any:
        return events.as_json(event) if isinstance(event, Event) else event


@router.get("/sessions", response=list[SessionOut])
@paged
def list_sessions(
    request: Called,
    text: Text = "",
    project: Text = "",
    agent: Text = "",
    model: Text = "",
    source: Literal["live", "imported"] | None = None,
    sort: listings.Sort = "active",
    reverse: bool = False,
) -> QuerySet[Session]:
    """Yours and those shared with you. `text` looks in the title, the project and the agent's own id."""
    return listings.sessions(request.auth, listings.Filter(text, project, agent, model, source or ""), sort, reverse)


@router.get("/sessions/{int:session}", response=SessionOut)
def get_session(request: Called, session: int) -> Session:
    """One session, with its size and cost."""
    return permissions.session_for(request.auth, session)


@router.patch("/sessions/{int:session}", response=SessionOut)
def rename_session(request: Called, session: int, change: Title) -> Session:
    """Give the session a title of your own."""
    titles.rename(permissions.session_for(request.auth, session, "own"), change.title)
    return permissions.session_for(request.auth, session)


@router.delete("/sessions/{int:session}", response={204: None})
def delete_session(request: Called, session: int) -> Status[None]:
    """Remove the session and its content for good."""
    deletion.delete(permissions.session_for(request.auth, session, "own"), request.auth)
    return Status(204, None)


@router.get("/sessions/{int:session}/branches", response=list[BranchOut])
@paged
def list_branches(request: Called, session: int) -> QuerySet[Branch]:
    """The session's branches, from retries, rewinds, compactions and sub-agents."""
    return listings.branches(permissions.session_for(request.auth, session))


@router.get("/sessions/{int:session}/profile", response=ProfileOut)
def get_profile(request: Called, session: int, branch: Number | None = None) -> Json:
    """Where the tokens of the next request are. By default, of the main conversation's latest branch."""
    snapshot = snapshots.snapshot(permissions.session_for(request.auth, session).pk, branch)
    situation = snapshot.situation
    around = {"branch": snapshot.branch, "lines": situation.thresholds, "decision": summaries.decide(situation).reason}
    return structs.asdict(profile(situation)) | around


@router.get("/events", response=list[EventOut])
@paged
def list_events(request: Called, session: Number | None = None, mark: Text = "") -> QuerySet[Event]:
    """The decision log, newest first. `mark` may also be `problems`, or `all` to include each request's `profile`."""
    if session is not None:
        permissions.session_for(request.auth, session)
    return timelines.decisions(request.auth, mark, session)


@router.get("/sessions/{int:session}/shares", response=list[ShareOut])
def list_shares(request: Called, session: int) -> QuerySet[Share]:
    """The users with whom the session is shared."""
    return permissions.shares(permissions.session_for(request.auth, session, "own"))


@router.put("/sessions/{int:session}/shares/{user}", response={204: None})
def share(request: Called, session: int, user: Text, level: Share.Level = Share.Level.VIEW) -> Status[None]:
    """Let a user `view` the session, or also `approve` its revisions."""
    permissions.share(permissions.session_for(request.auth, session, "own"), request.auth, user, level)
    return Status(204, None)


@router.delete("/sessions/{int:session}/shares/{user}", response={204: None})
def unshare(request: Called, session: int, user: Text) -> Status[None]:
    """End a user's access to the session."""
    permissions.unshare(permissions.session_for(request.auth, session, "own"), request.auth, user)
    return Status(204, None)
