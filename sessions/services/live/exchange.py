"""One client request, from its arrival to its last event: one or more calls upstream. Our faults never end it."""

import threading
import time
from collections.abc import Callable
from functools import cached_property

from msgspec import structs

from sessions.engine import timing
from sessions.engine.messages import Block, Message, Parsed
from sessions.engine.surface import Rewrite, Surface
from sessions.errors import NotFound
from sessions.models import Request
from sessions.protocols.wire import Outgoing, Refusal, Reply
from sessions.services.archive import contents, events, rows, situations, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.fresh import Fresh
from sessions.services.archive.state import SessionState
from sessions.services.live import inheritance, locating, naming, placing, receiving, refusals, rendering, sending
from sessions.services.live.arrivals import Arrival
from sessions.services.live.rounds import HiddenRounds
from sessions.services.revising import planning

Purpose = Request.Purpose
MOST_RECOVERIES = 4


class Exchange:
    """Its methods block. Send `body`, then call `recover` or `conclude`; and again while they return True."""

    def __init__(self, arrival: Arrival, clock: Callable[[], float] = time.time) -> None:
        self.arrival, self.wire, self.clock = arrival, arrival.wire, clock
        self.session_id: int | None = None
        self.sent: sending.Sent | None = None  # None while we only pass on what we cannot record
        self.tools: dict[str, bytes] = {}
        self.wake: planning.Wake | None = None
        self._hidden, self._recoveries = HiddenRounds(self.wire), 0
        self._answered = False
        self._lock = threading.Lock()  # a client can leave while a method is still running

    @cached_property
    def outgoing(self) -> list[Outgoing]:
        """The client's own messages, until a surface takes their place."""
        pairs = zip(self.arrival.identities, self.arrival.envelope.messages, strict=True)
        return [Outgoing(identity.role, raw) for identity, raw in pairs]

    @property
    def body(self) -> bytes:
        no_calls = self._hidden.exhausted
        return self.wire.assemble(self.arrival.envelope, self.outgoing, list(self.tools.values()), no_calls)

    def open(self) -> None:
        """Commit the new messages, take up what is due, and build the surface."""
        with self._lock:
            try:
                try:
                    self._record(locating.find(self.arrival))
                except (NotFound, placing.Taken):  # deleted, or continued by a twin, since it was found
                    locating.forget(self.arrival)
                    self._record(locating.find(self.arrival) if self.arrival.session_key else None)
            except Exception as error:
                self._fail_open(error, "request")
                # With no ledger to go by, the surface that its thinking was made on cannot be rebuilt.
                if not self.view() and self.wire.binds(self.arrival.model):
                    self._strip_thinking()

    def view(self) -> bool:
        """Build the surface that the ledger already gives, and write nothing. Returns False if it found no ledger."""
        arrival = self.arrival
        try:
            self.session_id = self.session_id or locating.find(arrival)
            session_id = self.session_id or locating.find_source(arrival)
            if session_id is None or arrival.envelope.server_held:
                return False
            with store.drafting(session_id) as state:
                known = bool(state.branches)
                branch = placing.place(state, arrival).branch
                sending.set_route(state, branch, arrival)
                self._render(state, branch.surface)
        except Exception as error:
            self._fail_open(error, "view")
            return False
        return known

    def recover(self, refusal: Refusal, status: int) -> bool:
        """Mend what the provider refused. Returns whether there is a new body to try."""
        with self._lock:
            self._recoveries += 1
            if self._recoveries > MOST_RECOVERIES or self.arrival.envelope.server_held:
                return False
            try:
                if self.sent:
                    return self._recover(self.sent, refusal, status)
            except Exception as error:
                self._fail_open(error, "recovery")
            return refusal.kind == "thinking" and self._strip_thinking()

    def conclude(self, reply: Reply, visible: list[bytes]) -> bool:
        """Commit a whole reply and answer its calls to our tools. Returns whether the model must be asked again."""
        with self._lock:
            parsed = [contents.parse(self.wire.NAME, raw) for raw in reply.messages]
            ours, again = self._hidden.begin(reply, parsed, self.tools)
            try:
                if self.sent:
                    self._commit(self.sent, reply, parsed, ours, None if again else visible)
                    return again
            except Exception as error:
                self._fail_open(error, "reply")
            if again:
                self.outgoing += self._hidden.unanswered(reply, ours)
            return again

    def close(self, status: int) -> None:
        """Record how a request ended, unless it was answered."""
        with self._lock:
            try:
                self._end(status)
            except Exception as error:
                self._fail_open(error, "reply")

    def _record(self, found: int | None) -> None:
        arrival, envelope = self.arrival, self.arrival.envelope
        inherited = None if found else locating.inherited(arrival)
        self.session_id = found or locating.create(arrival)
        arrival.count_unknown({m.key for m in inherited.history} if inherited else store.loaded(self.session_id).keys)
        with store.editing(self.session_id) as state:
            if inherited and not state.messages:
                inheritance.settle(state, arrival, inherited)
            first_new = len(state.messages)
            placed = placing.place(state, arrival)
            branch = placed.branch
            sending.set_route(state, branch, arrival)
            if not branch.aside or envelope.server_held:
                naming.name(state, arrival, 0 if inherited else first_new)
            if not state.live:
                state.changes["live"] = True
            if envelope.server_held:
                events.log(state, branch.number, "passed-through", "server_held")
                self._seal(state, branch, Purpose.UNFOLDED)
                return
            sending.offer_tools(state, branch, arrival)
            situation = planning.take_up(state, branch, arrival.caller, arrival.now, first_new)
            if branch.history and branch.history[-1].slot >= first_new and not arrival.client.compacting:
                sending.add_note(state, branch, situation)
            if not planning.must_force(situation) and placed.refold_at is None:
                self._seal(state, branch, Purpose.STEP)
                return
            history = branch.history[:]
        self._shrink_and_seal(self.session_id, branch.number, history, Purpose.STEP, placed.refold_at)

    def _shrink_and_seal(
        self, session_id: int, number: int, history: list[Message], purpose: str, refold_at: int | None = None
    ) -> None:
        caller = self.arrival.caller
        try:
            if refold_at is not None:
                planning.force(session_id, number, caller, "refold", self.clock(), refold_at)
            if refold_at is None or situations.snapshot(session_id, number).situation.over_limit:
                planning.force(session_id, number, caller, "limit", self.clock())
        except Exception as error:
            events.log_fault(session_id, number, error, "fold")
        self._reseal(session_id, number, history, purpose)

    def _reseal(self, session_id: int, number: int, history: list[Message], purpose: str) -> None:
        with store.editing(session_id) as state:
            self._seal(state, receiving.branch_at(state, number, history), purpose)

    def _seal(self, state: SessionState, branch: BranchState, purpose: str) -> None:
        caller, ttl, hidden = self.arrival.caller, self.arrival.envelope.cache_ttl, self._hidden.messages
        self.sent, self._answered = sending.seal(state, branch, caller, self.clock(), ttl, purpose, hidden), False
        self._hidden.most = self.sent.situation.policy.max_tool_rounds
        if purpose != Purpose.UNFOLDED:
            self.arrival.envelope.long_cache = timing.long_cache_pays(self.sent.situation)
            self._render(state, self.sent.situation.surface)

    def _render(self, state: SessionState, surface: Surface) -> None:
        arrival, tools = self.arrival, surface.ledger.tools
        sent, scope = arrival.envelope.messages, (state.id, state.epoch)
        self.outgoing = rendering.splice(self.wire, surface, state.archive, scope, sent, arrival.envelope.prints)
        self.tools = (
            {name: raw for name, raw in tools.declarations.items() if name not in arrival.own_tools} if tools else {}
        )

    def _commit(
        self, sent: sending.Sent, reply: Reply, parsed: list[Parsed], calls: list[Block], visible: list[bytes] | None
    ) -> None:
        name, caller, now = self.wire.NAME, self.arrival.caller, self.clock()
        fresh = [Fresh.of(name, raw, each) for raw, each in zip(reply.messages, parsed, strict=True)]
        with store.editing(sent.session_id) as state:
            branch = receiving.branch_of(state, sent)
            made = receiving.take_reply(state, branch, sent, reply, fresh, now)
            self._answered = True
            if not calls and not self._hidden.messages:
                state.extend(branch, made)
                self._plan_next(state, branch, sent)
                return
        sent = structs.replace(sent, branch=branch.number)
        results = self._hidden.answer(sent, reply, made, calls)
        shown = [Fresh.of(name, raw) for raw in visible or ()]
        with store.editing(sent.session_id) as state:
            branch = receiving.branch_of(state, sent)
            self._hidden.keep(state, branch.number, made, results, now)
            if visible is not None:
                self._hidden.link(state, branch, shown, now)
                self._plan_next(state, branch, sent)
                return
            situation = planning.take_up(state, branch, caller, now)
            if not planning.must_force(situation):
                self._seal(state, branch, Purpose.ROUND)
                return
        self._shrink_and_seal(sent.session_id, branch.number, sent.situation.surface.history, Purpose.ROUND)

    def _plan_next(self, state: SessionState, branch: BranchState, sent: sending.Sent) -> None:
        if sent.purpose != Purpose.UNFOLDED and not self.arrival.client.compacting:
            self.wake = receiving.plan_next(state, branch, self.arrival.caller, sent, self.clock())

    def _recover(self, sent: sending.Sent, refusal: Refusal, status: int) -> bool:
        if (number := self.mend(sent, refusal, status)) is not None:
            self._reseal(sent.session_id, number, sent.situation.surface.history, sent.purpose)
        return number is not None

    def mend(self, sent: sending.Sent, refusal: Refusal, status: int) -> int | None:
        """Learn from a refusal, and send nothing. Returns the branch's number if its surface changed."""
        self._end(status)
        with store.editing(sent.session_id) as state:
            branch = receiving.branch_of(state, sent)
            mended = refusals.learn(state, branch, sent, refusal, self._hidden.messages)
        self.arrival.caller = caller = refusals.remember(self.arrival, refusal)
        if refusal.kind != "thinking":
            mended = planning.force(sent.session_id, branch.number, caller, "overflow", self.clock())
        return branch.number if mended else None

    def _strip_thinking(self) -> bool:
        bare = Rewrite(drop_thinking=True)
        raws = [self.wire.rewrite(m.raw, bare) if m.role == "assistant" else m.raw for m in self.outgoing]
        self.outgoing = [structs.replace(m, raw=raw) for m, raw in zip(self.outgoing, raws, strict=True) if raw]
        return self._recoveries == 1

    def _end(self, status: int) -> None:
        if self.sent and not self._answered:
            self._answered = True
            with rows.writing():
                elapsed = round((self.clock() - self.sent.situation.now) * 1000)
                rows.update(Request, self.sent.request_id, status=status, milliseconds=elapsed)

    def _fail_open(self, error: Exception, during: str) -> None:
        branch, self.sent = self.sent.branch if self.sent else None, None
        rows.reconnect()
        events.log_fault(self.session_id, branch, error, during)
