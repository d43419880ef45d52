"""Who may see or change a session. Every door finds sessions here."""

from typing import Literal

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from sessions.errors import NotFound
from sessions.models import Job, Revision, Session, Share

# view: read it. approve: also decide on revisions, pin and release. own: also rename, share, set its policy, delete.
Level = Literal["view", "approve", "own"]


class NotAllowed(NotFound):
    """The person may know of the thing, but may not do this to it."""

    status = 403


def sessions_for(user: User, level: Level = "view") -> QuerySet[Session]:
    """Being an admin opens nobody's sessions."""
    if level == "own":
        return Session.objects.filter(owner=user)
    shared = Share.objects.filter(user=user, level__in=(level, Share.Level.APPROVE))
    return Session.objects.filter(Q(owner=user) | Q(pk__in=shared.values("session_id")))


def real_sessions(user: User) -> QuerySet[Session]:
    """The user's own that passed through us: neither imported nor the demo's."""
    return sessions_for(user, "own").filter(live=True).exclude(format="demo")


def jobs_for(user: User) -> QuerySet[Job]:
    """A job on someone else's session is the user's only for as long as that session is shared."""
    return user.jobs.filter(Q(session=None) | Q(session__in=sessions_for(user)))


def may(user: User, session: Session, level: Level) -> bool:
    return session.owner_id == user.pk or sessions_for(user, level).filter(pk=session.pk).exists()


def require_admin(user: User) -> None:
    if not user.is_superuser:
        raise NotAllowed("Only an admin can do this.")


def session_for(user: User, session_id: int, level: Level = "view") -> Session:
    if session := sessions_for(user, level).filter(pk=session_id).first():
        return session
    if level != "view" and sessions_for(user).filter(pk=session_id).exists():
        raise NotAllowed("Session {session} is shared with you, but not for this. Ask its owner.", session=session_id)
    raise NotFound("There is no session {session}.", session=session_id)


def revision_for(user: User, session_id: int, number: int, level: Level = "view") -> Revision:
    if revision := session_for(user, session_id, level).revisions.filter(number=number).first():
        return revision
    raise NotFound("Session {session} has no revision {number}.", session=session_id, number=number)
