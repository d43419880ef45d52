"""The archive: its messages and requests, and the ways in and out."""

from datetime import UTC, datetime
from typing import Any, Literal

from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from ninja import Field, File, Query, Router, Schema, Status
from ninja.files import UploadedFile

from sessions.api.base import Called, Number, Paging, Text, paged
from sessions.api.jobs import JobSummary
from sessions.engine.history.items import item_id
from sessions.engine.history.messages import Message
from sessions.engine.planning.states import States
from sessions.models import Job, Request
from sessions.protocols.jsonbytes import Json
from sessions.services.accounts import permissions
from sessions.services.archive import snapshots
from sessions.services.archive.search import Mode
from sessions.services.reports.transcripts import inspections, outlines, reader, search_results
from sessions.services.retention import purges
from sessions.services.transfer import exports, import_jobs, verification
from sessions.web.bodies import streamed

router = Router(tags=["archive"])


class Item(Schema):
    id: str
    kind: str
    tool: str
    tokens: int
    state: str = Field(description="available, queued, released, folded or summarized.")


class MessageOut(Schema):
    seq: int
    role: str
    at: datetime
    tokens: int
    items: list[Item]


class Messages(Schema):
    items: list[MessageOut]
    count: int


class HitOut(Schema):
    session: int
    title: str
    id: str
    seq: int
    role: str
    tool: str
    state: str
    snippet: str
    offset: int


class Hits(Schema):
    hits: list[HitOut]
    nextCursor: str | None


class SearchIn(Schema):
    query: Text = Field(min_length=1, max_length=200)
    session: Number | None = None
    project: Text = search_results.EVERY_PROJECT
    role: Literal["user", "assistant", "tool"] | None = None
    tool: Text = ""
    state: Literal["available", "queued", "released", "folded", "summarized"] | None = None
    mode: Mode = Field("literal", description="`best` and `newest` take words in any order, and merge repeats.")
    cursor: Text = ""


class RequestOut(Schema):
    id: int
    branch: int = Field(alias="branch.number")
    purpose: str
    at: datetime
    model: str
    status: int = Field(description="The provider's; or 0 while pending, 499 if the client left, 598 if it broke off.")
    milliseconds: int
    estimated: bool = Field(description="`prompt` is our count, since the provider gave none.")
    prompt: int
    cache_read: int
    cache_write: int
    output: int
    unfolded: int
    baseline: int
    cost: float | None
    baseline_cost: float | None
    revised: bool
    miss: str = Field(description="Why the cache missed: revision, expiry, client or provider.")


class InspectionOut(Schema):
    head: dict[str, Any] = Field(description="The system prompt and the client's tools.")
    context_tools: list[dict[str, Any]] = Field([], description="Those that foldctl added.")
    messages: list[dict[str, Any]]


class SecretIn(Schema):
    secret: str


@router.get("/sessions/{int:session}/messages", response=Messages)
def list_messages(request: Called, session: int, page: Query[Paging.Input], branch: Number | None = None) -> Json:
    """A branch's history, oldest first, with what has become of each item."""
    snapshot = snapshots.snapshot(permissions.session_for(request.auth, session).pk, branch)
    states = States(snapshot.situation)
    line = snapshot.surface.line
    return {"items": [_listed(states, m) for m in line[page.offset : page.offset + page.limit]], "count": len(line)}


@router.get("/sessions/{int:session}/messages/{int:seq}", response=dict[str, Any])
def get_message(request: Called, session: int, seq: int) -> HttpResponse:
    """The very bytes that the client sent."""
    return HttpResponse(
        reader.as_sent(outlines.outline(permissions.session_for(request.auth, session)), seq), "application/json"
    )


@router.get("/search", response=Hits)
def search(request: Called, ask: Query[SearchIn]) -> Json:
    """In one session or across all: by default literal text, newest first. Read a hit with `context_expand`."""
    sessions = search_results.in_project(permissions.sessions_for(request.auth), ask.project)
    if ask.session is not None:
        sessions = sessions.filter(pk=permissions.session_for(request.auth, ask.session).pk)
    return search_results.search_page(
        sessions, search_results.Query(ask.query, ask.role or "", ask.tool, ask.state or "", ask.mode), ask.cursor
    )


@router.get("/sessions/{int:session}/requests", response=list[RequestOut])
@paged
def list_requests(request: Called, session: int) -> QuerySet[Request]:
    """Every model call, oldest first."""
    return permissions.session_for(request.auth, session).requests.select_related("branch").order_by("pk")


@router.get("/sessions/{int:session}/requests/{int:id}", response=InspectionOut)
def inspect_request(request: Called, session: int, id: int, side: Literal["seen", "sent"] = "seen") -> HttpResponse:
    """What the model saw, or what the client sent."""
    call = inspections.request_of(permissions.session_for(request.auth, session), id)
    return HttpResponse(inspections.as_json(call, side == "seen"), "application/json")


@router.get("/sessions/{int:session}/export", response=str)
def export(
    request: Called, session: int, format: Literal["jsonl", "markdown"] = "jsonl", branch: Number | None = None
) -> HttpResponseBase:
    """The whole session as JSON Lines, which `import` takes back; or a branch's surface as Markdown."""
    found = permissions.session_for(request.auth, session)
    if format == "markdown":
        return HttpResponse(exports.surface_markdown(found, branch), "text/markdown; charset=utf-8")
    return StreamingHttpResponse(streamed(exports.export_lines(found)), "application/jsonl")


@router.get("/sessions/{int:session}/verify", response=verification.Verdict)
def verify(request: Called, session: int) -> verification.Verdict:
    """Rebuild each branch from the store and check its hashes, attachments and tiers."""
    return verification.verify(permissions.session_for(request.auth, session))


@router.post("/import", response={202: JobSummary})
def import_logs(request: Called, files: File[list[UploadedFile]]) -> Status[Job]:
    """Agents' logs or exports, packed or not. The job's result lists the sessions and what could not be read."""
    return Status(202, import_jobs.start_upload(request.auth, files))


@router.post("/purge/preview", response=purges.PurgePreview)
def preview_purge(request: Called, ask: SecretIn) -> purges.PurgePreview:
    """What a purge of this text would change. Nothing is changed or kept."""
    return purges.preview(request.auth, ask.secret)


@router.post("/purge", response=purges.Purged)
def purge(request: Called, ask: SecretIn) -> purges.Purged:
    """Remove a text from all your sessions and from everything derived from them, for good."""
    return purges.purge(request.auth, ask.secret)


def _listed(states: States, message: Message) -> Json:
    items = [
        {"id": item_id(message.role, p), "kind": p.kind, "tool": p.tool, "tokens": p.tokens}
        | {"state": states.of(message, p).state}
        for p in message.parts
        if p.item
    ]
    at = datetime.fromtimestamp(message.at, UTC)
    return {"seq": message.seq, "role": message.role, "at": at, "tokens": message.tokens, "items": items}
