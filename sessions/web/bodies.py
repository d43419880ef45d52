"""Bodies over ASGI: one coming in under a limit, and one going out as it is made."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, MutableMapping
from itertools import islice
from typing import Any

from asgiref.sync import sync_to_async

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
PIECES_AT_ONCE = 64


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
