"""The provider's side of one request."""

import errno
from collections.abc import Iterable
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from sessions.gateway.asgi import Downstream, Failure
from sessions.services.policy import upstreams

HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
NOT_FORWARDED = HOP_BY_HOP | {"host", "expect", "accept-encoding", "proxy-authorization", "proxy-connection"}
NOT_RETURNED = {name.encode() for name in HOP_BY_HOP | {"content-encoding", "proxy-authenticate"}}
# What a provider returns is served from the dashboard's origin, where it must never run.
INERT = (b"content-security-policy", b"sandbox")


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=upstreams.tls()),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),  # how long a reply may take is the client's choice
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("user-agent", "content-type", "accept"),
        max_field_size=65_536,
        max_line_size=65_536,
    )


def returned(response: aiohttp.ClientResponse) -> Iterable[tuple[bytes, bytes]]:
    return [*((name.lower(), value) for name, value in response.raw_headers if name.lower() not in NOT_RETURNED), INERT]


class Upstream:
    def __init__(self, http: aiohttp.ClientSession, base: str, path: str, client: Downstream, decoded: bool) -> None:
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
            try:
                return await self._request(body)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
                # The provider closed a connection that we, not the client, had kept open.
                if getattr(error, "errno", None) not in (None, errno.ECONNRESET, errno.EPIPE):
                    raise
                return await self._request(body)
        except (aiohttp.ClientError, TimeoutError) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            raise Failure(502, f"The provider at {urlsplit(self.base).hostname} could not be reached: {why}") from None

    async def _request(self, body: bytes) -> aiohttp.ClientResponse:
        return await self.http.request(
            self.method, self.url, data=aiohttp.BytesPayload(body, content_type=self._type) if body else None,
            headers=self.headers, allow_redirects=False, proxy=upstreams.proxy_for(self.base),
        )  # fmt: skip

    @property
    def _type(self) -> str:
        return dict(self.headers).get("content-type", "application/json")
