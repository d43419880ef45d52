"""The gateway's ASGI application, at /g/<token>/<upstream>/<the provider's own path>.

With `<upstream>~<agent>`, only that agent's requests are archived and folded. Any other program's pass through.
"""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from django.conf import settings

from sessions import protocols
from sessions.agents.base.launch import RESERVED_FOR, host_of
from sessions.agents.clients import identify, is_from
from sessions.errors import NotFound
from sessions.gateway import encodings
from sessions.gateway.asgi import ClientLeft, Downstream, Failure
from sessions.gateway.calls import ModelCall, pass_through
from sessions.gateway.timers import IdleTimers
from sessions.gateway.upstream import UpstreamClient, has_come_round
from sessions.models import Request, Token
from sessions.protocols import Operation
from sessions.protocols.jsonbytes import Malformed
from sessions.services import database
from sessions.services.accounts import tokens
from sessions.services.proxy import admission, provider_keys
from sessions.services.proxy.exchange import Exchange, begin
from sessions.services.proxy.side_calls import SideCall
from sessions.services.upstreams.transport import Transport
from sessions.web import hosts
from sessions.web.bodies import Receive, Scope, Send

PREFIX = "/g/"
THREADS = 16
MOST_LITTER = 32 * 2**20  # bytes of failed requests between two collections, each of which pauses the streams
CLOSING_SECONDS = 1  # for a failed request's connections to let go of it
BAD_TOKEN = (
    "This gateway address is not valid, or its token was revoked. "
    "`foldctl enable` gives your agents the current one, and `foldctl url` prints it."
)
LOOP = (
    "This request is going round in a loop: the upstream at {host} sent it back to foldctl. "
    "Give that proxy the provider's own address in the place of foldctl's."
)
T = TypeVar("T")


class Opened(NamedTuple):
    base: str  # the upstream's address
    exchange: Exchange | SideCall | None  # if this is a model call to record
    original: bytes  # the client's body
    body: bytes  # to send


class GatewayApp:
    def __init__(self, folding: bool = True) -> None:
        self.folding = folding  # or else every request passes through
        self.threads = ThreadPoolExecutor(THREADS, "gateway")
        self.timers = IdleTimers(self.threads)
        self.litter = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with Transport() as self.http:
            yield
        self.timers.cancel()
        await asyncio.to_thread(self.threads.shutdown)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = Downstream(scope, receive, send)
        token, name, path = [*scope["raw_path"].decode("latin-1").removeprefix(PREFIX).split("/", 2), "", ""][:3]
        name, _, agent = unquote(name).partition(RESERVED_FOR)
        try:
            _check(client, token, path)
            body = await client.read(settings.FOLDCTL_MAX_BODY)
            with client.cancelling_when_gone():
                await self._serve(client, token, name, agent, f"/{path}", body)
        except Failure as failure:
            error = protocols.likeliest(name, f"/{path}").error(failure.status, str(failure))
            await client.respond(failure.status, [(b"content-type", b"application/json")], error)
        except ClientLeft:
            pass
        finally:
            if not client.succeeded:
                self._clear_up(client.size)

    def _clear_up(self, size: int) -> None:
        """An exception leaves the body in a cycle of references, and Python's collector counts objects, not bytes."""
        self.litter += size
        if self.litter > MOST_LITTER:
            self.litter = 0
            asyncio.get_running_loop().call_later(CLOSING_SECONDS, gc.collect)

    async def _serve(self, client: Downstream, token: str, name: str, agent: str, path: str, body: bytes) -> None:
        is_ours = self.folding and (not agent or is_from(agent, client.headers))
        route = protocols.route(path) if is_ours and client.method == "POST" else None
        if route and not route.takes(body):
            route = None
        opening = self.threads.submit(_open, client, token, name, route, body)
        try:
            base, exchange, original, body = await asyncio.wrap_future(opening)
            upstream = UpstreamClient(self.http, base, path, client, decoded=route is not None)
            if exchange is None:
                await pass_through(upstream, client, body, original)
                return
            if isinstance(exchange, SideCall):
                client.copy = bytearray()
                try:
                    await pass_through(upstream, client, body, original)
                finally:  # a client may leave as soon as it has the last event
                    self.threads.submit(exchange.bill, bytes(client.copy))
                return
            await ModelCall(exchange, upstream, client, self._blocking).run(body)
        except asyncio.CancelledError:
            if not opening.cancelled():
                self.threads.submit(_abandon, opening)
            raise
        if exchange.idle_timer:
            self.timers.set(exchange.idle_timer)

    async def _blocking(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.threads, database.promptly()(function), *arguments)


def _check(client: Downstream, token: str, path: str) -> None:
    """All that can be refused before the body is read."""
    if not hosts.is_allowed(client.headers.get("host", "")):
        raise Failure(403, "This host name is not allowed. Add it to FOLDCTL_ALLOWED_HOSTS.")
    if not tokens.is_genuine(token, Token.Kind.GATEWAY):
        raise Failure(401, BAD_TOKEN)
    if client.headers.get("upgrade", "").lower() == "websocket":
        raise Failure(426, "WebSocket mode keeps history with the provider. Use HTTP.")
    if ".." in unquote(path).replace("\\", "/").split("/"):
        raise Failure(400, "A path may not contain `..`.")


@database.promptly()
def _open(client: Downstream, token: str, name: str, route: Operation | None, body: bytes) -> Opened:
    try:
        return _admit(client, token, name, route, body)
    except Failure as failure:
        if route:
            said = str(failure).removeprefix("foldctl: ")
            admission.note_turned_away(token, identify(client.headers).agent, said)
        raise


def _admit(client: Downstream, token: str, name: str, route: Operation | None, body: bytes) -> Opened:
    try:
        if not (admitted := admission.admit(token, name)):
            raise Failure(401, BAD_TOKEN)
    except NotFound as unknown:
        raise Failure(404, str(unknown)) from None
    except admission.Unavailable as outage:
        raise Failure(503, str(outage)) from None
    caller, base = admitted
    if refusal := provider_keys.refusal(base, client.headers):
        raise Failure(401, refusal)
    if has_come_round(base, client):
        raise Failure(508, LOOP.format(host=host_of(base)))
    if route is None:
        return Opened(base, None, body, body)
    body = encodings.decode(body, client.headers.get("content-encoding", ""), settings.FOLDCTL_MAX_BODY)
    client.size = max(client.size, len(body))
    try:
        exchange, ours = begin(caller, route, name, body, identify(client.headers))
    except Malformed as error:
        raise Failure(400, str(error)) from None
    return Opened(base, exchange, body, ours)


@database.promptly()
def _abandon(opening: "Future[Opened]") -> None:
    if isinstance(exchange := opening.result().exchange, Exchange):
        exchange.close(Request.CLIENT_LEFT)
