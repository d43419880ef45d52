"""Carrying on a session: the command that resumes it through foldctl, and the sessions that need to."""

import shlex
from collections.abc import Iterable

from django.contrib.auth.models import User
from django.db.models import F, OuterRef, Subquery

from sessions.agents.clients import AGENTS
from sessions.agents.launchers import LAUNCHERS
from sessions.models import Request, Session
from sessions.services.accounts import callers, permissions


def command(session: Session) -> str:
    """Returns the command that resumes a known agent's session through foldctl."""
    assert session.owner
    if not (session.key and (option := LAUNCHERS[session.agent].RESUME)):
        return command_without_id(session.owner, session.agent)
    return callers.command(session.owner, "run", f"{AGENTS[session.agent].COMMAND} {option} {shlex.quote(session.key)}")


def command_without_id(user: User, agent: str) -> str:
    return callers.command(user, "run", f"{AGENTS[agent].COMMAND} {LAUNCHERS[agent].CHOOSE}".rstrip())


def outgrown(user: User, agents: Iterable[str]) -> list[tuple[Session, int]]:
    """Those whose agent holds more history than it would send, each with that size. The latest comes first."""
    steps = Request.objects.filter(session=OuterRef("pk"), branch__aside=False, purpose=Request.Purpose.STEP)
    held = Subquery(steps.order_by("-pk").values("unfolded")[:1])  # the agent's own compactions have shortened this
    found = permissions.real_sessions(user).filter(agent__in=agents).annotate(held=held).filter(held__gt=F("limit"))
    return [(session, session.held) for session in found.order_by("-active_at")]
