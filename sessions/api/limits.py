"""The limit on a body, kept before Django sees it: Django spools any body to disk, whoever sent it."""

import json
from collections.abc import Awaitable, Callable

from sessions.web.bodies import Receive, Scope, Send, TooLarge, within

Application = Callable[[Scope, Receive, Send], Awaitable[None]]


async def refuse(send: Send, status: int, detail: str, *headers: tuple[bytes, bytes]) -> None:
    body = json.dumps({"detail": detail, "problems": {}}).encode()
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": [*described, *headers]})
    await send({"type": "http.response.body", "body": body})


def limited(application: Application, megabytes: int, advice: str) -> Application:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await application(scope, within(megabytes << 20, scope, receive), send)
        except TooLarge:
            await refuse(send, 413, f"The request body is over the limit of {megabytes} MB. {advice}")

    return guard
