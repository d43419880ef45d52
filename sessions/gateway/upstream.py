"""The provider's side of one request."""

from collections.abc import Iterable
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from sessions.gateway.asgi import Downstream, Failure
from sessions.services.upstreams.transport import NoAnswer, Transport

HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
NOT_FORWARDED = HOP_BY_HOP | {"host", "expect", "accept-encoding", "proxy-authorization", "proxy-connection"}
NOT_RETURNED = {name.encode() for name in HOP_BY_HOP | {"content-encoding", "proxy-authenticate"}}
# What a provider returns is served from the dashboard's origin, where it must never run.
INERT = (b"content-security-policy", b"sandbox")


def returned(response: aiohttp.ClientResponse) -> Iterable[tuple[bytes, bytes]]:
    return [*((name.lower(), value) for name, value in response.raw_headers if name.lower() not in NOT_RETURNED), INERT]


class Upstream:
    def __init__(self, http: Transport, base: str, path: str, client: Downstream, decoded: bool) -> None:
        self.http = http
        self.base = base
        self.method = client.method
        self.url = URL(base + path + (f"?{client.query}" if client.query else ""), encoded=True)
        self.headers = [
            (name, value)
            for name, value in client.raw_headers
            if name not in NOT_FORWARDED
            and not name.startswith("x-foldctl-")
            and not (name == "content-encoding" and decoded)
            and not (name == "cookie" and "foldctl_" in value)
        ]

    async def call(self, body: bytes) -> aiohttp.ClientResponse:
        try:
            return await self.http.request(self.method, self.url, self.headers, body)
        except NoAnswer as error:
            raise Failure(502, f"The provider at {urlsplit(self.base).hostname} {error}.") from None
