"""Preparing a request: archive its new messages, apply any revision that is due, and build the messages to send."""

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
from sessions.models import ModelLimit, Request
from sessions.protocols import WIRES, bodies, usages
from sessions.protocols.wire import Outgoing
from sessions.services import database
from sessions.services.accounts.callers import Caller
from sessions.services.archive import contents, events, projects, snapshots, store, titles
from sessions.services.archive.branches import FROM_MCP, BranchState, ClientTools, Route
from sessions.services.archive.state import SessionState
from sessions.services.policy import policies
from sessions.services.proxy import compactions, forks, placement, recognition, splices
from sessions.services.proxy.arrivals import Arrival
from sessions.services.revisions import plans
from sessions.services.tools import served_calls, toolbox
from sessions.services.upstreams import windows

Purpose = Request.Purpose
Clock = Callable[[], float]
FOLDER = re.compile(r"(?:[Ww]orking directory(?: is)?:? |<cwd>)((?:/|[A-Za-z]:\\)[^\n<]*[^\n<. ])")
OPENING = 8  # a client names its working folder within this many messages
# After these, the same request may well succeed. Not after a 500, which some servers give for what they cannot parse.
INTERRUPTED = (408, 429, 502, 503, 504, 529, Request.CLIENT_LEFT, Request.BROKEN)
RESUME_SECONDS = 600  # longer than clients go on retrying, and short enough for a round that always fails to be left


class Sent(Struct, frozen=True, kw_only=True):
    """A call on its way to the provider, with all that is needed to record its outcome."""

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
    tier: str = ""  # that the request asks for, where the reply will not say
    quota: tuple[Window, ...] = ()  # as the response's headers report it
    situation: Situation  # its surface is this request's own copy


class Prepared(Struct):
    """What to send to the provider."""

    outgoing: list[Outgoing] = []  # empty if the client's own messages go unchanged
    tools: dict[str, bytes] = {}  # the declarations that we add, by name
    sent: Sent | None = None  # None if the call is not recorded
    hidden: list[Message] = []  # the reply's earlier rounds, which `outgoing` ends with


def prepare(arrival: Arrival, clock: Clock) -> Prepared:
    """Archive and record a client's request, and return what to send in its place."""
    try:
        return _prepare(arrival, recognition.find(arrival), clock)
    except (NotFound, placement.Taken):  # since it was found, the session was deleted or another request continued it
        recognition.forget(arrival)
        return _prepare(arrival, recognition.find(arrival) if arrival.session_key else None, clock)


def prepare_round(arrival: Arrival, sent: Sent, hidden: list[Message], clock: Clock) -> Prepared:
    """Return the same request again, followed by the `hidden` rounds of context tool calls that it has had so far."""
    history = sent.situation.surface.history
    with store.editing(sent.session_id) as state:
        branch = placement.branch_at(state, sent.branch, history)
        situation = plans.apply_due(state, branch, arrival.caller, clock())
        with_rounds = situation.surface.copy()
        with_rounds.hide(hidden)
        if not schedule.must_force(situation.on(with_rounds)):
            return _record(state, branch, arrival, Purpose.ROUND, hidden, clock())
    _fold_now(arrival, sent.session_id, branch.number, clock)
    with store.editing(sent.session_id) as state:
        branch = placement.branch_at(state, branch.number, history)
        return _record(state, branch, arrival, Purpose.ROUND, hidden, clock())


def prepare_trial(
    arrival: Arrival, refused: Sent, entries: Sequence[Entry] | None, hidden: list[Message], now: float
) -> Prepared:
    """Return a refused request as it would be with these ledger entries, which are not stored.

    If `entries` is None, return it as the client sent it.
    """
    with store.editing(refused.session_id) as state:
        branch = placement.branch_at(state, refused.branch, refused.situation.surface.history)
        if entries is None:
            return _record(state, branch, arrival, Purpose.UNFOLDED, [], now)
        return _record(state, branch, arrival, refused.purpose, hidden, now, entries)


def view(arrival: Arrival) -> Prepared | None:
    """Return the request with the revisions that have already applied, or None if it has no session. Writes nothing."""
    arrival.session_id = arrival.session_id or recognition.find(arrival)
    session_id = arrival.session_id or recognition.find_source(arrival)
    if session_id is None or arrival.envelope.server_held:
        return None
    with store.drafting(session_id) as state:
        if not state.branches:
            return None
        branch = placement.place(state, arrival).branch
        _update_route(state, branch, arrival)
        _withdraw_tools_from_subscriber(state, branch, arrival)
        return _render(state, branch.surface, arrival)


def unreported_tier(arrival: Arrival) -> str:
    """The tier that a request on a ChatGPT login asks for. That backend answers `default` whichever it used."""
    if arrival.client.subscription != "chatgpt":
        return ""
    return usages.tier(bodies.value(arrival.envelope.fields, "service_tier"))


def _prepare(arrival: Arrival, found: int | None, clock: Clock) -> Prepared:
    """`found` is the id of the request's session. Without one, a session is made, which may be another's fork."""
    inherited = None if found else recognition.inherited(arrival)
    session_id = arrival.session_id = found or recognition.create(arrival)
    arrival.count_unknown({m.key for m in inherited.history} if inherited else store.loaded(session_id).keys)
    window = windows.stated(snapshots.model_of(arrival.caller, Route(arrival.model, arrival.upstream)))
    with store.editing(session_id, arrival.envelope.messages) as state:
        stored_before = len(state.messages)
        if inherited and not state.messages:
            forks.settle(state, arrival, inherited)
        first_new = len(state.messages)  # the seq of the first message that this request brings
        placed = placement.place(state, arrival)
        branch = placed.branch
        _update_route(state, branch, arrival, window)
        if not branch.aside or arrival.envelope.server_held:
            _set_title_and_project(state, arrival, stored_before)
        if not state.live:
            state.changes["live"] = True

        if arrival.envelope.server_held:
            events.log(state, branch.number, "passed-through", "server_held")
            return _record(state, branch, arrival, Purpose.UNFOLDED, [], clock())
        if branch.route.as_sent_until and _fits_unfolded(state, branch, arrival):
            return _record(state, branch, arrival, Purpose.UNFOLDED, [], clock())

        served_calls.take_results(state, branch, first_new, arrival.parsed, arrival.now)
        _withdraw_tools_from_subscriber(state, branch, arrival)
        if not branch.ledger.tools and not branch.route.why_no_tools:
            state.enter(branch, context_tools(branch.protocol))
        if first_new == len(state.messages) and (hidden := _interrupted_rounds(state, branch, arrival.now)):
            return _record(state, branch, arrival, Purpose.ROUND, hidden, clock())

        situation = plans.apply_due(state, branch, arrival.caller, arrival.now, first_new)
        refold_at = plans.withdraw_unguarded(state, branch) or placed.refold_at
        ends_with_new_message = bool(branch.history) and branch.history[-1].slot >= first_new
        if ends_with_new_message and not arrival.client.compacting:
            _add_note(state, branch, situation)
        if not schedule.must_force(situation) and refold_at is None:
            return _record(state, branch, arrival, Purpose.STEP, [], clock())
        history = branch.history[:]
    _fold_now(arrival, session_id, branch.number, clock, refold_at)
    with store.editing(session_id) as state:
        branch = placement.branch_at(state, branch.number, history)
        return _record(state, branch, arrival, Purpose.STEP, [], clock())


def _interrupted_rounds(state: SessionState, branch: BranchState, now: float) -> list[Message]:
    """Return the hidden rounds that were paid for before this same request failed, so that its retry can go on."""
    last = Request.objects.filter(branch=branch.id).order_by("pk").last()
    if not last or last.status not in INTERRUPTED:
        return []
    state.flush()  # which gives a new head its id
    then = last.length, last.entries, last.model, last.head_id
    if then != (branch.length, len(branch.ledger.entries), branch.route.model, branch.head_id):
        return []
    hidden = [state.messages[seq] for seq in last.hidden]
    if hidden and now - hidden[-1].at > RESUME_SECONDS:
        return []
    return hidden


def _fits_unfolded(state: SessionState, branch: BranchState, arrival: Arrival) -> bool:
    situation = snapshots.situate(state, branch, arrival.caller, arrival.now)
    return situation.surface.unfolded * situation.meter.scale < situation.thresholds.emergency


def _fold_now(arrival: Arrival, session_id: int, number: int, clock: Clock, refold_at: int | None = None) -> None:
    """Fold branch `number` while the request waits: at the cut `refold_at`, and again if it is over its limit.

    Planning is slow, so the caller must not hold the session's lock.
    """
    try:
        if refold_at is not None:
            plans.force(session_id, number, arrival.caller, "refold", clock(), refold_at)
        if refold_at is None or snapshots.snapshot(session_id, number).situation.over_limit:
            plans.force(session_id, number, arrival.caller, "limit", clock())
    except Exception as error:
        events.log_fault(session_id, number, error, "fold")


def _set_title_and_project(state: SessionState, arrival: Arrival, stored_before: int) -> None:
    """Name an untitled session from the user's first words. It had `stored_before` messages before this request."""
    if state.titled:
        return
    if stored_before and not any(message.speaks for message in state.messages[stored_before:]):
        return
    if words := first_words(map(arrival.parsed, range(len(arrival.keys)))):
        state.changes["title"] = titles.from_words(state, words)
    # The head is JSON, so its escapes are undone, and a string's end is made to end the folder's name.
    head = arrival.envelope.head.decode(errors="replace").replace("\\n", "\n").replace("\\\\", "\\").replace('"', "\n")
    opening = map(arrival.parsed, range(min(len(arrival.keys), OPENING)))
    for text in (head, *(block.text for message in opening for block in message.blocks if block.kind == "text")):
        if found := FOLDER.search(text):
            state.changes["project"] = label(state.scrubber.text(projects.of(found[1], state.owner_id)), 500)
            break


def _update_route(state: SessionState, branch: BranchState, arrival: Arrival, window: int | None = None) -> None:
    """Store on the branch what this request says about its model, its agent and its tools.

    `window` is what a local server has just stated. Without one, the last that it stated for this model holds.
    """
    old = branch.route
    same_model = (old.model, old.upstream) == (arrival.model, arrival.upstream)
    if same_model:
        window = window or old.window
    envelope = arrival.envelope
    learned = policies.learned(arrival.caller, arrival.upstream, arrival.model)
    client_tools = served_calls.client_tools(arrival.own_tools, denied=arrival.now < old.denied_until)
    route = Route(
        model=arrival.model,
        upstream=arrival.upstream,
        agent=arrival.agent,
        max_output=envelope.max_output,
        head=arrival.head,
        binds=arrival.wire.binds(arrival.model) or learned.binds,
        checked=True,
        client_tools=client_tools,
        why_no_tools=_why_no_tools(state, branch, arrival, client_tools),
        stored=envelope.may_chain,
        window=window,
        agent_window=arrival.client.window,
        compacted_at=compactions.learned(state, branch, arrival),
        compacting=arrival.client.compacting,
        safeguards=old.safeguards or envelope.safeguards,
        proven=old.proven or not old.live,  # an agent's log says where it compacted
        launch=arrival.launch,
        failed_expands=old.failed_expands,
        denied_until=old.denied_until,
    )
    has_lapsed = arrival.now - old.learned_at > ModelLimit.LIFETIME.total_seconds()
    if same_model and not has_lapsed:
        route = _with_learned_limits(route, old, branch.length)
    state.touch(branch).route = route
    branch.active_at = datetime.fromtimestamp(arrival.now, UTC)
    if route.head != old.head or branch.head_id is None:
        state.set_head(branch, envelope.head)


def _with_learned_limits(route: Route, old: Route, length: int) -> Route:
    """Return `route` with what refusals have taught the `old` one, where that still holds at `length` messages."""
    route = structs.replace(route, max_bytes=old.max_bytes, max_images=old.max_images, learned_at=old.learned_at)
    if route.max_output >= old.max_output:  # a smaller output allowance may leave more room for the prompt
        route = structs.replace(route, limit=old.limit)
    if length < old.as_sent_until:
        route = structs.replace(route, as_sent_until=old.as_sent_until)
    return route


def _why_no_tools(state: SessionState, branch: BranchState, arrival: Arrival, client_tools: ClientTools) -> str:
    """Return why the gateway must not add the context tools to this request, or "" if it may."""
    policy = policies.resolved(arrival.caller, arrival.model, state.id).policy
    refused_from = policies.learned(arrival.caller, arrival.upstream, arrival.model).refuses_tools_from
    if client_tools in FROM_MCP or not arrival.own_tools.isdisjoint(toolbox.TOOLS):
        return "client_has_them"
    if _subscription(state, arrival):
        return "subscription"
    if not policy.offers_tools(bool(arrival.own_tools)):
        return "tools_off"
    if refused_from is not None and len(arrival.own_tools) >= refused_from:
        return "tools_refused"
    # A client that continues stored responses cannot carry a hidden round. One that has sent a reply back can.
    if arrival.envelope.may_chain and not any(message.made_on for message in branch.history):
        return "may_chain"
    return ""


def _subscription(state: SessionState, arrival: Arrival) -> str:
    """Return whose subscription pays for the request, or "" if it is paid for by the token."""
    return arrival.client.subscription


def _withdraw_tools_from_subscriber(state: SessionState, branch: BranchState, arrival: Arrival) -> None:
    """A provider may refuse, or bill as extra usage, a tool that a subscriber's client did not declare."""
    if branch.ledger.tools and _subscription(state, arrival):
        for entry in (*without_rounds(branch.surface), NO_TOOLS):
            state.enter(branch, entry)


def without_rounds(surface: Surface) -> tuple[Entry, ...]:
    """Return the ledger entries that take the earlier replies' hidden rounds off the surface."""
    shown = {piece.message.seq for piece in surface.pieces if piece.message and piece.position is None}
    rounds = (entry for entry in surface.ledger.entries if isinstance(entry, Rounds))
    slots = tuple(slot for entry in rounds if not shown.isdisjoint(entry.messages) for slot in entry.replaces)
    return (Unlinked(slots),) if slots else ()


@cache
def context_tools(protocol: str) -> Tools:
    """Return the ledger entry that adds the context tools to a branch's requests."""
    declarations = {name: WIRES[protocol].declare(tool) for name, tool in toolbox.TOOLS.items()}
    return Tools(declarations, sum(FRAMING + contents.count(raw.decode()) for raw in declarations.values()))


def _add_note(state: SessionState, branch: BranchState, situation: Situation) -> None:
    """Add a note after the last message, with the newest items' ids and any reminder to release old results."""
    history = branch.history
    has_tools = branch.ledger.tools is not None or branch.route.client_tools == "mcp"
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


def _record(
    state: SessionState,
    branch: BranchState,
    arrival: Arrival,
    purpose: str,
    hidden: list[Message],
    now: float,
    on_trial: Sequence[Entry] = (),
) -> Prepared:
    """Write the call's `Request` row, and return what to send.

    `hidden` is this reply's earlier rounds. The entries `on_trial` shape this call only, and are not stored.
    """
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
        subscription=_subscription(state, arrival),
        tier=unreported_tier(arrival),
        situation=situation,
    )
    if purpose == Purpose.UNFOLDED:
        arrival.envelope.no_options = True
        return Prepared(sent=sent)
    arrival.envelope.long_cache = timing.long_cache_pays(situation)
    return structs.replace(_render(state, surface, arrival), sent=sent, hidden=hidden)


def _render(state: SessionState, surface: Surface, arrival: Arrival) -> Prepared:
    """Return the surface as the protocol's messages, with the tools to add."""
    envelope = arrival.envelope
    envelope.no_options |= policies.learned(arrival.caller, arrival.upstream, arrival.model).refuses_options
    scope = state.id, state.epoch
    outgoing = splices.splice(arrival.wire, surface, state.archive, scope, envelope.messages, envelope.fingerprints)
    declared = surface.ledger.tools.declarations if surface.ledger.tools else {}
    return Prepared(outgoing, {name: raw for name, raw in declared.items() if name not in arrival.own_tools})
