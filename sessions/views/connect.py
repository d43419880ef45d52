"""How do I put my agent behind foldctl?"""

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import render

from sessions.models import Request
from sessions.services.policy import upstreams
from sessions.services.proxy import connections
from sessions.services.reports import request_health
from sessions.views import statuses
from sessions.views.shortcuts import SignedIn


def connect(request: SignedIn) -> HttpResponse:
    user = request.user
    address = settings.FOLDCTL_URL or request.build_absolute_uri("/").rstrip("/")
    shown = connections.for_agents(user, address)
    latest = request_health.latest_by_agent(user)
    known = {guide.agent for guide in shown}
    context = {
        "guides": [(guide, _link(latest, guide.agent)) for guide in shown],
        "others": [(agent, _link(latest, agent)) for agent in latest if agent not in known][:10],
        "urls": [(name, address + upstreams.gateway_path(user, name)) for name in settings.FOLDCTL_UPSTREAMS],
    }
    return render(request, "connect.html", context)


def _link(latest: dict[str, Request | None], agent: str) -> dict[str, object]:
    """For parts/connection.html."""
    request = latest.get(agent)
    return {"seen": agent in latest, "request": request, "failure": request and statuses.explain(request.status)}
