"""Relaying one model call: the provider's rounds on one side, a single reply on the other."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp

from sessions.agents.codex import agent as codex
from sessions.gateway import waits
from sessions.gateway.asgi import Downstream, Failure
from sessions.gateway.upstream import UpstreamClient, returned
from sessions.models import Request
from sessions.protocols import bodies, complaints, event_stream, refusals, sse
from sessions.protocols.complaints import Complaint
from sessions.protocols.jsonbytes import Malformed
from sessions.services.proxy.exchange import Exchange

Blocking = Callable[..., Awaitable[Any]]  # runs a function where it may wait for the database
KEEP_ALIVE = b": foldctl is waiting for the end of the reply\n\n"
KEEP_ALIVE_SECONDS = 15  # well within the minute after which proxies close a silent connection


async def pass_through(upstream: UpstreamClient, client: Downstream, body: bytes, original: bytes) -> None:
    """A request that is not recorded. If the provider refuses what we made of it, it gets the client's own."""
    async with await upstream.call(body) as response:
        if response.status not in refusals.BAD_REQUEST or body == original:
            await _pass_on(response, client)
            return
        with suppress(aiohttp.ClientError):
            if not refusals.refusal(response.status, error := await response.read(), 0):
                await client.respond(response.status, returned(response), error)
                return
    await pass_through(upstream, client, original, original)


async def _pass_on(response: aiohttp.ClientResponse, client: Downstream) -> None:
    """A provider that breaks off leaves the client's response unfinished, as it would without us."""
    await client.start(response.status, returned(response))
    try:
        async for chunk in response.content.iter_any():
            await client.write(chunk)
    except aiohttp.ClientError:
        return
    await client.write(b"", last=True)


class ModelCall:
    def __init__(self, exchange: Exchange, upstream: UpstreamClient, client: Downstream, blocking: Blocking) -> None:
        self.exchange = exchange
        self.upstream = upstream
        self.client = client
        self.blocking = blocking
        self.wire = exchange.wire
        self.envelope = exchange.arrival.envelope
        self.relay = self.wire.relay(self.envelope.expected, exchange.prepared.tools)
        # A reply in a fixed format must be one document, so the client gets the last round alone.
        self.last_round_only = bool(exchange.prepared.tools) and bodies.fixes_reply_format(self.envelope.fields)
        self.held = bytearray()  # of a round that may not be the last
        self.waited: list[float] = []  # seconds, for the call in hand

    async def run(self, body: bytes) -> None:
        try:
            while await self._round(body):
                body = await self.blocking(lambda: self.exchange.body)
                if self.last_round_only:
                    self.relay = self.wire.relay(self.envelope.expected, self.exchange.prepared.tools)
                    self.held.clear()
        except Failure as failure:
            await self._refuse(failure.status, [], self.wire.error(failure.status, str(failure)))

    async def _round(self, body: bytes) -> bool:
        """Returns whether to call the provider again."""
        async with await self.upstream.call(body) as response:
            self.exchange.note_quota(response.headers)
            try:
                # Not every server labels its stream, and some answer in one piece although asked for one.
                unlabelled = self.envelope.stream and "json" not in response.content_type
                if response.status == 200 and (unlabelled or response.content_type == "text/event-stream"):
                    return await self._streamed(response)
                return await self._plain(response, await response.read())
            except aiohttp.ClientError:
                await self.blocking(self.exchange.close, Request.BROKEN, Complaint("broke_off"))
                self.relay.end_round()
                await self.client.start(response.status, self._headers(response))
                await self.client.write(bytes(self.held) + self.relay.finish())  # unfinished, as it came
                return False

    def _headers(self, response: aiohttp.ClientResponse) -> list[tuple[bytes, bytes]]:
        headers = list(returned(response))
        sent = self.exchange.sent
        if self.exchange.arrival.agent == codex.NAME and sent and sent.situation.folds:
            name, _ = codex.USAGE_IS_WHOLE
            if name.decode() not in response.headers:
                headers.append(codex.USAGE_IS_WHOLE)
        return headers

    async def _plain(self, response: aiohttp.ClientResponse, body: bytes) -> bool:
        status = response.status
        headers = self._headers(response)
        if status != 200:
            refusal = self.wire.refusal(status, body, self.envelope.max_output)
            if refusal and await self.blocking(self.exchange.recover, refusal, status):
                return True
            if self.exchange.in_hidden_round and await self._wait_out(response):
                return True
            await self._refuse(status, headers, body)
            return False
        if self.client.started:  # a later round of a stream came back as something else
            await self._refuse(Request.BROKEN, headers, body)
            return False
        self.relay.take(body)
        if await self._conclude(response, body):
            return True
        await self.client.respond(status, headers, self.relay.finish())
        return False

    async def _wait_out(self, response: aiohttp.ClientResponse) -> bool:
        """Returns whether the error may have passed."""
        seconds = waits.next_wait(response.status, response.headers, self.waited)
        if seconds is None:
            return False
        self.waited.append(seconds)
        await asyncio.sleep(seconds)
        return True

    async def _streamed(self, response: aiohttp.ClientResponse) -> bool:
        reader = event_stream.Reader() if self.envelope.binary else sse.Reader()
        headers = self._headers(response)
        written_at = time.monotonic()
        tail = b""
        async for chunk in response.content.iter_any():
            tail = tail[-complaints.TAIL :] + chunk
            ready = b"".join(map(self.relay.feed, reader.feed(chunk)))
            if self.last_round_only:
                self.held += ready
                is_due = time.monotonic() - written_at > KEEP_ALIVE_SECONDS
                ready = KEEP_ALIVE if is_due and not self.envelope.binary else b""  # Amazon's frames have no comments
            if ready:
                await self.client.start(200, headers)
                await self.client.write(ready)
                written_at = time.monotonic()
        rest = b"".join(map(self.relay.feed, reader.rest()))
        if await self._conclude(response, tail):
            return True
        await self.client.start(200, headers)
        await self.client.write(bytes(self.held) + rest + self.relay.finish(), last=True)
        return False

    async def _conclude(self, response: aiohttp.ClientResponse, tail: bytes) -> bool:
        """Record the round that has ended. Returns whether to call the provider again."""
        self.waited = []
        reply = self.relay.end_round()
        if reply.refusal and await self.blocking(self.exchange.recover, reply.refusal, 400):
            return True
        if reply.complete:
            with suppress(Malformed):  # the client may know what to make of it
                return bool(await self.blocking(self.exchange.record, reply, self.relay.visible()))
        complaint = Complaint("web_page") if response.content_type == "text/html" else self._complaint(200, tail)
        await self.blocking(self.exchange.close, Request.BROKEN, complaint)
        return False

    def _complaint(self, status: int, body: bytes) -> Complaint:
        return complaints.read(status, body, complaints.credentials(str(self.upstream.url), self.upstream.headers))

    async def _refuse(self, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
        complaint = Complaint("broke_off") if status == Request.BROKEN else self._complaint(status, body)
        await self.blocking(self.exchange.close, status, complaint)
        if self.client.started:
            await self.client.write(self.relay.fail(body), last=True)
        else:
            await self.client.respond(status, headers or [(b"content-type", b"application/json")], body)
