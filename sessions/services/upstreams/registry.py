"""Where providers are, by name, and foldctl's own calls to them."""

import asyncio
import hashlib
import re
from functools import lru_cache
from typing import cast
from urllib.parse import urlsplit

import aiohttp
from django.conf import settings
from django.contrib.auth.models import User
from django.utils import timezone
from django.utils.text import slugify
from msgspec import Struct
from yarl import URL

from sessions import protocols
from sessions.agents.base.launch import host_of
from sessions.agents.base.vendors import VENDORS
from sessions.errors import NotFound, ReadableError, Refused
from sessions.models import SummaryModel, Upstream
from sessions.protocols import complaints
from sessions.services import database
from sessions.services.accounts import audit, callers, lookups, tokens
from sessions.services.upstreams.presets import PRESETS
from sessions.services.upstreams.transport import NoAnswer, Transport

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,99}")
LONGEST_URL = 2000
USER_PART = re.compile(r"(?<=//)[^/]*@")


class Listed(Struct, frozen=True):
    name: str
    url: str  # without a user or password
    source: str  # default, environment, command, or clash if those two give it different addresses


@lru_cache(maxsize=256)
def known(caller: callers.Caller) -> dict[str, str]:
    return beside_settings(added_by(caller))


def beside_settings(added: dict[str, str]) -> dict[str, str]:
    """A name that a command and the environment give different addresses stands for neither."""
    clashing = {in_variables(name) for name, url in added.items() if _environments(name) not in (None, url)}
    urls = settings.FOLDCTL_UPSTREAMS | added
    return {name: url for name, url in urls.items() if in_variables(name) not in clashing}


def listed(caller: callers.Caller) -> list[Listed]:
    urls = settings.FOLDCTL_UPSTREAMS | added_by(caller)
    return [Listed(name, USER_PART.sub("", url), _source(caller, name)) for name, url in urls.items()]


def base_url(caller: callers.Caller, name: str) -> str:
    urls = known(caller)
    if name in urls:
        return urls[name]
    variable = f"FOLDCTL_UPSTREAM_{in_variables(name)}"
    if name in added_by(caller) or name in settings.FOLDCTL_UPSTREAMS:
        raise NotFound(
            "{variable} gives {name!r} another address than `foldctl upstream add` did, so nothing is sent to either."
            " Unset the variable, or remove the upstream.",
            name=name,
            variable=variable,
        )
    raise NotFound(
        "There is no upstream named {name!r}. Use {known}, add it with `foldctl upstream add`, or set {variable}.",
        name=name,
        known=", ".join(sorted(urls)),
        variable=variable,
    )


def in_variables(name: str) -> str:
    """An upstream's name as the ending of an environment variable."""
    return name.upper().replace("-", "_")


def add(user: User, name: str, url: str | None = None) -> str:
    """Returns the address: by default the one that the name had, or its preset's. Never pass it a request's value."""
    if not NAME.fullmatch(name):
        raise Refused("Start with a name of at most 100 letters, digits, - and _, as in `upstream add work URL`.")
    if url is None:
        url = _meaning(name) or PRESETS.get(name)
    if url is None:
        raise Refused("Give the base URL after {name}. The presets are {names}.", name=name, names=", ".join(PRESETS))
    url = _checked(url.strip())
    path = urlsplit(url).path
    if protocols.route(path):
        raise Refused("That is the address of one endpoint. Give the base URL, to which a client adds the rest.")
    if path.startswith(f"/g/{lookups.GATEWAY_PREFIX}_"):
        raise Refused("That is a foldctl gateway's address, with a token in it. Give the provider's own.")
    _store(user, name, url)
    return url


def register(user: User, url: str) -> str:
    """A name that stands for this address for good. For the operator's commands: never pass it a request's value."""
    url = _checked(url)
    host = slugify((urlsplit(url).hostname or "").replace(".", "-"))
    name = f"{host[:60]}-{hashlib.sha256(url.encode()).hexdigest()[:12]}"
    _store(user, name, url)
    return name


def remove(user: User, name: str) -> None:
    with database.writing():
        callers.settings_changed(user.pk)
        row = user.upstreams.filter(name=name, removed_at=None).first() if name.isprintable() else None
        if row is None and name in settings.FOLDCTL_UPSTREAMS:
            raise Refused("{name} is built in or set by the environment, so a command cannot remove it.", name=name)
        if row is None:
            raise NotFound("No upstream named {name!r} was added. `foldctl upstream list` shows them.", name=name)
        if SummaryModel.objects.filter(owner=user, upstream=name).exists():
            raise Refused("The summary model is at {name}. Run `foldctl upstream summary --clear` first.", name=name)
        row.removed_at = timezone.now()
        row.save()
        audit.record(user, "upstream-removed", name=name, address=host_of(row.url))


def _store(user: User, name: str, url: str) -> None:
    with database.writing():
        if user.upstreams.filter(name=name, url=url, removed_at=None).exists():
            return
        if (meaning := _meaning(name)) not in (None, url):
            raise Refused(
                "The name {name} stands for an address at {host}, and never for another, since a client that holds it"
                " would send its key there. Choose another name.",
                name=name,
                host=host_of(meaning or ""),
            )
        if name in VENDORS:  # always there, and the environment may move it
            return
        callers.settings_changed(user.pk)
        Upstream.objects.update_or_create(owner=user, name=name, defaults={"url": url, "removed_at": None})
        audit.record(user, "upstream-added", name=name, address=host_of(url))


def _checked(url: str) -> str:
    try:
        parts = URL(url)
        is_address = parts.scheme in ("http", "https") and bool(parts.host)
    except ValueError:  # as for a port that is no number
        is_address = False
    if not is_address or not url.isprintable() or len(url) > LONGEST_URL or re.search(r"[ ?#]|//[^/]*@", url):
        raise Refused("An upstream must be an http or https address with no user, password, query or fragment.")
    return url.rstrip("/")


@lru_cache(maxsize=256)
def added_by(caller: callers.Caller) -> dict[str, str]:
    rows = Upstream.objects.filter(owner_id=caller.user_id, removed_at=None).order_by("name")
    return dict(rows.values_list("name", "url"))


def _meaning(name: str) -> str | None:
    """The address that a name has ever had, for any user: the variable with its summary key is the same for all."""
    rows = Upstream.objects.values_list("name", "url")
    return next((url for other, url in rows if in_variables(other) == in_variables(name)), _environments(name))


def _environments(name: str) -> str | None:
    urls = {in_variables(other): str(url) for other, url in settings.FOLDCTL_UPSTREAMS.items()}
    return urls.get(in_variables(name))


def _source(caller: callers.Caller, name: str) -> str:
    if name not in known(caller):
        return "clash"
    if name in added_by(caller):
        return "command"
    return "default" if known(caller)[name] == VENDORS.get(name) else "environment"


def gateway_path(user: User, name: str) -> str:
    base_url(callers.caller(user.pk), name)
    return lookups.gateway_path(settings.SECRET_KEY, tokens.gateway_token(user).nonce, name)


def join(base: str, path: str) -> str:
    """Anthropic's clients put /v1 in the path, and OpenAI's in the base. An address that ends in it serves both."""
    return (base.removesuffix("/v1") if path.startswith("/v1/") else base) + path


class CallFailed(ReadableError):
    @property
    def status(self) -> int | None:
        return cast(int | None, self.text.params.get("status"))


def post(url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    return _call("POST", url, headers | {"content-type": "application/json"}, body, timeout)


def get(url: str, headers: dict[str, str], timeout: float) -> bytes:
    return _call("GET", url, headers, b"", timeout)


def _call(method: str, url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    try:
        return asyncio.run(_request(method, url, headers | {"user-agent": "foldctl"}, body, timeout))
    except TimeoutError:
        raise CallFailed("no answer within {seconds:g} seconds", seconds=timeout) from None
    except NoAnswer as error:
        raise CallFailed("it {problem}", problem=error.text) from None
    except aiohttp.ClientError:
        raise CallFailed("its answer broke off") from None
    except ValueError:
        raise CallFailed("its address or key is not valid") from None


async def _request(method: str, url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    async with (
        asyncio.timeout(timeout),
        Transport() as http,
        await http.request(method, URL(url), list(headers.items()), body) as response,
    ):
        if response.status >= 300:
            secrets = complaints.credentials(url, headers.items())
            if said := complaints.read(response.status, await response.read(), secrets).said.removesuffix("."):
                raise CallFailed("it answered {status}: “{said}”", status=response.status, said=said)
            raise CallFailed("it answered {status}", status=response.status)
        return await response.read()
