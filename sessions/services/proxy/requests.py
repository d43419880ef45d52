"""Preparing a request: archive what is new, take up what is due, and build the messages to send."""

import copy
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache

from django.conf import settings
from msgspec import Struct, structs

from sessions.agents.speakers import first_words
from sessions.agents.subscriptions import Window
from sessions.engine.conditions.situation import Situation
from sessions.engine.history import notices, ranges
from sessions.engine.history.items import FRAMING
from sessions.engine.history.ledger import NO_TOOLS, OURS, DroppedThinking, Entry, Note, Rounds, Tools, Unlinked
from sessions.engine.history.messages import Message, label
from sessions.engine.history.surface import Surface
from sessions.engine.planning import reminders, schedule, timing
from sessions.errors import NotFound
from sessions.models import Request
from sessions.protocols import WIRES
from sessions.protocols.wire import Outgoing
from sessions.services import database
from sessions.services.accounts.callers import Caller
from sessions.services.archive import contents, events, snapshots, store, titles
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.policy import policies
from sessions.services.proxy import compactions, forks, placement, recognition, splices
from sessions.services.proxy.arrivals import Arrival
from sessions.services.revisions import plans
from sessions.services.tools import served_calls, toolbox

Purpose = Request.Purpose
Clock = Callable[[], float]
FOLDER = re.compile(r"(?:[Ww]orking directory(?: is)?:? |<cwd>)((?:/|[A-Za-z]:\\)[^\n<]*[^\n<. ])")
OPENING = 8  # messages in which a client names its folder


class Sent(Struct, frozen=True, kw_only=True):
    """A call on its way to the provider: all that recording its outcome needs."""

    request_id: int
    session_id: int
    branch: int
    purpose: str
    caller: Caller
    protocol: str
    upstream: str
    model: str
    cache_ttl: float
    compacting: bool = False  # the client is asking for its own summary
    subscription: str = ""
    quota: tuple[Window, ...] = ()  # as the response's headers report it
    situation: Situation  # its surface is this request's own copy


class Prepared(Struct):
    outgoing: list[Outgoing] = []  # none where the client's own messages go as they are
    tools: dict[str, bytes] = {}  # the declarations that we add, by name
    sent: Sent | None = None


def prepare(arrival: Arrival, clock: Clock) -> Prepared:
    try:
        return _prepare(arrival, recognition.find(arrival), clock)
    except (NotFound, placement.Taken):  # deleted, or continued by a twin, since it was found
        recognition.forget(arrival)
        return _prepare(arrival, recognition.find(arrival) if arrival.session_key else None, clock)


def prepare_round(arrival: Arrival, sent: Sent, hidden: list[Message], clock: Clock) -> Prepared:
    """The same request again, with the `hidden` rounds that its reply has had so far."""
    history = sent.situation.surface.history
    with store.editing(sent.session_id) as state:
        branch = placement.branch_at(state, sent.branch, history)
        situation = plans.apply_due(state, branch, arrival.caller, clock())
        with_rounds = situation.surface.copy()
        with_rounds.hide(hidden)
        if not schedule.must_force(situation.on(with_rounds)):
            return _seal(state, branch, arrival, Purpose.ROUND, hidden, clock())
    _shrink(arrival, sent.session_id, branch.number, clock)
    with store.editing(sent.session_id) as state:
        return _seal(state, placement.branch_at(state, branch.number, history), arrival, Purpose.ROUND, hidden, clock())


def prepare_trial(
    arrival: Arrival, refused: Sent, entries: Sequence[Entry] | None, hidden: list[Message], now: float
) -> Prepared:
    """The refused request under ledger entries that are not stored, or with None, as the client sent it."""
    with store.editing(refused.session_id) as state:
        branch = placement.branch_at(state, refused.branch, refused.situation.surface.history)
        if entries is None:
            return _seal(state, branch, arrival, Purpose.UNFOLDED, [], now)
        return _seal(state, branch, arrival, refused.purpose, hidden, now, entries)


def view(arrival: Arrival) -> Prepared | None:
    """The surface that the ledger already gives, or None if there is no ledger. Nothing is written."""
    arrival.session_id = arrival.session_id or recognition.find(arrival)
    session_id = arrival.session_id or recognition.find_source(arrival)
    if session_id is None or arrival.envelope.server_held:
        return None
    with store.drafting(session_id) as state:
        if not state.branches:
            return None
        branch = placement.place(state, arrival).branch
        _set_route(state, branch, arrival)
        if arrival.client.subscription:
            _withdraw_tools(state, branch)
        return _render(state, branch.surface, arrival)


def _prepare(arrival: Arrival, found: int | None, clock: Clock) -> Prepared:
    inherited = None if found else recognition.inherited(arrival)
    session_id = arrival.session_id = found or recognition.create(arrival)
    arrival.count_unknown({m.key for m in inherited.history} if inherited else store.loaded(session_id).keys)
    with store.editing(session_id, arrival.envelope.messages) as state:
        first_new = len(state.messages)
        if inherited and not state.messages:
            forks.settle(state, arrival, inherited)
        arrived = len(state.messages)
        placed = placement.place(state, arrival)
        branch = placed.branch
        _set_route(state, branch, arrival)
        if not branch.aside or arrival.envelope.server_held:
            _name(state, arrival, first_new)
        if not state.live:
            state.changes["live"] = True
        if arrival.envelope.server_held:
            events.log(state, branch.number, "passed-through", "server_held")
            return _seal(state, branch, arrival, Purpose.UNFOLDED, [], clock())
        if branch.route.as_sent_until and _fits_unfolded(state, branch, arrival):
            return _seal(state, branch, arrival, Purpose.UNFOLDED, [], clock())
        if branch.route.served:
            served_calls.take_results(state, branch, arrived, arrival.parsed)
        _offer_tools(state, branch, arrival)
        situation = plans.apply_due(state, branch, arrival.caller, arrival.now, arrived)
        refold_at = plans.withdraw_unguarded(state, branch) or placed.refold_at
        if branch.history and branch.history[-1].slot >= arrived and not arrival.client.compacting:
            _add_note(state, branch, situation)
        if not schedule.must_force(situation) and refold_at is None:
            return _seal(state, branch, arrival, Purpose.STEP, [], clock())
        history = branch.history[:]
    _shrink(arrival, session_id, branch.number, clock, refold_at)
    with store.editing(session_id) as state:
        return _seal(state, placement.branch_at(state, branch.number, history), arrival, Purpose.STEP, [], clock())


def _fits_unfolded(state: SessionState, branch: BranchState, arrival: Arrival) -> bool:
    situation = snapshots.situate(state, branch, arrival.caller, arrival.now)
    return situation.surface.unfolded * situation.meter.scale < situation.thresholds.emergency


def _shrink(arrival: Arrival, session_id: int, number: int, clock: Clock, refold_at: int | None = None) -> None:
    """Planning is slow, so the session must not be locked."""
    try:
        if refold_at is not None:
            plans.force(session_id, number, arrival.caller, "refold", clock(), refold_at)
        if refold_at is None or snapshots.snapshot(session_id, number).situation.over_limit:
            plans.force(session_id, number, arrival.caller, "limit", clock())
    except Exception as error:
        events.log_fault(session_id, number, error, "fold")


def _name(state: SessionState, arrival: Arrival, first_new: int) -> None:
    """Give the session its title and project. `first_new` is the seq of the first message that this request added."""
    if state.titled or (first_new and not any(message.speaks for message in state.messages[first_new:])):
        return
    if words := first_words(map(arrival.parsed, range(len(arrival.keys)))):
        state.changes["title"] = titles.from_words(state, words)
    head = arrival.envelope.head.decode(errors="replace").replace("\\n", "\n").replace("\\\\", "\\").replace('"', "\n")
    opening = map(arrival.parsed, range(min(len(arrival.keys), OPENING)))
    for text in (head, *(block.text for message in opening for block in message.blocks if block.kind == "text")):
        if found := FOLDER.search(text):
            state.changes["project"] = label(state.scrubber.text(found[1]), 500)
            break


def _set_route(state: SessionState, branch: BranchState, arrival: Arrival) -> None:
    old = branch.route
    envelope = arrival.envelope
    binds = arrival.wire.binds(arrival.model) or policies.learned(arrival.caller, arrival.upstream, arrival.model).binds
    route = Route(
        arrival.model, arrival.upstream, arrival.agent, envelope.max_output, arrival.head, binds, checked=True
    )
    declared = any(name.endswith("context_expand") for name in arrival.own_tools)
    served = served_calls.is_declared(arrival.own_tools)
    route = structs.replace(route, context_tools=declared, served=served, denied=served and old.denied)
    if (old.model, old.upstream) == (route.model, route.upstream):
        # The guess was made under one output allowance. A smaller one may leave more room.
        limit = old.limit if route.max_output >= old.max_output else None
        until = old.as_sent_until if branch.length < old.as_sent_until else 0
        route = structs.replace(
            route, limit=limit, max_bytes=old.max_bytes, max_images=old.max_images, as_sent_until=until
        )
    route = structs.replace(
        route,
        stored=envelope.may_chain,
        agent_window=arrival.client.window,
        compacted_at=compactions.learned(state, branch, arrival),
        compacting=arrival.client.compacting,
        safeguards=old.safeguards or envelope.safeguards,
        proven=old.proven or not old.live,  # an agent's log says where it compacted
        launch=arrival.launch,
    )
    state.touch(branch).route = route
    branch.active_at = datetime.fromtimestamp(arrival.now, UTC)
    if route.head != old.head or branch.head_id is None:
        state.set_head(branch, envelope.head)


def _offer_tools(state: SessionState, branch: BranchState, arrival: Arrival) -> None:
    """Once, at the first request of a branch that can take them."""
    # A provider may refuse, or bill as extra usage, a tool that a subscriber's client did not declare.
    if arrival.client.subscription:
        _withdraw_tools(state, branch)
        return
    if branch.ledger.tools or branch.route.served or not arrival.own_tools.isdisjoint(toolbox.TOOLS):
        return
    policy = policies.resolved(arrival.caller, arrival.model, state.id).policy
    refused_from = policies.learned(arrival.caller, arrival.upstream, arrival.model).refuses_tools_from
    if refused_from is not None and len(arrival.own_tools) >= refused_from:
        return
    # A client that continues stored responses cannot carry a hidden round. One that has repeated a reply can.
    if arrival.envelope.may_chain and not any(message.made_on for message in branch.history):
        return
    if policy.offers_tools(bool(arrival.own_tools)):
        state.enter(branch, context_tools(branch.protocol))


def _withdraw_tools(state: SessionState, branch: BranchState) -> None:
    if branch.ledger.tools:
        for entry in (*without_rounds(branch.surface), NO_TOOLS):
            state.enter(branch, entry)


def without_rounds(surface: Surface) -> tuple[Entry, ...]:
    """What takes the earlier replies' hidden rounds off the surface, if there are any."""
    shown = {piece.message.seq for piece in surface.pieces if piece.message and piece.position is None}
    rounds = (entry for entry in surface.ledger.entries if isinstance(entry, Rounds))
    slots = tuple(slot for entry in rounds if not shown.isdisjoint(entry.messages) for slot in entry.replaces)
    return (Unlinked(slots),) if slots else ()


@cache
def context_tools(protocol: str) -> Tools:
    declarations = {name: WIRES[protocol].declare(tool) for name, tool in toolbox.TOOLS.items()}
    return Tools(declarations, sum(FRAMING + contents.count(raw.decode()) for raw in declarations.values()))


def _add_note(state: SessionState, branch: BranchState, situation: Situation) -> None:
    """Tell the model the newest ids and, when one is due, remind it. Only ever after a message that is new."""
    history = branch.history
    has_tools = branch.ledger.tools is not None or (branch.route.served and branch.route.can_expand)
    if not has_tools or situation.policy.mode == "off" or not notices.may_follow(history):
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
        text = f"{OURS} {said}"
        state.enter(branch, Note(history[-1].slot, text, FRAMING + contents.count(text), inside=True))


def drop_unbound_thinking(state: SessionState, branch: BranchState) -> None:
    """Record the thinking that the surface leaves out because its prefix has changed, so that it stays out."""
    if unbound := branch.surface.unbound:
        thinking = round(sum(state.messages[slot].thinking for slot in unbound) * branch.meter.scale)
        events.log(state, branch.number, "thinking-dropped", "prefix_changed", messages=len(unbound), thinking=thinking)
        state.enter(branch, DroppedThinking(ranges.pack(unbound)))


def _seal(
    state: SessionState,
    branch: BranchState,
    arrival: Arrival,
    purpose: str,
    hidden: list[Message],
    now: float,
    on_trial: Sequence[Entry] = (),
) -> Prepared:
    """Record the request as it will be sent. `hidden` is this reply's earlier rounds."""
    drop_unbound_thinking(state, branch)
    situation = snapshots.situate(state, branch, arrival.caller, now)
    surface = situation.surface.copy()
    surface.ledger = copy.copy(surface.ledger)  # keeps the version and the revisions as they are now
    if on_trial:
        surface = surface.under(surface.ledger.plus(*on_trial))
    if hidden:
        surface.hide(hidden)
    situation = situation.on(surface)
    state.flush()
    request_id = database.insert(
        Request, session_id=state.id, branch_id=branch.id, purpose=purpose, at=datetime.fromtimestamp(now, UTC),
        model=branch.route.model, head_id=branch.head_id, length=len(surface.history),
        entries=len(branch.ledger.entries), hidden=[message.seq for message in hidden], prompt=situation.size,
        unfolded=round(surface.unfolded * branch.meter.scale), revised=branch.meter.version != branch.ledger.version,
    )  # fmt: skip
    sent = Sent(
        request_id=request_id,
        session_id=state.id,
        branch=branch.number,
        purpose=purpose,
        caller=arrival.caller,
        protocol=branch.protocol,
        upstream=arrival.upstream,
        model=branch.route.model,
        cache_ttl=settings.FOLDCTL_CACHE_TTL or arrival.envelope.cache_ttl,
        compacting=arrival.client.compacting,
        subscription=arrival.client.subscription,
        situation=situation,
    )
    if purpose == Purpose.UNFOLDED:
        arrival.envelope.no_options = True
        return Prepared(sent=sent)
    arrival.envelope.long_cache = timing.long_cache_pays(situation)
    return structs.replace(_render(state, surface, arrival), sent=sent)


def _render(state: SessionState, surface: Surface, arrival: Arrival) -> Prepared:
    envelope = arrival.envelope
    envelope.no_options |= policies.learned(arrival.caller, arrival.upstream, arrival.model).refuses_options
    scope = state.id, state.epoch
    outgoing = splices.splice(arrival.wire, surface, state.archive, scope, envelope.messages, envelope.fingerprints)
    declared = surface.ledger.tools.declarations if surface.ledger.tools else {}
    return Prepared(outgoing, {name: raw for name, raw in declared.items() if name not in arrival.own_tools})
