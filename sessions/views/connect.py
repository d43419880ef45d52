"""How do I put my agent behind foldctl?"""

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import render

from sessions.services.policy import upstreams
from sessions.services.proxy import connections
from sessions.views.shortcuts import SignedIn


def connect(request: SignedIn) -> HttpResponse:
    user = request.user
    address = settings.FOLDCTL_URL or request.build_absolute_uri("/").rstrip("/")
    shown = connections.for_agents(user, address)
    seen = connections.last_seen(user)
    known = {guide.agent for guide in shown}
    context = {
        "guides": shown,
        "others": [(agent, at) for agent, at in seen.items() if agent not in known][:10],
        "urls": [(name, address + upstreams.gateway_path(user, name)) for name in settings.FOLDCTL_UPSTREAMS],
    }
    return render(request, "connect.html", context)
