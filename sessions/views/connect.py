"""How do I put my agent behind foldctl?"""

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import render

from sessions.services.live import connecting, guides, upstreams
from sessions.views.shortcuts import SignedIn


def connect(request: SignedIn) -> HttpResponse:
    user = request.user
    address = settings.FOLDCTL_URL or request.build_absolute_uri("/").rstrip("/")
    shown = guides.for_agents(user, address)
    seen = connecting.last_seen(user)
    known = {guide.agent for guide in shown}
    context = {
        "guides": shown,
        "others": [(agent, at) for agent, at in seen.items() if agent not in known][:10],
        "urls": [(name, address + upstreams.gateway_path(user, name)) for name in settings.FOLDCTL_UPSTREAMS],
    }
    return render(request, "connect.html", context)
