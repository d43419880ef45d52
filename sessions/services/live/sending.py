"""The last steps before a request goes upstream, inside the session's transaction."""

import copy
from datetime import UTC, datetime
from functools import cache

from django.conf import settings
from msgspec import Struct, structs

from sessions.engine import notices, ranges, reminders
from sessions.engine.items import FRAMING
from sessions.engine.ledger import DroppedThinking, Note, Tools
from sessions.engine.messages import Message
from sessions.engine.situation import Situation
from sessions.models import Request
from sessions.protocols import WIRES
from sessions.services.archive import contents, events, rows, situations
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.live.arrivals import Arrival
from sessions.services.policy import policies
from sessions.services.tools import toolbox
from sessions.services.users.people import Caller


class Sent(Struct, frozen=True):
    """A request on its way."""

    request_id: int
    session_id: int
    branch: int
    purpose: str
    model: str
    cache_ttl: float
    situation: Situation  # its surface is this request's own copy


def set_route(state: SessionState, branch: BranchState, arrival: Arrival) -> None:
    old, envelope = branch.route, arrival.envelope
    binds = arrival.wire.binds(arrival.model) or policies.learned(arrival.caller, arrival.upstream, arrival.model).binds
    route = Route(
        arrival.model, arrival.upstream, arrival.agent, envelope.max_output, arrival.head, binds, checked=True
    )
    route = structs.replace(route, context_tools=any(name.endswith("context_expand") for name in arrival.own_tools))
    if (old.model, old.upstream) == (route.model, route.upstream):
        # The guess was made under one output allowance. A smaller one may leave more room.
        limit = old.limit if route.max_output >= old.max_output else None
        route = structs.replace(route, limit=limit, max_bytes=old.max_bytes)
    state.touch(branch).route, branch.active_at = route, datetime.fromtimestamp(arrival.now, UTC)
    if route.head != old.head or branch.head_id is None:
        state.set_head(branch, envelope.head)


def offer_tools(state: SessionState, branch: BranchState, arrival: Arrival) -> None:
    """Once, at a branch's first request."""
    policy = policies.resolved(arrival.caller, arrival.model, state.id).policy
    wanted = policy.offers_tools(bool(arrival.own_tools))
    if wanted and branch.ledger.tools is None and arrival.own_tools.isdisjoint(toolbox.TOOLS):
        state.enter(branch, context_tools(branch.protocol))


@cache
def context_tools(protocol: str) -> Tools:
    declarations = {name: WIRES[protocol].declare(tool) for name, tool in toolbox.TOOLS.items()}
    return Tools(declarations, sum(FRAMING + contents.count(raw.decode()) for raw in declarations.values()))


def add_note(state: SessionState, branch: BranchState, situation: Situation) -> None:
    """Tell the model the newest ids and, when one is due, remind it. Only ever after a message that is new."""
    history = branch.history
    if branch.ledger.tools is None or situation.policy.mode == "off" or not notices.may_follow(history):
        return
    texts = [notices.id_notice(history, situation.policy.notice_min_tokens)]
    if situation.policy.reminders:
        waiting = state.open.get(branch.number)
        reminder = reminders.consider(situation, summarizing=waiting is not None and waiting.kind != "release")
        branch.meter.reminding = reminder.state
        if reminder.due:
            texts.append(reminder.text)
            events.log(state, branch.number, "reminded", reminder.reason, situation, pool=reminder.pool_tokens)
    if said := " ".join(filter(None, texts)):
        text = f"[foldctl] {said}"
        state.enter(branch, Note(history[-1].slot, text, FRAMING + contents.count(text)))


def seal(
    state: SessionState,
    branch: BranchState,
    caller: Caller,
    now: float,
    ttl: float,
    purpose: str,
    hidden: list[Message],
) -> Sent:
    """Record the request as it will be sent. `hidden` is this reply's earlier rounds."""
    if unbound := branch.surface.unbound:
        thinking = round(sum(state.messages[slot].thinking for slot in unbound) * branch.meter.scale)
        events.log(state, branch.number, "thinking-dropped", "prefix_changed", messages=len(unbound), thinking=thinking)
        state.enter(branch, DroppedThinking(ranges.pack(unbound)))
    situation = situations.situate(state, branch, caller, now)
    surface = situation.surface.copy()
    surface.ledger = copy.copy(surface.ledger)  # keeps the version and the revisions as they are now
    if hidden:
        surface.hide(hidden)
    situation = situation.on(surface)
    state.flush()
    request_id = rows.insert(
        Request, session_id=state.id, branch_id=branch.id, purpose=purpose, at=datetime.fromtimestamp(now, UTC),
        model=branch.route.model, head_id=branch.head_id, length=len(surface.history),
        entries=len(branch.ledger.entries), hidden=[message.seq for message in hidden], prompt=situation.size,
        unfolded=round(surface.unfolded * branch.meter.scale), revised=branch.meter.version != branch.ledger.version,
    )  # fmt: skip
    ttl = settings.FOLDCTL_CACHE_TTL or ttl
    return Sent(request_id, state.id, branch.number, purpose, branch.route.model, ttl, situation)
