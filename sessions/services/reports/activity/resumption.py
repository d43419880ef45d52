"""Carrying on a session: the command that resumes it, the sessions that need to, and a run's parting line."""

import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.contrib.auth.models import User
from django.db.models import F, OuterRef, Subquery

from sessions.agents.clients import AGENTS, TITLES
from sessions.models import Request, Session
from sessions.services.accounts import callers, permissions
from sessions.services.archive import projects
from sessions.services.reports.activity import resumption, status


def command(session: Session) -> str:
    """Returns the command that resumes a known agent's session through foldctl."""
    assert session.owner
    if not (session.key and (option := AGENTS[session.agent].resume)):
        return command_without_id(session.owner, session.agent)
    return callers.command(session.owner, "run", f"{AGENTS[session.agent].command} {option} {shlex.quote(session.key)}")


def command_without_id(user: User, agent: str) -> str:
    return callers.command(user, "run", f"{AGENTS[agent].command} {AGENTS[agent].choose}".rstrip())


def outgrown(user: User, agents: Iterable[str]) -> list[tuple[Session, int]]:
    """Those whose agent holds more history than it would send, each with that size. The latest comes first."""
    steps = Request.objects.filter(session=OuterRef("pk"), branch__aside=False, purpose=Request.Purpose.STEP)
    held = Subquery(steps.order_by("-pk").values("unfolded")[:1])  # the agent's own compactions have shortened this
    found = permissions.real_sessions(user).filter(agent__in=agents).annotate(held=held).filter(held__gt=F("limit"))
    return [(session, session.held) for session in found.order_by("-active_at")]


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
