"""For programs that call their provider themselves."""

from typing import Annotated, Any, Literal, cast

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse
from ninja import Field, Query, Router, Schema

from sessions.agents.base.client import Client
from sessions.agents.clients import says_compacted
from sessions.api.base import Called, Text
from sessions.protocols.jsonbytes import dumps
from sessions.services import database
from sessions.services.proxy import tickets

router = Router(tags=["prepare and report"])
OBJECT = {"schema": {"type": "object"}}
ANY_REQUEST = {"requestBody": {"required": True, "content": {"application/json": OBJECT}}}
ANY_REPLY = {
    "requestBody": {"content": {"application/json": OBJECT, "text/event-stream": {"schema": {"type": "string"}}}}
}


class Sender(Schema):
    key: Text = Field("", description="Your own id for the conversation. Without one, it is known by its replies.")
    agent: Text = Field("api", description="The program's name, for the dashboard.")
    upstream: Text = Field("api", min_length=1, description="The provider's name. Learned limits are kept by it.")
    view: bool = Field(False, description="Only show the present surface, as for counting tokens. Nothing is stored.")


class PreparedOut(Schema):
    ticket: str = Field(description="Give it to `report`.")
    session: int | None
    branch: int | None = Field(description="Null if the request was not recorded.")
    prompt: int | None = Field(description="The estimated size of `body`, in tokens.")
    body: dict[str, Any] = Field(description="The request to send to the provider.")


class ContextCall(Schema):
    id: str
    name: str


class ReportedOut(Schema):
    recorded: bool
    retry: bool = Field(description="The provider's refusal was remedied: prepare the same body again and send that.")
    calls: list[ContextCall] = Field(description="The reply's calls to the context tools, for you to answer.")


@router.post("/prepare/{protocol}", response=PreparedOut, openapi_extra=ANY_REQUEST)
def prepare(
    request: Called, protocol: Literal["anthropic", "chat", "responses"], sender: Query[Sender]
) -> HttpResponse:
    """Archive a provider request, which holds your whole history, and get the one to send in its place.

    After compacting your own history, send the header `x-foldctl-compacted: true`.
    """
    client = Client(sender.agent.lower(), sender.key, sender.key, compacted=says_compacted(request.headers))
    with database.promptly():
        made = tickets.prepare(request.auth, protocol, request.read(), client, sender.upstream, sender.view)
    about = dumps({"ticket": made.ticket, "session": made.session, "branch": made.branch, "prompt": made.prompt})
    # The body is spliced in unparsed, so that it keeps the client's bytes.
    return HttpResponse(b'%s,"body":%s}' % (about[:-1], made.body), "application/json")


@router.post("/report", response=ReportedOut, openapi_extra=ANY_REPLY)
def report(request: Called, ticket: Text, status: Annotated[int, Field(ge=200, le=599)] = 200) -> tickets.Reported:
    """Hand over the provider's answer to a prepared request: its reply, its stream, or its error with `status`."""
    idle_timer = cast(ASGIRequest, request).scope["state"]["idle_timer"]
    streamed = request.content_type == "text/event-stream"
    with database.promptly():
        return tickets.report(request.auth, ticket, status, request.read(), streamed, idle_timer)
