"""What `foldctl doctor` looks at, in the order in which a request meets it."""

import asyncio
import shutil
import ssl
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

import aiohttp
from django.db import DatabaseError
from django.utils import timezone
from django.utils.timesince import timesince
from msgspec import Struct

from foldctl import boot, home, server
from foldctl.launch import call_of
from sessions import vocab
from sessions.agents.base.launch import VENDORS, host_of
from sessions.agents.clients import TITLES
from sessions.agents.launchers import LAUNCHERS
from sessions.errors import Refused

if TYPE_CHECKING:
    from django.contrib.auth.models import User

LOW_DISK = 500 * 2**20
REACH_SECONDS = 5
IN_USE = timedelta(days=30)


class Finding(Struct):
    verdict: Literal["ok", "note", "fail"]
    subject: str
    text: str


def examine(name: str | None, offline: bool) -> Iterator[Finding]:
    try:
        yield _folder()
        boot.open_store()
    except (OSError, DatabaseError) as error:
        yield Finding("fail", "Store", f"cannot be opened: {error}. Check FOLDCTL_HOME and DATABASE_URL.")
        return

    from sessions.services.accounts import callers

    user = callers.local_user(name)
    yield _vocabulary()
    yield _server(user)
    yield from _agents(user)
    yield from () if offline else _upstreams(user)
    yield from _recent(user)


def _folder() -> Finding:
    free = shutil.disk_usage(home.folder()).free
    text = f"{home.folder()}, {free / 2**30:.1f} GB free"
    if free < LOW_DISK:
        return Finding("fail", "Data folder", f"{text}. Make room: what cannot be archived is not folded.")
    return Finding("ok", "Data folder", text)


def _vocabulary() -> Finding:
    try:
        vocab.encoding()
    except vocab.NoMeter as error:
        return Finding("fail", "Token counts", str(error))
    return Finding("ok", "Token counts", "the vocabulary is whole")


def _server(user: "User") -> Finding:
    from sessions.services.policy import upstreams

    address = home.address()
    if server.is_ours_to_start() and not server.is_running():
        return Finding("note", "Server", "not running. `foldctl run` starts it, and so does `foldctl serve`.")
    if (status := server.status_of(f"{address}/healthz")) != 200:
        said = f"answers {status}" if status else "does not answer"
        return Finding("fail", "Server", f"{address}/healthz {said}. See its output, or {server.log_path()}.")
    if not server.takes_token(address + upstreams.gateway_path(user, "anthropic")):
        return Finding("fail", "Server", f"{address} refuses our token: it has another database or secret key.")
    return Finding("ok", "Server", f"ready at {address}")


def _agents(user: "User") -> Iterator[Finding]:
    from sessions.services.proxy import connections

    seen = connections.last_seen(user)
    installed = [agent for agent in TITLES if shutil.which(agent)]
    if not installed:
        yield Finding("note", "Agents", f"none of {', '.join(TITLES)} is on PATH. Other clients take `foldctl url`.")
    for agent in installed:
        last = f"last request {timesince(seen[agent], depth=1)} ago" if agent in seen else "no request yet"
        try:
            yield Finding(
                "ok", TITLES[agent], f"calls go on to {LAUNCHERS[agent].plan(call_of(agent, [])).source}; {last}"
            )
        except Refused as refusal:
            yield Finding("fail", TITLES[agent], str(refusal))


def _upstreams(user: "User") -> list[Finding]:
    """Those that the operator set or a session has used. A vendor that nobody uses hears nothing from us."""
    from sessions.services.accounts import callers
    from sessions.services.policy import upstreams
    from sessions.services.proxy import connections

    known = upstreams.known(callers.caller(user.pk))
    used = connections.upstreams_used(user, timezone.now() - IN_USE)
    tried = {name: url for name, url in known.items() if name in used or url != VENDORS.get(name)}
    try:
        tls = upstreams.tls()
    except OSError as error:
        variables = ", ".join(upstreams.CA_VARIABLES)
        return [Finding("fail", "Certificates", f"a bundle cannot be loaded: {error.strerror}. Check {variables}.")]

    async def reach_all() -> list[Finding]:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(REACH_SECONDS)) as http:
            calls = (_reach(http, name, url, upstreams.proxy_for(url), tls) for name, url in tried.items())
            return await asyncio.gather(*calls)

    return asyncio.run(reach_all())


async def _reach(http: aiohttp.ClientSession, name: str, url: str, proxy: str | None, tls: ssl.SSLContext) -> Finding:
    subject = f"Upstream {name}"
    where = host_of(url) + (f" through the proxy {host_of(proxy)}" if proxy else "")
    try:
        async with http.head(url, proxy=proxy, ssl=tls):
            return Finding("ok", subject, f"{where} answers")
    except aiohttp.ClientConnectorCertificateError:
        return Finding("fail", subject, f"{where} has a certificate that is not trusted. Set SSL_CERT_FILE to its CA.")
    except (aiohttp.ClientError, TimeoutError) as error:
        why = getattr(error, "strerror", None) or type(error).__name__
        return Finding("fail", subject, f"{where} cannot be reached ({why}). Check that it is up, and HTTPS_PROXY.")


def _recent(user: "User") -> Iterator[Finding]:
    from sessions.services.reports import overviews

    seen = overviews.of(user)
    late = seen.late_jobs
    last = seen.last_request
    if late and (server.is_running() or not server.is_ours_to_start()):
        yield Finding("fail", "Worker", f"{late} jobs are overdue. With REDIS_URL, `foldctl worker` must be running.")
    if last and last.status in (401, 403):
        yield Finding("fail", "Last request", f"the provider answered {last.status}. Check the agent's key or login.")
    elif last and last.status != 200:
        yield Finding("note", "Last request", f"ended with status {last.status}, in session {last.session_id}")
    if faults := seen.faulty:
        yield Finding("note", "Faults", f"recorded in {faults} of today's sessions; their events say why")
    if held := seen.server_held:
        yield Finding("note", "Not folded", f"{held} of today's sessions leave their history with the provider")
    if waiting := seen.proposals:
        yield Finding("note", "Review", f"{waiting} proposed revisions wait for you at {home.address()}")
