"""How this process reaches providers. The server reports it to `foldctl doctor` and `foldctl run`."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta

from django.contrib.auth.models import User
from django.core import signing
from django.utils import timezone
from msgspec import Struct
from yarl import URL

from sessions.agents.base.launch import host_of
from sessions.agents.base.vendors import VENDORS
from sessions.services import hashes
from sessions.services.accounts import callers
from sessions.services.proxy import connections
from sessions.services.upstreams import network, registry, transport

REACH_SECONDS = 5
IN_USE = timedelta(days=30)
PASS_SALT = "foldctl.network"
PASS_LIFE = timedelta(minutes=5)


class UpstreamProbe(Struct):
    upstream: str
    answers: bool
    text: str


class NetworkReport(Struct):
    settings: dict[str, str]  # a keyed hash for each variable, since a proxy's address may hold a password
    problems: list[str]
    probes: list[UpstreamProbe]

    def differences(self, env: Mapping[str, str]) -> list[str]:
        """The variables that another environment sets otherwise."""
        other = _hashed(network.settings_in(env))
        return sorted({name for name, _ in self.settings.items() ^ other.items()})


def pass_for(user: User) -> str:
    """Opens this report and nothing else. Only a process with the server's secret key can make one."""
    return signing.dumps(user.pk, salt=PASS_SALT)


def holder_of(text: str) -> User | None:
    try:
        user_id = signing.loads(text, salt=PASS_SALT, max_age=PASS_LIFE)
    except signing.BadSignature:
        return None
    return User.objects.filter(pk=user_id, is_active=True).first()


def report(user: User, probe: bool) -> NetworkReport:
    probes = asyncio.run(_probe_all(_in_use(user))) if probe else []
    trust = network.trust()
    return NetworkReport(_hashed(trust.settings), trust.problems, probes)


def _hashed(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: hashes.keyed(ascii((name, value)).encode()).hex() for name, value in settings.items()}


def _in_use(user: User) -> dict[str, str]:
    """Those that the operator set or a session has used. A vendor that nobody uses hears nothing from us."""
    known = registry.known(callers.caller(user.pk))
    used = connections.upstreams_used(user, timezone.now() - IN_USE)
    return {name: url for name, url in known.items() if name in used or url != VENDORS.get(name)}


async def _probe_all(urls: Mapping[str, str]) -> list[UpstreamProbe]:
    async with transport.Transport() as http:
        return await asyncio.gather(*(_probe(http, name, url) for name, url in urls.items()))


async def _probe(http: transport.Transport, name: str, url: str) -> UpstreamProbe:
    host = host_of(url)
    try:
        async with asyncio.timeout(REACH_SECONDS), await http.request("HEAD", URL(url)) as response:
            answers = response.status != 407  # for an http address, a proxy's refusal comes as the response
            text = "answers" if answers else "is refused with 407"
    except transport.NoAnswer as error:
        return UpstreamProbe(name, False, f"{host} {error}")
    except ValueError:
        return UpstreamProbe(name, False, "its address is not valid")
    except TimeoutError:
        answers = False
        text = f"does not answer within {REACH_SECONDS} seconds"
    return UpstreamProbe(name, answers, f"{host} {text}{transport.through(network.proxy_for(url))}")
