"""Where providers are, how this machine reaches them, and the calls that a worker makes to them."""

import asyncio
import hashlib
import os
import ssl
import urllib.request
from functools import cache, lru_cache
from urllib.parse import urlsplit

import aiohttp
from django.conf import settings
from django.contrib.auth.models import User
from django.utils.text import slugify

from sessions.agents.base.launch import LOOPBACK
from sessions.errors import NotFound, Refused
from sessions.models import Upstream
from sessions.services import database
from sessions.services.accounts import callers, tokens

CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")  # OpenSSL reads SSL_CERT_FILE itself


@lru_cache(maxsize=256)
def known(caller: callers.Caller) -> dict[str, str]:
    added = Upstream.objects.filter(owner_id=caller.user_id).values_list("name", "url")
    return {**dict(added), **settings.FOLDCTL_UPSTREAMS}


def base_url(caller: callers.Caller, name: str) -> str:
    urls = known(caller)
    if name not in urls:
        variable = f"FOLDCTL_UPSTREAM_{name.upper()}"
        raise NotFound(
            "There is no upstream named {name!r}. Use {known}, or set {variable}.",
            name=name,
            known=", ".join(sorted(urls)),
            variable=variable,
        )
    return urls[name]


def register(user: User, url: str) -> str:
    """A name that stands for this address for good. For the operator's commands: never pass it a request's value."""
    url = url.rstrip("/")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query or parts.fragment:
        raise Refused("An upstream must be an http or https address with no user, password, query or fragment.")
    name = f"{slugify(parts.hostname.replace('.', '-'))[:60]}-{hashlib.sha256(url.encode()).hexdigest()[:12]}"
    with database.writing():
        if Upstream.objects.get_or_create(owner=user, name=name, defaults={"url": url})[1]:
            callers.settings_changed(user.pk)
    return name


def gateway_path(user: User, name: str) -> str:
    base_url(callers.caller(user.pk), name)
    return f"/g/{tokens.text_of(tokens.gateway_token(user))}/{name}"


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    proxies = urllib.request.getproxies()
    if parts.hostname in LOOPBACK or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxies.get(parts.scheme) or proxies.get("all")


@cache
def tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for path in filter(None, map(os.environ.get, CA_VARIABLES)):
        context.load_verify_locations(path)
    return context


class CallFailed(Exception):
    pass


def post(url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    try:
        return asyncio.run(_post(url, headers | {"content-type": "application/json"}, body, timeout))
    except TimeoutError:
        raise CallFailed(f"no answer within {timeout:g} seconds") from None
    except aiohttp.ClientError as error:
        raise CallFailed(f"it could not be reached ({type(error).__name__})") from None


async def _post(url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as http,
        http.post(url, data=body, headers=headers, proxy=proxy_for(url), ssl=tls(), allow_redirects=False) as response,
    ):
        if response.status >= 300:
            raise CallFailed(f"it answered {response.status}")  # the body may repeat our key or the transcript
        return await response.read()
