"""How do I put my agent behind foldctl?"""

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.shortcuts import render

from sessions.agents.base.launch import host_of
from sessions.services.accounts import callers
from sessions.services.proxy import connections
from sessions.services.reports.activity import troubles
from sessions.services.upstreams import registry, summarizers
from sessions.services.upstreams.presets import PRESETS
from sessions.views.shortcuts import SignedIn

COMMANDS = {
    "preset": ("upstream add", "openrouter"),
    "add": ("upstream add", "work https://llm.example.com/v1"),
    "test": ("upstream test", "work"),
    "remove": ("upstream remove", "work"),
    "summary": ("upstream summary", "openrouter anthropic/claude-haiku-4.5"),
}


def connect(request: SignedIn) -> HttpResponse:
    user = request.user
    address = settings.FOLDCTL_URL or request.build_absolute_uri("/").rstrip("/")
    shown = connections.for_agents(user, address)
    latest = troubles.by_agent(user)
    caller = callers.caller(user.pk)
    summarizer = summarizers.current(caller)
    known = {guide.agent for guide in shown}
    context = {
        "guides": [(guide, latest.get(guide.agent)) for guide in shown],
        "others": [(agent, last) for agent, last in latest.items() if agent not in known][:10],
        "enable": callers.command(user, "enable", "").strip(),
        "upstreams": [_upstream(user, address, each) for each in registry.listed(caller)],
        "presets": ", ".join(PRESETS),
        "commands": {name: callers.command(user, *words) for name, words in COMMANDS.items()},
        "summarizer": summarizer,
        "key_variable": summarizer and summarizers.key_variable(summarizer.upstream),
        "has_key": bool(summarizer and summarizers.key_for(summarizer.upstream)),
    }
    return render(request, "connect.html", context)


def _upstream(user: User, address: str, upstream: registry.Listed) -> dict[str, str]:
    """With only its host, since the path of an operator's address can hold a secret."""
    url = "" if upstream.source == "clash" else address + registry.gateway_path(user, upstream.name)
    return {"name": upstream.name, "host": host_of(upstream.url), "url": url}
