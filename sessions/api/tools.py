"""The five context tools: called directly, or run for a model that called one."""

from typing import Any

import msgspec
from ninja import Field, Router, Schema
from pydantic import BaseModel, ConfigDict

from sessions.api.base import Called, Number, Text
from sessions.engine.history.messages import ATTACHMENTS, Block
from sessions.errors import Refused
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Json, Malformed, loads
from sessions.services.accounts import permissions
from sessions.services.archive import snapshots
from sessions.services.tools import toolbox

router = Router(tags=["context tools"])


class Attachment(Schema):
    kind: str
    media_type: str
    data: str = Field(description="Base64.")


class ToolResult(BaseModel):
    """The fields that a model would be given, and an image or a PDF if one was expanded."""

    model_config = ConfigDict(extra="allow")
    attachment: Attachment | None = None


class Answered(Schema):
    text: str = Field(description="The result as plain text.")
    error: bool
    messages: list[dict[str, Any]] = Field(description="The whole result, in the session's protocol: append these.")


def json_schema(arguments: type) -> Json:
    return dict(msgspec.json.schema_components([arguments])[1][arguments.__name__])


@router.post("/sessions/{int:session}/calls/{call}", response=Answered)
def answer_call(request: Called, session: int, call: Text) -> Json:
    """Run one of the `calls` that `report` listed. A mistake of the model's gives a result that tells it so."""
    protocol, answer = toolbox.answer_reported(request.auth, session, call)
    text = "\n".join(block.text for block in answer.blocks if block.kind not in ATTACHMENTS)
    return {"text": text, "error": answer.error, "messages": [loads(raw) for raw in WIRES[protocol].answer([answer])]}


def _add(name: str) -> None:
    def run(request: Called, session: int, branch: Number | None = None) -> Json:
        permissions.session_for(request.auth, session, toolbox.level_for(name))
        try:
            arguments = loads(request.body or b"{}")
        except Malformed as error:
            raise Refused(str(error)) from None
        result = toolbox.run(snapshots.snapshot(session, branch), name, arguments, request.auth)
        if "error" in result.fields:
            named = {key: ids for key in ("unknown", "unsupported", "pinned") if (ids := result.fields.get(key))}
            raise Refused(" ".join([result.fields["error"], *(f"{key}: {', '.join(named[key])}." for key in named)]))
        return result.fields | ({"attachment": _attachment(result.attachment)} if result.attachment else {})

    run.__name__ = name
    body = {"requestBody": {"content": {"application/json": {"schema": json_schema(toolbox.ARGUMENTS[name])}}}}
    described = toolbox.TOOLS[name].description
    path = f"/sessions/{{int:session}}/tools/{name}"
    router.post(path, response=ToolResult, summary=name, description=described, openapi_extra=body, exclude_unset=True)(
        run
    )


def _attachment(block: Block) -> Json:
    return {"kind": block.kind, "media_type": block.media_type, "data": block.data}


for _name in toolbox.TOOLS:
    _add(_name)
