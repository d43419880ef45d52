"""Relaying one model call: the provider's rounds on one side, a single reply on the other."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp

from sessions.gateway.asgi import Downstream, Failure
from sessions.gateway.upstream import Upstream, returned
from sessions.models import Request
from sessions.protocols import sse
from sessions.protocols.wire import Reply
from sessions.services.exchange import Exchange

logger = logging.getLogger(__name__)
Blocking = Callable[..., Awaitable[Any]]  # runs a function where it may wait for the database
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)


async def pass_on(response: aiohttp.ClientResponse, client: Downstream) -> None:
    """A provider that breaks off leaves the client's response unfinished, as it would without us."""
    await client.start(response.status, returned(response))
    try:
        async for chunk in response.content.iter_any():
            await client.write(chunk)
    except aiohttp.ClientError:
        return
    await client.write(b"", last=True)


class Conversation:
    def __init__(self, exchange: Exchange, upstream: Upstream, client: Downstream, blocking: Blocking) -> None:
        self.exchange, self.upstream, self.client, self.blocking = exchange, upstream, client, blocking
        self.wire, self.envelope = exchange.wire, exchange.arrival.envelope
        self.relay = self.wire.relay(self.envelope, exchange.tools)

    async def run(self, body: bytes) -> None:
        try:
            while await self._round(body):
                body = await self.blocking(lambda: self.exchange.body)
        except Failure as failure:
            await self._refuse(failure.status, [], self.wire.error(failure.status, str(failure)))

    async def _round(self, body: bytes) -> bool:
        """Returns whether to call the provider again."""
        async with await self.upstream.call(body) as response:
            try:
                if response.status == 200 and response.content_type == "text/event-stream":
                    return await self._streamed(response)
                return await self._plain(response, await response.read())
            except aiohttp.ClientError:
                await self.blocking(self.exchange.close, Request.BROKEN)
                self.relay.end_round()
                await self.client.start(response.status, returned(response))
                await self.client.write(self.relay.finish())  # left unfinished, as the provider left it
                return False

    async def _plain(self, response: aiohttp.ClientResponse, body: bytes) -> bool:
        status, headers = response.status, list(returned(response))
        if status != 200:
            refusal = self.wire.refusal(status, body, self.envelope)
            if refusal and await self.blocking(self.exchange.recover, refusal, status):
                return True
            await self._refuse(status, headers, body)
            return False
        try:
            self.relay.take(body)
            reply = self.relay.end_round()
        except UNREADABLE:
            await self._refuse(status, headers, body, Request.BROKEN)
            return False
        if await self._conclude(reply):
            return True
        await self.client.respond(status, headers, self.relay.finish())
        return False

    async def _streamed(self, response: aiohttp.ClientResponse) -> bool:
        reader, headers = sse.Reader(), returned(response)
        async for chunk in response.content.iter_any():
            if ready := b"".join(map(self._feed, reader.feed(chunk))):
                await self.client.start(200, headers)
                await self.client.write(ready)
        rest = b"".join(map(self._feed, reader.rest()))
        try:
            reply = self.relay.end_round()
        except UNREADABLE:
            reply = Reply()
        if await self._conclude(reply):
            return True
        await self.client.start(200, headers)
        await self.client.write(rest + self.relay.finish(), last=True)
        return False

    def _feed(self, event: sse.Event) -> bytes:
        try:
            return self.relay.feed(event)
        except UNREADABLE as error:
            logger.warning("Passed on a stream event that could not be read (%s)", type(error).__name__)
            return event.raw

    async def _conclude(self, reply: Reply) -> bool:
        if reply.refusal and await self.blocking(self.exchange.recover, reply.refusal, 400):
            return True
        if not reply.complete:
            await self.blocking(self.exchange.close, Request.BROKEN)
            return False
        return bool(await self.blocking(self.exchange.conclude, reply, self.relay.visible()))

    async def _refuse(self, status: int, headers: list[tuple[bytes, bytes]], body: bytes, recorded: int = 0) -> None:
        await self.blocking(self.exchange.close, recorded or status)
        if self.client.started:
            await self.client.write(self.relay.fail(body), last=True)
        else:
            await self.client.respond(status, headers or [(b"content-type", b"application/json")], body)
