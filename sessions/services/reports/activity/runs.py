"""What one `foldctl run` came to, for the line that it prints on leaving."""

from collections.abc import Sequence
from datetime import datetime

from django.contrib.auth.models import User

from sessions.agents.clients import TITLES
from sessions.models import Request, Session
from sessions.services.accounts import callers
from sessions.services.archive import projects
from sessions.services.reports.activity import resumption, status


def sessions_of(user: User, agent: str, since: datetime, folder: str, args: Sequence[str]) -> list[Session]:
    """Returns the sessions that may be one run's. Another copy of the agent may have been at work meanwhile."""
    requests = Request.objects.filter(session__owner=user, session__agent=agent, imported=False, at__gte=since)
    used = list(Session.objects.filter(pk__in=requests.values("session")))
    named = [session for session in used if session.key in args]
    project = projects.of(folder, user.pk)
    here = [session for session in used if session.project == project]
    return named or here or used


def parting_line(user: User, agent: str, address: str, sessions: Sequence[Session]) -> str:
    if not sessions:
        doctor = callers.command(user, "doctor", "").rstrip()
        bypass = f"If {TITLES[agent]} called a model, it went direct: see `{doctor}`."
        return f"this run made no request through foldctl. {bypass}"
    if len(sessions) == 1:
        link = f"{address}/sessions/{sessions[0].pk}/"
        resume = resumption.command(sessions[0])
    else:
        link = f"{len(sessions)} sessions: {address}/sessions/"
        resume = resumption.command_without_id(user, agent)
    dollars = sum(session.saved for session in sessions)
    tokens = sum(session.saved_tokens for session in sessions)
    in_tokens = any(session.subscription or not session.baseline_cost for session in sessions)
    return f"{link} · {status.saving(dollars, tokens, in_tokens) or 'nothing saved yet'} · to resume: {resume}"
