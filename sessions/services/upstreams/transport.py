"""The HTTP client for every call that leaves this machine: the gateway's, a worker's and the doctor's."""

import errno
import os
import socket
import ssl
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import aiohttp
import aiohttp_socks
from yarl import URL

from sessions.errors import ReadableError
from sessions.services.upstreams import network, resends

CONNECT_SECONDS = 30
RESENDS = 2  # whatever ended one idle connection may have ended the next
LOCAL_NETWORK = "If it is on your network, allow Python under System Settings, Privacy & Security, Local Network"
SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class NoAnswer(ReadableError):
    """Its text continues a sentence about the provider, and holds no password, key or path."""


class Transport:
    def __init__(self) -> None:
        self.tls = network.trust().context
        self.sessions: dict[URL | None, aiohttp.ClientSession] = {}  # a SOCKS proxy needs a pool of its own

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for session in self.sessions.values():
            await session.close()

    async def request(
        self, method: str, url: URL, headers: Sequence[tuple[str, str]] = (), body: bytes = b""
    ) -> aiohttp.ClientResponse:
        try:
            proxy = network.proxy_for(str(url.origin()))
        except network.BadProxy as error:
            raise NoAnswer("could not be reached{way}: {cause}", way="", cause=error) from None
        try:
            for _ in range(RESENDS):
                with suppress(resends.StaleConnection):
                    return await self._send(method, url, headers, body, proxy)
            return await self._send(method, url, headers, body, proxy)
        except (resends.StaleConnection, resends.BrokenConnection):
            raise NoAnswer("gave no answer{way}: the connection was closed", way=through(proxy)) from None
        except (aiohttp.ClientError, OSError, UnicodeError, *SOCKS_ERRORS) as error:
            raise NoAnswer("could not be reached{way}: {cause}", way=through(proxy), cause=_cause(error)) from None

    async def _send(
        self, method: str, url: URL, headers: Sequence[tuple[str, str]], body: bytes, proxy: URL | None
    ) -> aiohttp.ClientResponse:
        socks = proxy if _is_socks(proxy) else None
        if socks not in self.sessions:
            self.sessions[socks] = self._session(socks)
        kind = dict(headers).get("content-type", "application/json")
        return await self.sessions[socks].request(
            method,
            url,
            data=aiohttp.BytesPayload(body, content_type=kind) if body else None,
            headers=headers,
            allow_redirects=False,
            proxy=None if socks else proxy,
        )

    def _session(self, socks: URL | None) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=self._socks_connector(socks) if socks else aiohttp.TCPConnector(limit=0, ssl=self.tls),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),  # a reply's is the caller's choice
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("user-agent", "content-type", "accept"),
            request_class=resends.WatchedRequest,
            middlewares=[resends.watch],
            max_field_size=65_536,
            max_line_size=65_536,
        )

    def _socks_connector(self, proxy: URL) -> aiohttp.TCPConnector:
        is_version_4 = proxy.scheme.startswith("socks4")
        return aiohttp_socks.ProxyConnector(
            proxy.host or "",
            proxy.port or network.SOCKS_PORT,
            aiohttp_socks.ProxyType.SOCKS4 if is_version_4 else aiohttp_socks.ProxyType.SOCKS5,
            proxy.user,
            proxy.password,
            rdns=proxy.scheme != "socks4",  # a machine that needs a proxy often cannot look up outside names
            limit=0,
            ssl=self.tls,
        )


def through(proxy: URL | None) -> str:
    if proxy is None:
        return ""
    kind = "SOCKS proxy" if _is_socks(proxy) else "proxy"
    return f" through the {kind} {proxy.host_subcomponent}:{proxy.port}"


def _is_socks(proxy: URL | None) -> bool:
    return proxy is not None and proxy.scheme.startswith("socks")


def _cause(error: BaseException) -> str:
    """aiohttp's own texts quote whole addresses, with their passwords."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp_socks.ProxyError():
            return f"the proxy refused ({error})"
        case aiohttp_socks.ProxyTimeoutError() | TimeoutError():
            return "the connection timed out"
        case ssl.SSLCertVerificationError(verify_message=reason):
            return f"its certificate is not trusted ({reason}); SSL_CERT_FILE can name its authority"
        case _ if error.__cause__:
            return _cause(error.__cause__)
        case ssl.SSLError() | socket.gaierror():
            return error.strerror or type(error).__name__
        case OSError(errno=errno.EHOSTUNREACH) if sys.platform == "darwin":
            return f"no route to host. {LOCAL_NETWORK}"
        case OSError(errno=int(number)):
            return os.strerror(number)
    return type(error).__name__
