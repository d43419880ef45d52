"""One client request, from its arrival to its last event: one or more calls upstream. Our faults never end it."""

import threading
import time
from collections.abc import Callable
from functools import cached_property

from msgspec import structs

from sessions.engine.ledger import Rounds
from sessions.engine.messages import Block, Message, Parsed
from sessions.engine.surface import Rewrite, Surface
from sessions.errors import NotFound
from sessions.models import Request
from sessions.protocols.wire import Answer, Outgoing, Refusal, Reply
from sessions.services.archive import contents, events, rows, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import Fresh, SessionState
from sessions.services.live import locating, placing, receiving, refusals, rendering, sending
from sessions.services.live.arrivals import Arrival
from sessions.services.revising import planning
from sessions.services.tools import toolbox

Purpose = Request.Purpose
MOST_RECOVERIES = 4
DEFAULT_ROUNDS = 2  # while the archive cannot be reached


class Exchange:
    """Its methods block. Send `body`, then call `recover` or `conclude`; and again while they return True."""

    def __init__(self, arrival: Arrival, clock: Callable[[], float] = time.time) -> None:
        self.arrival, self.wire, self.clock = arrival, arrival.wire, clock
        self.session_id: int | None = None
        self.sent: sending.Sent | None = None  # None while we only pass on what we cannot record
        self.tools: dict[str, bytes] = {}
        self.wake: receiving.Wake | None = None
        self._hidden: list[Message] = []
        self._rounds, self._recoveries, self._most_rounds = 0, 0, DEFAULT_ROUNDS
        self._answered = False
        self._lock = threading.Lock()  # a client can leave while a method is still running

    @cached_property
    def outgoing(self) -> list[Outgoing]:
        """The client's own messages, until a surface takes their place."""
        pairs = zip(self.arrival.identities, self.arrival.envelope.messages, strict=True)
        return [Outgoing(identity.role, raw) for identity, raw in pairs]

    @property
    def body(self) -> bytes:
        no_calls = self._rounds > self._most_rounds
        return self.wire.assemble(self.arrival.envelope, self.outgoing, list(self.tools.values()), no_calls)

    def open(self) -> None:
        """Commit the new messages, take up what is due, and build the surface."""
        with self._lock:
            try:
                try:
                    self._record()
                except NotFound:  # deleted since we last saw it
                    locating.forget(self.arrival)
                    self._record()
            except Exception as error:
                self._fail_open(error, "request")
                as_sent = self.outgoing
                self.view()
                # With no ledger to go by, the surface that its thinking was made on cannot be rebuilt.
                blind = self.outgoing is as_sent or not store.cached(self.session_id or 0).branches
                if blind and self.wire.binds(self.arrival.model):
                    self._strip_thinking()

    def view(self) -> None:
        """Build the surface that the ledger already gives, and write nothing."""
        arrival = self.arrival
        try:
            self.session_id = self.session_id or locating.find(arrival)
            if self.session_id is None or arrival.envelope.server_held:
                return
            with store.drafting(self.session_id) as state:
                branch = placing.place(state, arrival)
                sending.set_route(state, branch, arrival)
                self._render(state, branch.surface)
        except Exception as error:
            self._fail_open(error, "view")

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
            blocks = [block for message in parsed for block in message.blocks]
            answered = {block.call for block in blocks if block.kind == "result"}
            calls = [block for block in blocks if block.kind == "call" and block.call not in answered]
            ours = [call for call in calls if call.tool in self.tools]
            again = bool(ours) and len(ours) == len(calls) and not reply.cut_short and self._rounds <= self._most_rounds
            self._rounds += 1
            try:
                if self.sent:
                    self._commit(self.sent, reply, parsed, ours, None if again else visible)
                    return again
            except Exception as error:
                self._fail_open(error, "reply")
            if again:
                sorry = [Answer(call.call, [Block("text", toolbox.UNAVAILABLE)], error=True) for call in ours]
                self.outgoing += [Outgoing("assistant", raw) for raw in reply.messages]
                self.outgoing += [Outgoing("tool", raw) for raw in self.wire.answer(sorry)]
            return again

    def close(self, status: int) -> None:
        """Record how a request ended, unless it was answered."""
        with self._lock:
            try:
                self._end(status)
            except Exception as error:
                self._fail_open(error, "reply")

    def _record(self) -> None:
        arrival, envelope = self.arrival, self.arrival.envelope
        self.session_id = locating.find_or_create(arrival)
        arrival.count_unknown(store.loaded(self.session_id).keys)
        with store.editing(self.session_id) as state:
            first_new = len(state.messages)
            branch = placing.place(state, arrival)
            sending.set_route(state, branch, arrival)
            if not state.titled and (not branch.aside or envelope.server_held):
                locating.describe(state, arrival)
            if not state.live:
                state.changes["live"] = state.live = True
            if envelope.server_held:
                events.log(state, branch.number, "passed-through", "server_held")
                self._seal(state, branch, Purpose.UNFOLDED)
                return
            sending.offer_tools(state, branch, arrival)
            situation = planning.take_up(state, branch, arrival.caller, arrival.now, first_new)
            if branch.history and branch.history[-1].slot >= first_new and not arrival.client.compacting:
                sending.add_note(state, branch, situation)
            if not planning.must_force(situation):
                self._seal(state, branch, Purpose.STEP)
                return
        self._shrink_and_seal(self.session_id, branch.number, Purpose.STEP)

    def _shrink_and_seal(self, session_id: int, number: int, purpose: str) -> None:
        try:
            planning.force(session_id, number, self.arrival.caller, "limit", self.clock())
        except Exception as error:
            events.log_fault(session_id, number, error, "fold")
        self._reseal(session_id, number, purpose)

    def _reseal(self, session_id: int, number: int, purpose: str) -> None:
        with store.editing(session_id) as state:
            self._seal(state, receiving.branch_at(state, number, len(self.arrival.keys)), purpose)

    def _seal(self, state: SessionState, branch: BranchState, purpose: str) -> None:
        caller, ttl = self.arrival.caller, self.arrival.envelope.cache_ttl
        self.sent, self._answered = sending.seal(state, branch, caller, self.clock(), ttl, purpose, self._hidden), False
        self._most_rounds = self.sent.situation.policy.max_tool_rounds
        if purpose != Purpose.UNFOLDED:
            self._render(state, self.sent.situation.surface)

    def _render(self, state: SessionState, surface: Surface) -> None:
        arrival, tools = self.arrival, surface.ledger.tools
        sent, scope = arrival.envelope.messages, (state.id, state.epoch)
        self.outgoing = rendering.splice(self.wire, surface, state.archive, scope, sent, arrival.prints)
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
            if not calls and not self._hidden:
                state.extend(branch, made)
                self._plan_next(state, branch, sent)
                return
        sent = structs.replace(sent, branch=branch.number)
        refusal = toolbox.CUT_SHORT if reply.cut_short else toolbox.ENOUGH if self._rounds > self._most_rounds else ""
        answers = [toolbox.answer(sent.session_id, sent.branch, call, made, refusal) for call in calls]
        results = [Fresh.of(name, raw) for raw in self.wire.answer(answers)] if answers else []
        shown = [Fresh.of(name, raw) for raw in visible or ()]
        with store.editing(sent.session_id) as state:
            branch = receiving.branch_of(state, sent)
            stored = [state.add_message(each, now, made) for each in results]
            toolbox.log_calls(state, branch.number, made, stored)
            self._hidden += [*made, *stored]
            if visible is not None:
                self._link_rounds(state, branch, shown, now)
                self._plan_next(state, branch, sent)
                return
            situation = planning.take_up(state, branch, caller, now)
            if not planning.must_force(situation):
                self._seal(state, branch, Purpose.ROUND)
                return
        self._shrink_and_seal(sent.session_id, branch.number, Purpose.ROUND)

    def _link_rounds(self, state: SessionState, branch: BranchState, shown: list[Fresh], now: float) -> None:
        """History gets what the client was shown; the ledger, what the model really said and was told."""
        said = [part for message in self._hidden if message.role == "assistant" for part in message.parts]
        made_on = self._hidden[0].made_on
        if messages := [state.add_message(each, now, (), numbered_as=said, made_on=made_on) for each in shown]:
            hidden = tuple(message.seq for message in self._hidden)
            state.enter(branch, Rounds(tuple(message.slot for message in messages), hidden))
            state.extend(branch, messages)

    def _plan_next(self, state: SessionState, branch: BranchState, sent: sending.Sent) -> None:
        if sent.purpose != Purpose.UNFOLDED and not self.arrival.client.compacting:
            self.wake = receiving.plan_next(state, branch, self.arrival.caller, sent, self.clock())

    def _recover(self, sent: sending.Sent, refusal: Refusal, status: int) -> bool:
        if (number := self.mend(sent, refusal, status)) is not None:
            self._reseal(sent.session_id, number, sent.purpose)
        return number is not None

    def mend(self, sent: sending.Sent, refusal: Refusal, status: int) -> int | None:
        """Learn from a refusal, and send nothing. Returns the branch's number if its surface changed."""
        self._end(status)
        with store.editing(sent.session_id) as state:
            branch = receiving.branch_of(state, sent)
            mended = refusals.learn(state, branch, sent, refusal, self._hidden)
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
