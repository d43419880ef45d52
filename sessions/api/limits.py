"""The limit on a body, kept before Django sees it: Django spools any body to disk, whoever sent it."""

import json
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]


class TooLarge(Exception):
    pass


async def refuse(send: Send, status: int, detail: str, *headers: tuple[bytes, bytes]) -> None:
    body = json.dumps({"detail": detail, "problems": {}}).encode()
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": [*described, *headers]})
    await send({"type": "http.response.body", "body": body})


def limited(application: Application, megabytes: int, advice: str) -> Application:
    limit = megabytes << 20

    async def guard(scope: Message, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > limit:
                raise TooLarge
            return message

        try:
            if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
                raise TooLarge
            await application(scope, counted, send)
        except TooLarge:
            await refuse(send, 413, f"The request body is over the limit of {megabytes} MB. {advice}")

    return guard
