"""Calls to the context tools that an agent makes over MCP: whose conversation each is, and whether it got through."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from msgspec import Struct, field, structs

from sessions.engine.history.items import CONTROL_TOOLS, SERVED_TOOLS, TOOL_SERVER
from sessions.engine.history.ledger import OURS
from sessions.engine.history.messages import Block, Message, Parsed, label
from sessions.errors import NotFound
from sessions.models import Branch, ModelLimit, Request
from sessions.protocols.jsonbytes import Json, dumps
from sessions.protocols.wire import Answer
from sessions.services.archive import codecs, snapshots
from sessions.services.archive.branches import BranchState, ClientTools, Route
from sessions.services.archive.state import SessionState
from sessions.services.tools import toolbox

UNMATCHED = "foldctl cannot tell which conversation this call is from. Carry on without it."
UNIQUE_ID = re.compile(r"toolu_\w{20,}")  # Anthropic's. Other servers number their calls alike in every conversation.
LONGEST_PROMPT = timedelta(days=2)  # that a person may leave a call waiting for permission
LONGEST_REPLY = timedelta(minutes=10)
# How agents say that the user, or a rule of theirs, would not let a call run.
DENIAL = re.compile(r"permission|denied|rejected|approval|not allowed|a rule which prevents", re.IGNORECASE)
PAUSE_PER_FAILURE = timedelta(minutes=10)  # ample for a server to restart and an agent to connect again


class CallOrigin(Struct, frozen=True):
    """What an agent says of where a call comes from."""

    thread: str = ""
    call: str = ""
    at: datetime = field(default_factory=timezone.now)


class CallingBranch(Struct, frozen=True):
    """A branch whose agent has our tools over MCP."""

    session_id: int
    number: int
    awaited: tuple[str, ...]
    streaming: bool  # a reply that began before the call is still coming, and may hold it


class NotYet(Exception):
    """An agent may run a call while the reply that holds it is still streaming."""


def answer(user_id: int, origin: CallOrigin, name: str, arguments: Json) -> Answer:
    """Raises NotYet."""
    call = Block("call", dumps(arguments).decode(), origin.call, name)
    try:
        session_id, branch = _conversation(user_id, origin)
    except NotFound as unmatched:
        return toolbox.failure(call, unmatched)
    room = toolbox.room(snapshots.snapshot(session_id, branch).situation, (), ())
    return _signed(toolbox.answer(session_id, branch, call, (), room=room))


def _signed(answer: Answer) -> Answer:
    """By this opening, a result of ours is told from a call that the agent refused or that reached no conversation."""
    first, *rest = answer.blocks
    return structs.replace(answer, blocks=[Block("text", f"{OURS} {first.text}"), *rest])


def client_tools(declared: Collection[str], denied: bool) -> ClientTools:
    """Return how a request with these tools gives the model ours."""
    can_expand = any(name.endswith("context_expand") for name in declared)
    # Codex lists an MCP server's tools by their bare names, in a namespace.
    if f"mcp__{TOOL_SERVER}" not in declared and SERVED_TOOLS.keys().isdisjoint(declared):
        return "own" if can_expand else "none"
    if not can_expand:
        return "partial"
    return "denied" if denied else "mcp"


def expect(state: SessionState, branch: BranchState, reply: Sequence[Message]) -> None:
    """Note the reply's calls to our tools, so that each finds this branch when it comes."""
    parts = (part for message in reply for part in message.parts)
    if calls := tuple(part.call for part in parts if part.kind == "call" and part.tool in CONTROL_TOOLS):
        state.touch(branch).route = structs.replace(branch.route, awaited=calls)


def take_results(
    state: SessionState, branch: BranchState, first_new: int, parsed: Callable[[int], Parsed], now: float
) -> None:
    """Log the context tools' results that a request brings, from our MCP server or from a program that uses the API.

    `parsed` gives the request's message at a position, counted from its end.
    """
    if not branch.route.has_mcp_tools and not branch.ledger.tools:
        return
    history = branch.history
    start = len(history)
    while start and history[start - 1].role != "assistant" and history[start - 1].seq >= first_new:
        start -= 1
    expanded: list[str] = []
    for position in range(start - len(history), 0):
        message = history[position]
        ours = [part for part in message.parts if part.kind == "result" and part.tool in CONTROL_TOOLS]
        if ours and branch.route.has_mcp_tools:
            texts = {block.call: block.text for block in parsed(position).blocks if block.kind == "result"}
            expanded += [texts.get(part.call, "") for part in ours if part.tool == "context_expand"]
            ours = [part for part in ours if OURS in texts.get(part.call, "")]
        if ours:
            toolbox.log_calls(state, branch.number, history, [structs.replace(message, parts=ours)])
    if expanded and branch.route.client_tools != "partial":
        state.touch(branch).route = _after_expanding(branch.route, expanded, now)


def _after_expanding(route: Route, results: Sequence[str], now: float) -> Route:
    """The route, once one reply's calls to `context_expand` have had these results. One failure proves nothing."""
    if any(OURS in text for text in results):
        return structs.replace(route, client_tools="mcp", failed_expands=0, denied_until=0)
    route = structs.replace(route, failed_expands=route.failed_expands + 1)
    if any(map(DENIAL.search, results)):
        pause = ModelLimit.LIFETIME
    elif route.failed_expands > 1:
        pause = min(PAUSE_PER_FAILURE * route.failed_expands, ModelLimit.LIFETIME)
    else:
        return route
    return structs.replace(route, client_tools="denied", denied_until=now + pause.total_seconds())


def _conversation(user_id: int, origin: CallOrigin) -> tuple[int, int]:
    branches = Branch.objects.filter(session__owner=user_id).exclude(kind=Branch.Kind.SIDE)
    if origin.thread:
        found = _calling(branches.filter(thread=label(origin.thread)), origin)
    elif origin.call:
        found = _awaiting(branches, origin)
    else:
        found = []
    if len(found) != 1:  # a call id proves nothing across two conversations
        raise NotFound(UNMATCHED)
    return found[0].session_id, found[0].number


def _calling(thread: QuerySet[Branch], origin: CallOrigin) -> list[CallingBranch]:
    """Those of a thread's branches that may have made the call. Sub-agents can share a thread."""
    recent = _candidates(thread.filter(active_at__gt=origin.at - LONGEST_REPLY), origin)
    found = [each for each in recent if each.streaming or each.awaited]
    if len(found) > 1 and any(each.streaming for each in found):
        raise NotYet
    return found or _candidates(thread.order_by("-active_at", "-number")[:1], origin)


def _awaiting(branches: QuerySet[Branch], origin: CallOrigin) -> list[CallingBranch]:
    """The branches whose latest reply made a call with this id. A reply that may still make one is waited for."""
    recent = _candidates(branches.filter(active_at__gt=origin.at - LONGEST_PROMPT), origin)
    found = [each for each in recent if origin.call in each.awaited]
    if any(each.streaming for each in recent) and not (found and UNIQUE_ID.fullmatch(origin.call)):
        raise NotYet
    return found


def _candidates(branches: QuerySet[Branch], origin: CallOrigin) -> list[CallingBranch]:
    """Read in one query, so that a reply which ends meanwhile is seen either as streaming or as awaited."""
    begun = (timezone.now() - LONGEST_REPLY, origin.at)
    pending = Request.objects.filter(branch=OuterRef("pk"), status=Request.PENDING, at__range=begun)
    return [
        CallingBranch(session_id, number, route.awaited, streaming)
        for session_id, number, packed, streaming in branches.values_list("session", "number", "route", Exists(pending))
        if (route := codecs.unpack(packed, Route)).has_mcp_tools
    ]
