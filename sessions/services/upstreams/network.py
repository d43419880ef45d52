"""This process's network settings: the proxy for an address, and the certificate authorities that it trusts."""

import hashlib
import logging
import os
import ssl
import sys
import urllib.request
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from urllib.parse import urlsplit

import truststore
from msgspec import Struct
from yarl import URL

from sessions.agents.base.launch import LOOPBACK

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
PROXY_SCHEMES = ("http", "https", "socks", "socks4", "socks4a", "socks5", "socks5h")
SOCKS_PORT = 1080
log = logging.getLogger(__name__)


class BadProxy(Exception):
    """Its text never quotes the address, which may hold a password."""


class Trust(Struct):
    context: ssl.SSLContext
    problems: list[str]  # one for each bundle that was left out
    settings: dict[str, str]  # as they were when the bundles were loaded


@lru_cache(maxsize=256)
def proxy_for(url: str) -> URL | None:
    parts = urlsplit(url)
    if parts.hostname in LOOPBACK or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxies = urllib.request.getproxies()
    for kind in (parts.scheme, "all"):
        if kind in proxies:
            return _parse_proxy(f"{kind.upper()}_PROXY", proxies[kind].strip())
    return None


def _parse_proxy(variable: str, address: str) -> URL:
    invalid = BadProxy(f"{variable} is not a valid address (a password in it must be percent-encoded)")
    try:
        proxy = URL(address if "://" in address else f"http://{address}")
        port = proxy.port or SOCKS_PORT
    except ValueError:
        raise invalid from None
    # After a bare / ? or # in a password, the user and the password's start would pass for a host and a port.
    if not proxy.host or "@" in str(proxy.relative()):
        raise invalid
    if proxy.scheme not in PROXY_SCHEMES:
        raise BadProxy(f"{variable} names a kind of proxy that foldctl cannot use (it knows HTTP, HTTPS and SOCKS)")
    return proxy.with_port(port)


@cache
def trust() -> Trust:
    context = _system_context()
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a company may hand out only its intermediate authority
    problems = []
    for variable, path in bundles(os.environ).items():
        try:
            context.load_verify_locations(path)
        except ssl.SSLError:
            problems.append(f"{variable} is ignored: {path} is not a file of PEM certificates.")
        except OSError as error:
            problems.append(f"{variable} is ignored: {path} cannot be read ({error.strerror}).")
    for problem in problems:
        log.warning("%s", problem)
    return Trust(context, problems, settings_in(os.environ))


def _system_context() -> ssl.SSLContext:
    """Not `ssl.create_default_context`: from Python 3.13 it is strict, and refuses many companies' authorities."""
    if sys.platform != "linux" or not ssl.get_default_verify_paths().cafile:
        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # truststore would use this same file, but parse it again for each connection while every stream waits.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    return context


def bundles(env: Mapping[str, str]) -> dict[str, Path]:
    return {variable: Path(env[variable]).absolute() for variable in CA_VARIABLES if env.get(variable)}


def settings_in(env: Mapping[str, str]) -> dict[str, str]:
    """Equal for two environments that reach providers alike. The values may hold passwords."""
    proxies = {name: env.get(name.lower(), env.get(name)) for name in PROXY_VARIABLES}
    if any(proxies.values()):
        proxies["NO_PROXY"] = env.get("no_proxy", env.get("NO_PROXY"))
    contents = {variable: _digest(path) for variable, path in bundles(env).items()}
    found = proxies | contents | {"SSL_CERT_DIR": env.get("SSL_CERT_DIR")}
    return {name: value for name, value in found.items() if value}


def _digest(path: Path) -> str | None:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None
