"""The five context tools: what the model is told about them, and running a call."""

import math
from collections.abc import Sequence
from typing import Any, get_args

import msgspec
from django.contrib.auth.models import User

from sessions.engine.conditions.situation import MARGIN, Situation
from sessions.engine.history.items import item_id, measure
from sessions.engine.history.messages import Block, Message, Parsed, clean, label
from sessions.errors import NotFound, Refused
from sessions.protocols.jsonbytes import Json, Malformed, dumps, loads
from sessions.protocols.wire import Answer, Tool
from sessions.services.accounts import permissions
from sessions.services.archive import contents, events, snapshots, store
from sessions.services.archive.search import Mode
from sessions.services.archive.snapshots import Snapshot
from sessions.services.archive.state import SessionState
from sessions.services.tools import expand_tool, release_tool, search_tool, status_tool
from sessions.services.tools.expand_tool import Expansion

UNAVAILABLE = "The archive cannot be reached just now. Carry on without the context tools."
ENOUGH = "That is enough context_* calls for one reply. Carry on with the task or answer the user."
CUT_SHORT = "This call was cut off before it ended, so it was not run."
NO_ROOM = "The result would not fit in the context window. Ask for less, or carry on without it."
SHORTEST_PAGE = 200  # characters
RESULT_FRAME = 30  # tokens around a result's text
FOLDED_FOR = 0.25  # of the room under the limit: what one reply's results may take by folding more history
TEXT = {"type": "string"}
NUMBER = {"type": "integer"}
IDS = {"type": "array", "items": TEXT}
CHANGING_TOOLS = ("context_release", "context_compact")


def _tool(name: str, description: str, required: list[str], **properties: Json) -> tuple[str, Tool]:
    return name, Tool(name, description, {"type": "object", "properties": properties, "required": required})


# Every request of every session pays for these words, so they are few. A running session keeps those it began with.
TOOLS = dict(
    [
        _tool(
            "context_release",
            "Replace tool results or attachments that you have finished with by placeholders. They stay in the "
            "archive. Ids (§T19§, §I20§, §F21§) come from [foldctl] notes and context_status; never print them.",
            ["ids", "reason"], ids=IDS, reason=TEXT,
        ),
        _tool(
            "context_compact",
            "Ask for older history to be condensed, after a phase of work. It runs when it is worth its cost.",
            ["reason"], reason=TEXT,
        ),
        _tool(
            "context_status",
            "List the newest items, or the given ones, with id, size and state, and show how full the context is.",
            [], ids=IDS, limit=NUMBER,
        ),
        _tool(
            "context_search",
            "Search this conversation's whole history, folded parts included, before guessing or redoing earlier "
            'work. Mode best takes words in any order, and "exact text" in quotes.',
            ["query"], query=TEXT, roles={"type": "array", "items": TEXT | {"enum": ["user", "assistant", "tool"]}},
            tool=TEXT, mode=TEXT | {"enum": list(get_args(Mode))}, cursor=TEXT, limit=NUMBER,
        ),
        _tool(
            "context_expand",
            "Read an item (§T19§) or a tier index (f3-120) verbatim, up to `limit` characters (4000; at most 16000). "
            "Go on from nextOffset. part=call gives a tool call's arguments.",
            ["id"], id=TEXT, offset=NUMBER, limit=NUMBER, part=TEXT | {"enum": ["result", "call"]},
        ),
    ]
)  # fmt: skip
ARGUMENTS = {
    "context_release": release_tool.ReleaseArguments,
    "context_compact": release_tool.Compact,
    "context_status": status_tool.Status,
    "context_search": search_tool.Search,
    "context_expand": expand_tool.Expand,
}


def without_nulls(arguments: object) -> object:
    """Some models fill every optional field with null."""
    return {k: v for k, v in arguments.items() if v is not None} if isinstance(arguments, dict) else arguments


def run(snapshot: Snapshot, name: str, arguments: object, person: User | None = None) -> Expansion:
    """Raises Refused for arguments that the tool does not take. With no `person`, the model calls it."""
    if name not in TOOLS:
        raise Refused("There is no such tool. There are: {tools}.", tools=", ".join(TOOLS))
    try:
        ask: Any = msgspec.convert(without_nulls(arguments), ARGUMENTS[name], strict=False)
        match name:
            case "context_release":
                return Expansion(release_tool.release(snapshot, ask, person))
            case "context_compact":
                return Expansion(release_tool.compact(snapshot, ask, person))
            case "context_status":
                return Expansion(status_tool.status(snapshot, ask))
            case "context_search":
                return Expansion(search_tool.context_search(snapshot, ask))
        return expand_tool.expand(snapshot, ask)
    except (msgspec.ValidationError, UnicodeError) as error:
        takes = ", ".join(TOOLS[name].schema["properties"])
        raise Refused(clean(f"Bad arguments: {error}. {name} takes: {takes}.")) from None


def answer(
    session_id: int, branch: int, call: Block, reply: Sequence[Message], refusal: str = "", room: float = math.inf
) -> Answer:
    """The result of a model's call, within `room` tokens.

    `reply` is all its rounds so far. With a `refusal`, the call is not run.
    """
    try:
        if refusal:
            raise Refused(refusal)
        arguments = loads(call.text.encode(errors="backslashreplace"))
        snapshot = snapshots.for_model(session_id, branch, reply)
        if call.tool == "context_search" and isinstance(given := without_nulls(arguments), dict):
            arguments = {"mode": snapshot.situation.policy.search_mode} | given
        result = _run_within(snapshot, call.tool, arguments, room)
    except (Refused, Malformed) as error:
        return failure(call, error)
    if call.tool == "context_expand" and (result.fields.get("text") or result.attachment):
        own = (part for message in reversed(reply) for part in message.parts if part.call == call.call)
        if part := next(own, None):
            result.fields["releaseThisAs"] = item_id("assistant", part)
    return Answer(call.call, _blocks(result), error="error" in result.fields)


def failure(call: Block, error: Exception) -> Answer:
    return Answer(call.call, [Block("text", dumps({"error": str(error)}).decode())], error=True)


def room(situation: Situation, earlier: Sequence[Message], made: Sequence[Message]) -> float:
    """The tokens left for this round's results. The surface holds the `earlier` rounds, and not yet what was `made`."""
    if not (limit := situation.thresholds.limit):
        return math.inf
    surface = situation.surface
    ceiling = limit * MARGIN / situation.meter.scale - sum(message.tokens for message in made)
    free = ceiling - surface.tokens
    by_folding = (ceiling - surface.fixed) * FOLDED_FOR - sum(message.tokens for message in earlier)
    return max(free, by_folding) if situation.policy.may_force else free


def _run_within(snapshot: Snapshot, name: str, arguments: object, room: float) -> Expansion:
    """A page of text or of hits that is too long is read again, shorter. It says where to go on."""
    result = run(snapshot, name, arguments)
    while name not in CHANGING_TOOLS and (tokens := _tokens(result)) > room:
        counted, least = ("passages", 1) if name == "context_search" else ("returnedCharacters", SHORTEST_PAGE)
        shorter = int(result.fields.get(counted, 0) * 0.9 * room / tokens)
        if shorter < least or not isinstance(arguments, dict):
            raise Refused(NO_ROOM)
        result = run(snapshot, name, arguments | {"limit": shorter})
    return result


def _tokens(result: Expansion) -> int:
    return RESULT_FRAME + sum(part.tokens for part in measure(Parsed("tool", _blocks(result)), contents.count))


def _blocks(result: Expansion) -> list[Block]:
    return [Block("text", "\n".join(result.texts())), *filter(None, [result.attachment])]


def log_calls(state: SessionState, branch: int, reply: Sequence[Message], results: Sequence[Message]) -> None:
    """An event for each call, which names the messages that hold its arguments and its result."""
    asked = {part.call: message.seq for message in reply for part in message.parts if part.kind == "call"}
    for message in results:
        for part in message.parts:
            if part.kind == "result":
                where = {"item": part.item, "call_seq": asked[part.call], "result_seq": message.seq}
                events.log(state, branch, "tool", part.tool, by="model", **where)  # type: ignore[arg-type]


def level_for(tool: str) -> permissions.Level:
    return "approve" if tool in CHANGING_TOOLS else "view"


def answer_reported(user: User, session_id: int, call_id: str) -> tuple[str, Answer]:
    """Run a reported call to a context tool, as the gateway would have. Returns its protocol too."""
    permissions.session_for(user, session_id)
    branch, message, place = _find_call(session_id, call_id)
    snapshot = snapshots.snapshot(session_id, branch)
    call: Block = snapshot.archive.read([message])[0][place]
    permissions.session_for(user, session_id, level_for(call.tool))
    return snapshot.protocol, answer(session_id, branch, call, [message])


def _find_call(session_id: int, call_id: str) -> tuple[int, Message, int]:
    with store.reading(session_id) as state:
        for branch in state.latest_first():
            for message in reversed(branch.history):
                for place, part in enumerate(message.parts):
                    if (part.kind, part.call) == ("call", call_id) and part.tool in TOOLS:
                        return branch.number, message, place
    raise NotFound(
        "Session {session} has no call {call!r} to a context tool. Report its reply first.",
        session=session_id,
        call=label(call_id),
    )
