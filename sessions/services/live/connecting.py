"""Connecting agents: the gateway URL for an endpoint, and who has come through."""

from datetime import datetime

from django.contrib.auth.models import User
from django.db.models import Max

from sessions.models import Branch
from sessions.protocols import setups
from sessions.services.archive import packing
from sessions.services.archive.branches import Route
from sessions.services.live import upstreams
from sessions.services.users import access


def gateway_url(user: User, address: str, agent: str, endpoint: str) -> str:
    """The URL that stands for an agent's endpoint. For commands only: an unknown endpoint becomes an upstream."""
    endpoint = endpoint.rstrip("/")
    if endpoint.startswith(f"{address}/g/"):
        return setups.reserved(endpoint, agent)
    name, path = setups.vendor_of(endpoint) or (upstreams.register(user, endpoint), "")
    return setups.reserved(address + upstreams.gateway_path(user, name) + path, agent)


def usual_routes(user: User, address: str, agent: str) -> dict[str, str]:
    return {endpoint: gateway_url(user, address, agent, endpoint) for endpoint in setups.USUAL_ENDPOINTS}


def last_seen(user: User) -> dict[str, datetime]:
    """By agent, or by the name that another client gave itself."""
    return dict(access.real_sessions(user).values_list("agent").annotate(Max("active_at")))


def upstreams_used(user: User, since: datetime) -> set[str]:
    routes = Branch.objects.filter(session__owner=user, active_at__gt=since).values_list("route", flat=True)
    return {packing.unpack(route, Route).upstream for route in routes}
