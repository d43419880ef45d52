"""Where providers are, and the calls that a worker makes to them."""

import asyncio
import hashlib
from functools import lru_cache
from urllib.parse import urlsplit

import aiohttp
from django.conf import settings
from django.contrib.auth.models import User
from django.utils.text import slugify
from yarl import URL

from sessions.errors import NotFound, Refused
from sessions.models import Upstream
from sessions.services import database
from sessions.services.accounts import callers, lookups, tokens
from sessions.services.policy.transport import NoAnswer, Transport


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
    return lookups.gateway_path(settings.SECRET_KEY, tokens.gateway_token(user).nonce, name)


class CallFailed(Exception):
    pass


def post(url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    headers = headers | {"content-type": "application/json", "user-agent": "foldctl"}
    try:
        return asyncio.run(_post(url, headers, body, timeout))
    except TimeoutError:
        raise CallFailed(f"no answer within {timeout:g} seconds") from None
    except NoAnswer as error:
        raise CallFailed(f"it {error}") from None
    except aiohttp.ClientError:
        raise CallFailed("its answer broke off") from None
    except ValueError:
        raise CallFailed("its address or key is not valid") from None


async def _post(url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    async with (
        asyncio.timeout(timeout),
        Transport() as http,
        await http.request("POST", URL(url), list(headers.items()), body) as response,
    ):
        if response.status >= 300:
            raise CallFailed(f"it answered {response.status}")  # the body may repeat our key or the transcript
        return await response.read()
