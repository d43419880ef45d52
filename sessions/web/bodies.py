"""Bodies over ASGI: one coming in under a limit, and one going out as it is made."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, MutableMapping
from itertools import islice
from typing import Any

from asgiref.sync import sync_to_async

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
PIECES_AT_ONCE = 64
Application = Callable[[Scope, Receive, Send], Awaitable[None]]


class TooLarge(Exception):
    pass


def within(limit: int, scope: Scope, receive: Receive) -> Receive:
    """Raises TooLarge at once if the headers say so, and otherwise when the limit is passed."""
    if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
        raise TooLarge
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > limit:
            raise TooLarge
        return message

    return counted


def streamed(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read a plain iterator to its end before sending any of it."""

    def take() -> bytes:
        return b"".join(islice(pieces, PIECES_AT_ONCE))

    async def stream(chunk: bytes) -> AsyncIterator[bytes]:
        while chunk:
            yield chunk
            chunk = await sync_to_async(take)()

    return stream(take())  # a refusal must come before the response begins


async def refuse(send: Send, status: int, detail: str, *headers: tuple[bytes, bytes]) -> None:
    body = json.dumps({"detail": detail, "problems": {}}).encode()
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": [*described, *headers]})
    await send({"type": "http.response.body", "body": body})


def limited(application: Application, megabytes: int, advice: str) -> Application:
    """The application behind a limit on bodies, since Django spools any body to disk, whoever sent it."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await application(scope, within(megabytes << 20, scope, receive), send)
        except TooLarge:
            await refuse(send, 413, f"The request body is over the limit of {megabytes} MB. {advice}")

    return guard
