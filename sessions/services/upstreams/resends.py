"""Telling a kept-alive connection that had gone stale from one that broke after the provider took the request.

Only the first may be tried again: a provider bills for a request that it took, whether or not it answered.
"""

import errno
import socket
import sys
import time
from contextlib import ExitStack, suppress
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection

RESET_SECONDS = 0.05  # a socket that is closed with a request unread answers with a reset at once
TLS_GOODBYE_BYTES = 128  # more than the alert that we may have written after the request
_used: WeakSet[object] = WeakSet()


class StaleConnection(Exception):
    """A reused connection ended before the provider had the request."""


class BrokenConnection(Exception):
    """The provider may have the request."""


class WatchedRequest(aiohttp.ClientRequest):
    reused = False
    sent_at: float | None = None
    held: socket.socket | None = None  # a second handle, since asyncio closes its own before it reports a loss
    cleanup: ExitStack

    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        self.reused = conn.protocol in _used
        _used.add(conn.protocol)
        self.sent_at = time.monotonic()
        if self.reused and conn.transport and (handle := conn.transport.get_extra_info("socket")):
            with suppress(OSError):
                self.held = self.cleanup.enter_context(handle.dup())
        if self.held and _has_ended(self.held):
            raise StaleConnection
        return await super().send(conn)

    def was_not_taken(self, error: Exception) -> bool:
        if any(isinstance(each, aiohttp.ClientConnectionResetError) for each in (error, error.__cause__)):
            return True  # the connection was gone before all of the request was written
        was_reset = getattr(error, "errno", None) in (errno.ECONNRESET, errno.EPIPE)
        if was_reset and self.sent_at and time.monotonic() - self.sent_at < RESET_SECONDS:
            return True
        # After a timeout, the acknowledgements may be all that was lost.
        was_closed = was_reset or isinstance(error, aiohttp.ServerDisconnectedError)
        return was_closed and self.held is not None and _unacknowledged(self.held) > TLS_GOODBYE_BYTES


async def watch(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """A middleware. Its errors are not aiohttp's, or aiohttp would itself repeat a GET, PUT or DELETE."""
    assert isinstance(request, WatchedRequest)
    with ExitStack() as request.cleanup:
        try:
            return await handler(request)
        except (aiohttp.ClientConnectionError, OSError) as error:
            if request.sent_at is None:
                raise
            if request.reused and request.was_not_taken(error):
                raise StaleConnection from None
            raise BrokenConnection from None


def _has_ended(idle: socket.socket) -> bool:
    """All that arrives on an idle connection is its end, which the event loop may not have seen yet."""
    try:
        idle.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return isinstance(error, ConnectionError)
    return True


def _unacknowledged(connection: socket.socket) -> int:
    """How many of the bytes written the other end has not confirmed; 0 where the system does not say."""
    if sys.platform != "linux":
        return 0

    import fcntl
    import termios

    try:
        return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return 0
