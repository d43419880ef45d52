"""The provider's side of one request."""

from collections.abc import Iterable
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from sessions.gateway.asgi import Downstream, Failure
from sessions.services import hashes
from sessions.services.proxy import provider_keys
from sessions.services.upstreams import registry
from sessions.services.upstreams.transport import NoAnswer, Transport

HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
NOT_FORWARDED = HOP_BY_HOP | {"host", "expect", "accept-encoding", "proxy-authorization", "proxy-connection"}
NOT_RETURNED = {name.encode() for name in HOP_BY_HOP | {"content-encoding", "proxy-authenticate"}}
# What a provider returns is served from the dashboard's origin, where it must never run.
INERT = (b"content-security-policy", b"sandbox")
VISITED = "cdn-loop"  # RFC 8586: each proxy adds a mark of its own, and keeps the others'


def returned(response: aiohttp.ClientResponse) -> Iterable[tuple[bytes, bytes]]:
    return [*((name.lower(), value) for name, value in response.raw_headers if name.lower() not in NOT_RETURNED), INERT]


def has_come_round(base: str, client: Downstream) -> bool:
    """Whether we have sent this request to that upstream before. A second visit on the way to another is no loop."""
    return any(_mark(base) in each for each in _visited(client))


def _visited(client: Downstream) -> list[str]:
    return [value for name, value in client.raw_headers if name == VISITED]


def _mark(base: str) -> str:
    return hashes.keyed(f"loop {base}".encode(), 8).hex()


class UpstreamClient:
    def __init__(self, http: Transport, base: str, path: str, client: Downstream, decoded: bool) -> None:
        self.http = http
        self.base = base
        self.method = client.method
        self.url = URL(registry.join(base, path) + (f"?{client.query}" if client.query else ""), encoded=True)
        self.headers = [
            (name, value)
            for name, value in client.raw_headers
            if name not in NOT_FORWARDED
            and name != VISITED
            and not name.startswith("x-foldctl-")
            and not (name == "content-encoding" and decoded)
            and not (name == "cookie" and "foldctl_" in value)
        ]
        marks = [] if provider_keys.vendor_at(base) else [_mark(base)]  # a vendor's own API sends nothing back to us
        if visited := [*_visited(client), *marks]:
            self.headers.append((VISITED, ", ".join(visited)))

    async def call(self, body: bytes) -> aiohttp.ClientResponse:
        try:
            return await self.http.request(self.method, self.url, self.headers, body)
        except NoAnswer as error:
            raise Failure(502, f"The provider at {urlsplit(self.base).hostname} {error}.") from None
