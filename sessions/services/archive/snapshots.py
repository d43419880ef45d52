"""Putting together what the planner looks at: live under a session's lock, or as a snapshot to take away."""

import copy
import time
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct, structs

from sessions import models
from sessions.agents.clients import compaction_limit, less_a_step, usual_window
from sessions.engine.conditions.policy import Policy, Resolved
from sessions.engine.conditions.situation import Situation
from sessions.engine.conditions.thresholds import Bounds, Thresholds, thresholds_for
from sessions.engine.history import ranges
from sessions.engine.history.items import FRAMING
from sessions.engine.history.ledger import Fold, Ledger
from sessions.engine.history.messages import Head, Message, digest
from sessions.engine.history.surface import Surface
from sessions.engine.index import tiers
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Malformed
from sessions.services.accounts import callers
from sessions.services.accounts.callers import Caller
from sessions.services.archive import contents, scope, store
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.policy import catalog, policies
from sessions.services.policy.providers import Model
from sessions.services.upstreams import registry, summarizers

# Of a local server's window, where the client names no output allowance. A prompt that fills it leaves no reply.
REPLY_SHARE = 1 / 8


class Snapshot(Struct, frozen=True):
    """A branch at one moment, safe to use without the lock."""

    session_id: int
    owner_id: int
    branch: int
    protocol: str
    route: Route
    resolved: Resolved
    situation: Situation
    archive: contents.Archive
    readable: frozenset[int] | None = None  # the seqs that a model may be given; a person may read them all

    @property
    def surface(self) -> Surface:
        return self.situation.surface

    def repinned(self, pins: Iterable[int], unpins: Iterable[int]) -> "Snapshot":
        pinned = self.situation.pinned.union(pins).difference(unpins)
        return structs.replace(self, situation=structs.replace(self.situation, pinned=pinned))

    def may_read(self, message: Message) -> bool:
        return self.readable is None or message.seq in self.readable

    def span_of(self, fold: Fold) -> list[Message]:
        """As first sent, before any pruning by the client, where that may be read."""
        ledger = self.surface.ledger
        versions = ((ledger.archive[slot], *ledger.history([slot])) for slot in ranges.unpack(fold.span))
        return [message for each in versions if (message := next(filter(self.may_read, each), None))]

    def tier_index(self, fold: Fold, folder: str = "") -> str:
        return tiers.tier_index(fold, self.span_of(fold), self.archive, self.situation.policy.index_line_chars, folder)


@lru_cache(maxsize=64)
def read_head(protocol: str, raw: bytes) -> tuple[Head, frozenset[str]]:
    """The head's identity and size, and the names of the client's own tools."""
    try:
        blocks = WIRES[protocol].parse_head(raw)
    except Malformed:
        return Head(digest(raw), len(raw) // 4, len(raw)), frozenset()
    texts = [block.text for block in blocks]
    head = Head(digest(*texts), sum(FRAMING + contents.count(text) for text in texts), sum(map(len, texts)))
    return head, frozenset(block.tool for block in blocks if block.tool)


def model_of(caller: Caller, route: Route) -> Model:
    if not route.live:
        return Model(route.model, route.provider)
    return Model(route.model, route.upstream, registry.known(caller).get(route.upstream, ""))


def situate(state: SessionState, branch: BranchState, caller: Caller, now: float | None = None) -> Situation:
    """Shares the branch's surface and meter, so it is good only while the session is locked."""
    route = branch.route
    surface = branch.surface
    meter = branch.meter
    now = time.time() if now is None else now
    policy, bounds, thresholds = _conditions(caller, state.id, branch.protocol, route)
    if meter.model == route.model and (shown := as_shown(bounds, max(meter.largest, meter.reported))) is not bounds:
        bounds = shown
        thresholds = thresholds_for(policies.resolved(caller, route.model, state.id), bounds)
    return Situation(
        surface=surface,
        policy=policy,
        bounds=bounds,
        thresholds=thresholds,
        meter=meter,
        prices=catalog.prices(model_of(caller, route), policy, meter.reported, now, meter.ttl, meter.tier),
        now=now,
        pinned=state.pinned,
        paused=state.paused,
        queued=frozenset(surface.ledger.queued),
        summary_asked=surface.ledger.summary_asked is not None,
        can_summarize=summarizers.current(caller) is not None,
        own_context_tools=route.can_expand or not route.live,  # an import's dry run shows what the gateway would do
        safeguards=route.safeguards,
        system_needs_reply=WIRES[branch.protocol].SYSTEM_NEEDS_REPLY,
        templated=route.window is not None,
    )


@lru_cache(maxsize=1024)
def _conditions(caller: Caller, session_id: int, protocol: str, route: Route) -> tuple[Policy, Bounds, Thresholds]:
    resolved = policies.resolved(caller, route.model, session_id)
    bounds = bounds_for(caller, protocol, route, resolved.policy)
    return resolved.policy, bounds, thresholds_for(resolved, bounds)


def bounds_for(caller: Caller, protocol: str, route: Route, policy: Policy) -> Bounds:
    wire = WIRES[protocol]
    name = policy.same_as or route.model
    window = policy.window or route.window or catalog.window(model_of(caller, route)._replace(name=name))
    learned = policies.learned(caller, route.upstream, route.model)
    room = learned.window and max(0, learned.window - route.max_output)
    limits = filter(None, (learned.limit, room, route.limit))
    agent_window = route.agent_window or policy.window or usual_window(route.agent, name, window)
    # A fold comes too late for a compaction under way, and would only give its summary less to read.
    compacted_at = None if route.compacting else route.compacted_at
    client_limit = compaction_limit(route.agent, agent_window, route.max_output, compacted_at)
    max_output = route.max_output
    if window and route.window and not max_output:
        max_output = int(window * REPLY_SHARE)
    return Bounds(
        window, max_output, client_limit, min(limits, default=None),
        route.max_bytes or wire.MAX_BYTES, route.max_images or wire.max_images(window),
    )  # fmt: skip


def as_shown(bounds: Bounds, accepted: int) -> Bounds:
    """Returns the bounds without those that a prompt of this size has passed: some accounts have a longer window."""
    if bounds.client_limit and less_a_step(accepted) > bounds.client_limit:
        bounds = structs.replace(bounds, client_limit=None)
    if bounds.window and accepted > bounds.window:
        bounds = structs.replace(bounds, window=None)
    return bounds


def freeze(state: SessionState, branch: BranchState, caller: Caller, now: float | None = None) -> Snapshot:
    situation = situate(state, branch, caller, now)
    surface = situation.surface.copy()
    surface.ledger = surface.ledger.copy()
    situation = structs.replace(situation, surface=surface, meter=copy.deepcopy(situation.meter))
    resolved = policies.resolved(caller, branch.route.model, state.id)
    return Snapshot(
        state.id, state.owner_id, branch.number, branch.protocol, branch.route, resolved, situation, state.archive
    )


def snapshot(session_id: int, branch: int | None = None, now: float | None = None) -> Snapshot:
    """A branch as it is now; by default the main conversation's latest."""
    with store.reading(session_id) as state:
        return freeze(state, state.branch(branch), callers.caller(state.owner_id), now)


def for_model(session_id: int, branch: int | None, hidden: Iterable[Message] = ()) -> Snapshot:
    """A snapshot that reads only its own conversation. `hidden` is the rounds of the reply in progress."""
    with store.reading(session_id) as state:
        chosen = state.branch(branch)
        readable = scope.readable(state, chosen) | {message.seq for message in hidden}
        return structs.replace(freeze(state, chosen, callers.caller(state.owner_id)), readable=readable)


def as_of(session_id: int, branch: int, length: int, entries: int, head: Head | None = None) -> Snapshot:
    """A branch as it was with that many messages and ledger entries. Policy and meter are today's."""
    with store.reading(session_id) as state:
        now = freeze(state, state.branch(branch), callers.caller(state.owner_id))
        slots = ranges.unpack(state.branch(branch).path)
    ledger = Ledger(now.surface.ledger.archive, now.surface.ledger.entries[:entries])
    # With `head`, this is a request that was sent: its ledger lists all the thinking that it lost.
    surface = Surface(ledger, head or now.route.head, now.route.binds and not head, ledger.history(slots)[:length])
    return structs.replace(now, situation=now.situation.on(surface))


def at_request(request: models.Request) -> Snapshot:
    """What the model was sent in a past request. `surface.history` is what the client sent."""
    head = read_head(*contents.load_one(request.head_id))[0] if request.head_id else Head()
    past = as_of(request.session_id, request.branch.number, request.length, request.entries, head)
    past.surface.hide(past.surface.ledger.archive[seq] for seq in request.hidden)
    return past
