"""A program that calls its provider itself: `prepare` before the call, `report` after it, in any process."""

import time
from collections.abc import Callable
from itertools import takewhile

import msgspec
from django.contrib.auth.models import User
from django.core import signing
from msgspec import Struct, structs

from sessions.agents.base.client import Client
from sessions.engine.history.messages import label
from sessions.errors import NotFound, Refused, Stale
from sessions.models import Request
from sessions.protocols import WIRES, complaints, refusals, sse
from sessions.protocols.jsonbytes import Malformed
from sessions.protocols.wire import Expected, Refusal, Reply, Wire
from sessions.services import database
from sessions.services.accounts import callers, permissions
from sessions.services.archive import contents, events, snapshots, store
from sessions.services.archive.snapshots import Snapshot
from sessions.services.proxy import recovery, replies
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.exchange import Exchange
from sessions.services.proxy.requests import Sent
from sessions.services.revisions.plans import IdleTimer

SALT = "foldctl.ticket"


class Ticket(Struct, frozen=True, array_like=True):
    """What `report` needs beyond the request's row. `request` is 0 if the request could not be recorded."""

    session: int = 0
    request: int = 0
    upstream: str = ""
    max_output: int = 0
    cache_ttl: float = 0


class Issued(Struct, frozen=True):
    body: bytes
    ticket: str
    session: int | None
    branch: int | None
    prompt: int | None


class Call(Struct, frozen=True):
    id: str
    name: str


class Reported(Struct, frozen=True):
    recorded: bool
    retry: bool = False
    calls: tuple[Call, ...] = ()  # to the context tools


def prepare(user: User, protocol: str, body: bytes, client: Client, upstream: str, view: bool = False) -> Issued:
    wire = WIRES[protocol]
    try:
        envelope = wire.split(body)
    except Malformed as error:
        raise Refused(str(error)) from None
    envelope.may_chain = False  # the program sees every call, so none can be left unanswered
    exchange = Exchange(Arrival(callers.caller(user.pk), wire, label(upstream, 100), envelope, client))
    if view:
        exchange.view()
    else:
        exchange.prepare()
    if not (sent := exchange.sent):
        return Issued(exchange.body, _signed(Ticket()), exchange.arrival.session_id, None, None)
    ticket = Ticket(sent.session_id, sent.request_id, sent.upstream, envelope.max_output, sent.cache_ttl)
    return Issued(exchange.body, _signed(ticket), sent.session_id, sent.branch, sent.situation.size)


def report(
    user: User, signed: str, status: int, body: bytes, streamed: bool, idle_timer: Callable[[IdleTimer], object]
) -> Reported:
    """Take in what the provider answered. `idle_timer` sets the timer for a fold that waits for the cache to expire."""
    ticket = _opened(signed)
    if not ticket.request:
        return Reported(recorded=False)
    requests = permissions.session_for(user, ticket.session, "own").requests.filter(pk=ticket.request)
    if not (request := requests.select_related("branch").first()):
        raise NotFound("The request that this ticket names is no longer stored.")
    sent = _sent(user, ticket, request)
    reply = _read(WIRES[sent.protocol], ticket, status, body, streamed)
    with database.writing():  # if the rest is lost, the request stands as broken, and the next one brings the reply
        if not requests.filter(status=Request.PENDING).update(status=Request.BROKEN):
            raise Stale("This request has been reported already. Prepare the body again for a new ticket.")
    try:
        return _record(sent, reply, status, body, idle_timer)
    except Exception as error:
        events.log_fault(sent.session_id, sent.branch, error, "reply")
        return Reported(recorded=False, calls=_our_calls(sent, reply))


def _record(sent: Sent, reply: Reply, status: int, body: bytes, idle_timer: Callable[[IdleTimer], object]) -> Reported:
    now = time.time()
    if not reply.complete:
        stream_status = 400 if reply.refusal else Request.BROKEN
        replies.record_failure(sent, stream_status if status == 200 else status, now)
        retry = bool(reply.refusal and _recover(sent, reply.refusal, now))
        if not retry:
            replies.record_complaint(sent, complaints.read(status, body), now)
        return Reported(recorded=True, retry=retry)
    if sent.purpose == Request.Purpose.UNFOLDED and _follows_refusal(sent):
        with store.editing(sent.session_id) as state:
            confirmed = recovery.confirm(state, sent, "as_sent", Request.Purpose.STEP)
        if confirmed:
            recovery.go_as_sent(sent, recovery.AS_SENT_MESSAGES)
    parsed = [contents.parse(sent.protocol, raw) for raw in reply.messages]
    if parsed and _came_back(sent, parsed[-1].identity(sent.protocol).match_key):
        replies.record_late(sent, reply, now)
    elif timer := replies.record(sent, reply, parsed, now).idle_timer:
        idle_timer(timer)
    return Reported(recorded=True, calls=_our_calls(sent, reply))


def _recover(sent: Sent, refusal: Refusal, now: float) -> bool:
    """Returns whether the program should try again. The only fallback step here is the body as it was sent."""
    if sent.purpose == Request.Purpose.UNFOLDED:
        recovery.go_as_sent(sent, 0)
        return False
    if not recovery.is_conclusive(sent, refusal) and not _follows_refusal(sent):
        return True
    if remedy := recovery.remedy_for(sent, refusal, ()):
        return recovery.apply_untried(sent, refusal, remedy, now)
    return refusal.kind == "unknown" and recovery.go_as_sent(sent, 1)


def _follows_refusal(sent: Sent) -> bool:
    """Whether the provider has already refused a surface of ours for this history."""
    tries = Request.objects.filter(session=sent.session_id, branch__number=sent.branch, pk__lt=sent.request_id)
    tries = tries.filter(length=len(sent.situation.surface.history), purpose=Request.Purpose.STEP)
    return tries.filter(status__in=refusals.STATUSES).exists()


def _our_calls(sent: Sent, reply: Reply) -> tuple[Call, ...]:
    """The reply's calls to the context tools."""
    tools = sent.situation.surface.ledger.tools
    blocks = (block for raw in reply.messages for block in contents.parse(sent.protocol, raw).blocks)
    return tuple(Call(b.call, b.tool) for b in blocks if b.kind == "call" and tools and b.tool in tools.declarations)


def _came_back(sent: Sent, match_key: bytes) -> bool:
    """Whether a later request has already brought this reply, as when a program reports in the background."""
    with store.reading(sent.session_id) as state:
        asked = max((message.slot for message in sent.situation.surface.history), default=-1)
        later = [message for message in state.branch(sent.branch).history if message.slot > asked]
        return any(
            message.match_key == match_key for message in takewhile(lambda each: each.role == "assistant", later)
        )


def _sent(user: User, ticket: Ticket, request: Request) -> Sent:
    return Sent(
        request_id=request.pk,
        session_id=request.session_id,
        branch=request.branch.number,
        purpose=request.purpose,
        caller=callers.caller(user.pk),
        protocol=request.branch.protocol,
        upstream=ticket.upstream,
        model=request.model,
        cache_ttl=ticket.cache_ttl,
        situation=structs.replace(_snapshot_at(request).situation, now=request.at.timestamp()),
    )


def _snapshot_at(request: Request) -> Snapshot:
    """The branch as it was when the request was prepared."""
    now = snapshots.snapshot(request.session_id, request.branch.number)
    unmoved = (len(now.surface.history), len(now.surface.ledger.entries)) == (request.length, request.entries)
    return now if unmoved and request.head_id == request.branch.head_id else snapshots.at_request(request)


def _read(wire: Wire, ticket: Ticket, status: int, body: bytes, streamed: bool) -> Reply:
    if status != 200:
        return Reply(refusal=wire.refusal(status, body, ticket.max_output))
    relay = wire.relay(Expected(ticket.max_output), ())
    reader = sse.Reader()
    if streamed:
        for event in (*reader.feed(body), *reader.rest()):
            relay.feed(event)
        return relay.end_round()
    relay.take(body)
    if not (reply := relay.end_round()).complete:
        raise Refused(
            "This is not a whole reply in the {protocol} protocol. Send the provider's response body as it came: "
            "a stream as text/event-stream, an error with its `status`.",
            protocol=wire.NAME,
        )
    return reply


def _signed(ticket: Ticket) -> str:
    return signing.Signer(salt=SALT).sign_object(msgspec.to_builtins(ticket))


def _opened(signed: str) -> Ticket:
    try:
        return msgspec.convert(signing.Signer(salt=SALT).unsign_object(signed), Ticket)
    except signing.BadSignature:
        raise Refused("This is not a ticket that `prepare` gave.") from None
