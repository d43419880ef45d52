"""The gateway's door: /g/<token>/<upstream>/<the provider's own path>."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import unquote

from django.conf import settings

from sessions import protocols
from sessions.errors import NotFound
from sessions.gateway import encodings
from sessions.gateway.asgi import ClientLeft, Downstream, Failure, Receive, Scope, Send
from sessions.gateway.conversation import Conversation, pass_on
from sessions.gateway.upstream import Upstream, new_session
from sessions.models import Request, Token
from sessions.protocols.clients import identify
from sessions.protocols.jsonbytes import Malformed
from sessions.protocols.wire import Endpoint, Wire
from sessions.services.archive import events
from sessions.services.live import admitting
from sessions.services.live.arrivals import Arrival
from sessions.services.live.exchange import Exchange
from sessions.services.revising import planning
from sessions.services.users import hosts, people

PREFIX = "/g/"
THREADS = 16
BAD_TOKEN = "This gateway address is not valid, or its token was revoked. `foldctl url` prints the current one."
T = TypeVar("T")


class Gateway:
    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(THREADS, "gateway")
        self.timers: dict[tuple[int, ...], asyncio.TimerHandle] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with new_session() as self.http:
            yield
        for timer in self.timers.values():
            timer.cancel()
        await asyncio.to_thread(self.threads.shutdown)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = Downstream(scope, receive, send)
        token, name, path = [*scope["raw_path"].decode("latin-1").removeprefix(PREFIX).split("/", 2), "", ""][:3]
        try:
            _check(client, token, path)
            body = await client.read(settings.FOLDCTL_MAX_BODY)
            with client.cancelling_when_gone():
                await self._serve(client, token, name, f"/{path}", body)
        except Failure as failure:
            error = protocols.likeliest(name, f"/{path}").error(failure.status, str(failure))
            await client.respond(failure.status, [(b"content-type", b"application/json")], error)
        except ClientLeft:
            pass

    async def _serve(self, client: Downstream, token: str, name: str, path: str, body: bytes) -> None:
        route = protocols.route(path) if client.method == "POST" else None
        opening = self.threads.submit(_open, client, token, name, route, body)
        try:
            base, exchange, body = await asyncio.wrap_future(opening)
            upstream = Upstream(self.http, base, path, client, decoded=route is not None)
            if exchange is None:
                async with await upstream.call(body) as response:
                    await pass_on(response, client)
                return
            await Conversation(exchange, upstream, client, self._blocking).run(body)
        except asyncio.CancelledError:
            if not opening.cancelled():
                self.threads.submit(_abandon, opening)
            raise
        if exchange.wake:
            self.wake(*exchange.wake)

    async def _blocking(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.threads, function, *arguments)

    def wake(self, delay: float, job: tuple[int, int, int, int, float]) -> None:
        """The timer is only a hint: if it is lost, or the branch moves on elsewhere, a cheap moment is missed."""
        branch = job[:3]

        def ring() -> None:
            del self.timers[branch]
            self.threads.submit(planning.when_idle, *job)

        if earlier := self.timers.get(branch):
            earlier.cancel()
        self.timers[branch] = asyncio.get_running_loop().call_later(delay, ring)


def _check(client: Downstream, token: str, path: str) -> None:
    """All that can be refused before the body is read."""
    if not hosts.is_allowed(client.headers.get("host", "")):
        raise Failure(403, "This host name is not allowed. Add it to FOLDCTL_ALLOWED_HOSTS.")
    if not people.is_genuine(token, Token.Kind.GATEWAY):
        raise Failure(401, BAD_TOKEN)
    if client.headers.get("upgrade", "").lower() == "websocket":
        raise Failure(426, "WebSocket mode keeps history with the provider. Use HTTP.")
    if ".." in unquote(path).replace("\\", "/").split("/"):
        raise Failure(400, "A path may not contain `..`.")


def _open(
    client: Downstream, token: str, name: str, route: tuple[Wire, Endpoint] | None, body: bytes
) -> tuple[str, Exchange | None, bytes]:
    """The upstream's address, the exchange if this is a model call, and the body to send."""
    try:
        if not (admitted := admitting.admit(token, name)):
            raise Failure(401, BAD_TOKEN)
    except NotFound as unknown:
        raise Failure(404, str(unknown)) from None
    except admitting.Unavailable as outage:
        raise Failure(503, str(outage)) from None
    caller, base = admitted
    if route is None:
        return base, None, body
    wire, endpoint = route
    body = encodings.decode(body, client.headers.get("content-encoding", ""), settings.FOLDCTL_MAX_BODY)
    try:
        envelope = wire.split(body)
    except Malformed as error:
        raise Failure(400, str(error)) from None
    exchange = None
    try:
        exchange = Exchange(Arrival(caller, wire, name, envelope, identify(client.headers)))
        # One token of output only warms the cache.
        if endpoint == "view" or envelope.max_output == 1 or exchange.arrival.client.errand:
            exchange.view()
            if endpoint == "view" and not exchange.arrival.own_tools:  # such an endpoint may not take tools at all
                exchange.tools = {}
            return base, None, exchange.body
        exchange.open()
        return base, exchange, exchange.body
    except Exception as error:  # no surface can be built, so the client's own request is the best there is
        events.log_fault(exchange.session_id if exchange else None, None, error, "request")
        if exchange:
            exchange.close(Request.BROKEN)
        return base, None, body


def _abandon(opening: "Future[tuple[str, Exchange | None, bytes]]") -> None:
    if exchange := opening.result()[1]:
        exchange.close(Request.CLIENT_LEFT)
