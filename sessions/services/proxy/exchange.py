"""One request through the gateway, from its arrival to its last event: one or more calls to the provider.

`requests` prepares each call and `replies` records it. An exchange carries what lies between them, and sees to it that
no fault of ours ends the user's turn.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import structs

from sessions.agents import subscriptions
from sessions.agents.base.client import Client
from sessions.engine.history.surface import Rewrite
from sessions.models import Request
from sessions.protocols import Operation
from sessions.protocols.complaints import Complaint
from sessions.protocols.wire import Outgoing, Refusal, Reply
from sessions.services.accounts.callers import Caller
from sessions.services.archive import contents, events
from sessions.services.proxy import recovery, replies, requests
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.fallbacks import Fallbacks
from sessions.services.proxy.requests import Prepared, Sent
from sessions.services.proxy.rounds import HiddenRounds
from sessions.services.proxy.side_calls import SideCall
from sessions.services.revisions.plans import IdleTimer


def begin(
    caller: Caller, operation: Operation, upstream: str, body: bytes, client: Client
) -> tuple["Exchange | SideCall | None", bytes]:
    """The exchange, if the reply is to be recorded, and the body to send. Raises Malformed."""
    envelope = operation.split(body)
    is_view = operation.endpoint == "view"
    exchange = None
    try:
        exchange = Exchange(Arrival(caller, operation.wire, upstream, envelope, client))
        if is_view or envelope.warms_cache or client.auxiliary:
            envelope.usage_chunk = True  # its reply passes untouched, so no usage is asked for
            exchange.view()
            if is_view and not exchange.arrival.own_tools:  # such an endpoint may not take tools at all
                exchange.prepared.tools = {}
            return SideCall(exchange.arrival), exchange.body
        exchange.prepare()
        return exchange, exchange.body
    except Exception as error:  # no surface can be built, so the client's own request is the best there is
        events.log_fault(exchange.arrival.session_id if exchange else None, None, error, "request")
        if exchange:
            exchange.close(Request.BROKEN)
        return None, body


class Exchange:
    """Its methods block. After `prepare`, send `body` and call `record` or `recover`; again while they return True."""

    def __init__(self, arrival: Arrival, clock: Callable[[], float] = time.time) -> None:
        self.arrival = arrival
        self.wire = arrival.wire
        self.clock = clock
        self.prepared = Prepared()
        self.idle_timer: IdleTimer | None = None
        self._rounds = HiddenRounds(self.wire)
        self._fallbacks: Fallbacks | None = None
        self._ended = False  # the row of the call in hand says how it went
        self._lock = threading.Lock()  # a client can leave while a method is still running

    @property
    def sent(self) -> Sent | None:
        """None while we only pass on what we cannot record."""
        return self.prepared.sent

    @property
    def in_hidden_round(self) -> bool:
        """Whether the call in hand carries on a reply that the provider has begun, and billed."""
        return self._rounds.count > 0

    @property
    def body(self) -> bytes:
        tools = list(self.prepared.tools.values())
        return self.wire.assemble(self.arrival.envelope, self._outgoing, tools, self._rounds.exhausted and bool(tools))

    @property
    def _outgoing(self) -> list[Outgoing]:
        return self.prepared.outgoing or self.arrival.as_sent

    def prepare(self) -> None:
        with self._lock:
            with self._failing_open("request"):
                self._take(requests.prepare(self.arrival, self.clock))
                self._rounds.resume(self.prepared.hidden)
                return
            # With no ledger to go by, the surface that its thinking was made on cannot be rebuilt.
            if not self.view() and self.wire.binds(self.arrival.model):
                self._strip_thinking()

    def view(self) -> bool:
        """Build the surface that the ledger already gives, and write nothing. Returns False if it found no ledger."""
        viewed = None
        with self._failing_open("view"):
            viewed = requests.view(self.arrival)
        self.prepared = viewed or self.prepared
        return viewed is not None

    def note_quota(self, headers: Mapping[str, str]) -> None:
        """Read a subscription's quota from a response's headers. Unlike the other methods, this does not block."""
        if (sent := self.sent) and sent.subscription:
            self.prepared.sent = structs.replace(sent, quota=subscriptions.windows(headers))

    def record(self, reply: Reply, visible: list[bytes]) -> bool:
        """Commit a whole reply and answer its calls to our tools. Returns whether the model must be asked again."""
        with self._lock:
            parsed = [contents.parse(self.wire.NAME, raw) for raw in reply.messages]
            calls, again = self._rounds.begin(reply, parsed, self.prepared.tools)
            if sent := self.sent:
                with self._failing_open("reply"):
                    if self._fallbacks:
                        sent = self._fallbacks.keep(sent)
                        self.arrival.caller = sent.caller
                        self._fallbacks = None
                    shown = not calls and self._rounds.is_first
                    recorded = replies.record(sent, reply, parsed, self.clock(), shown)
                    self._ended = True
                    self.idle_timer = recorded.idle_timer
                    if not shown:
                        self.idle_timer = self._rounds.record(
                            recorded, reply, calls, None if again else visible, self.clock()
                        )
                    if again:
                        hidden = self._rounds.messages
                        self._take(requests.prepare_round(self.arrival, recorded.sent, hidden, self.clock))
                    return again
            if again:
                self.prepared.outgoing = [*self._outgoing, *self._rounds.unanswered(reply, calls)]
            return again

    def recover(self, refusal: Refusal, status: int) -> bool:
        """Remedy what the provider refused. Returns whether there is a new body to try."""
        with self._lock:
            if sent := self.sent:
                with self._failing_open("recovery"):
                    self._end(status)
                    if sent.purpose == Request.Purpose.UNFOLDED:
                        recovery.go_as_sent(sent, 0)
                        return False
                    return self._try_again(sent, refusal, status)
            return self._recover_unrecorded(refusal)

    def close(self, status: int, complaint: Complaint | None = None) -> None:
        """Record how a request ended, unless it was answered. The `complaint` is what the client is told."""
        with self._lock, self._failing_open("reply"):
            self._end(status)
            if complaint and self.sent:
                replies.record_complaint(self.sent, complaint, self.clock())

    def _try_again(self, sent: Sent, refusal: Refusal, status: int) -> bool:
        fallbacks = self._fallbacks or Fallbacks(self.arrival, sent, self._rounds.messages, self._has_options)
        if not (prepared := fallbacks.next_call(sent, refusal, status, self.clock())):
            return False
        self._fallbacks = fallbacks
        self._rounds.messages = fallbacks.rounds
        self._take(prepared)
        return True

    def _has_options(self) -> bool:
        bare = structs.replace(self.arrival.envelope, no_options=True)
        with_options = self.wire.assemble(self.arrival.envelope, self._outgoing, ())
        return self.wire.assemble(bare, self._outgoing, ()) != with_options

    def _recover_unrecorded(self, refusal: Refusal) -> bool:
        """With no archive nothing can be learned, but what we add can still give way."""
        if self.arrival.envelope.server_held:
            return False
        if refusal.kind == "thinking":
            return self._strip_thinking()
        refused = self.body
        self.arrival.envelope.no_options = True
        self.prepared.tools = {}
        return self.body != refused

    def _take(self, prepared: Prepared) -> None:
        self.prepared = prepared
        self._ended = False
        if sent := prepared.sent:
            self._rounds.most = sent.situation.policy.max_tool_rounds
            as_sent = sent.purpose == Request.Purpose.UNFOLDED and not self.arrival.envelope.server_held
            if as_sent and sent.situation.surface.binds:
                self._strip_thinking()  # it was made on our surfaces

    def _end(self, status: int) -> None:
        if self.sent and not self._ended:
            self._ended = True
            replies.record_failure(self.sent, status, self.clock())

    def _strip_thinking(self) -> bool:
        """For this request only. Returns whether there was any."""
        before = self.body
        bare = Rewrite(drop_thinking=True)
        raws = [self.wire.rewrite(m.raw, bare) if m.role == "assistant" else m.raw for m in self._outgoing]
        self.prepared.outgoing = [
            structs.replace(m, raw=raw) for m, raw in zip(self._outgoing, raws, strict=True) if raw
        ]
        return self.body != before

    @contextmanager
    def _failing_open(self, during: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            branch = self.sent.branch if self.sent else None
            self.prepared.sent = None
            events.log_fault(self.arrival.session_id, branch, error, during)
