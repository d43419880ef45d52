"""The client's side of one request, over bare ASGI."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sessions.web.bodies import Receive, Scope, Send, TooLarge, within

Headers = Iterable[tuple[bytes, bytes]]


class Failure(Exception):
    """An error of the gateway's own, for the client to read."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"foldctl: {message}")
        self.status = status


class ClientLeft(Exception):
    pass


class Downstream:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self._send = send
        self.method: str = scope["method"]
        self.query: str = scope["query_string"].decode("latin-1")
        self.raw_headers: list[tuple[str, str]] = [
            (n.decode(), v.decode(errors="replace")) for n, v in scope["headers"]
        ]
        self.headers = dict(self.raw_headers)
        self.size = 0  # of the body, as sent or unpacked
        self.status = 0
        self.ended = False
        self.copy: bytearray | None = None  # of the response's body, for whoever sets it

    @property
    def started(self) -> bool:
        return bool(self.status)

    @property
    def succeeded(self) -> bool:
        return self.ended and self.status == 200

    async def read(self, limit: int) -> bytes:
        try:
            receive = within(limit, self.scope, self.receive)
            chunks = []
            while (message := await receive())["type"] != "http.disconnect":
                chunks.append(message["body"])
                self.size += len(message["body"])
                if not message.get("more_body"):
                    return b"".join(chunks)
        except TooLarge:
            raise Failure(
                413, f"The request body is over the limit of {limit >> 20} MB (FOLDCTL_MAX_BODY_MB)."
            ) from None
        raise ClientLeft

    @contextmanager
    def cancelling_when_gone(self) -> Iterator[None]:
        """Cancelling the work closes the upstream connection, so the provider stops generating."""
        work = asyncio.current_task()
        assert work

        async def watch() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            if not self.ended:
                work.cancel()

        watcher = asyncio.create_task(watch())
        try:
            yield
        except asyncio.CancelledError:
            if not watcher.done() or work.uncancel():
                raise
            raise ClientLeft from None
        finally:
            watcher.cancel()

    async def start(self, status: int, headers: Headers) -> None:
        if not self.started:
            self.status = status
            await self._send({"type": "http.response.start", "status": status, "headers": list(headers)})

    async def write(self, data: bytes, last: bool = False) -> None:
        self.ended = last
        if self.copy is not None:
            self.copy += data
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)
