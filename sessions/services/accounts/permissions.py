"""Who may see or change a session, and sharing one. Pages, the API and MCP all find sessions here."""

from typing import Literal

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from sessions.engine.history.messages import clean
from sessions.errors import NotFound, Refused
from sessions.models import Job, Revision, Session, Share
from sessions.services import database
from sessions.services.accounts import audit

# view: read it. approve: also decide on revisions, pin and release. own: also rename, share, set its policy, delete.
Level = Literal["view", "approve", "own"]


class NotAllowed(NotFound):
    """The person may know of the thing, but may not do this to it."""

    status = 403


def sessions_for(user: User, level: Level = "view") -> QuerySet[Session]:
    """Returns the sessions that the user may use at this level. Being an admin adds none."""
    if level == "own":
        return Session.objects.filter(owner=user)
    shared = Share.objects.filter(user=user, level__in=(level, Share.Level.APPROVE))
    return Session.objects.filter(Q(owner=user) | Q(pk__in=shared.values("session_id")))


def real_sessions(user: User) -> QuerySet[Session]:
    """Returns the user's own sessions that passed through foldctl, without the demo's."""
    return sessions_for(user, "own").filter(live=True).exclude(format="demo")


def jobs_for(user: User) -> QuerySet[Job]:
    """Returns the user's jobs, without those on a session that is no longer shared with them."""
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


def shares(session: Session) -> QuerySet[Share]:
    return session.shares.select_related("user").order_by("user__username")


def candidates(session: Session) -> list[str]:
    others = User.objects.filter(is_active=True).exclude(pk=session.user_id).exclude(shares__session=session)
    return list(others.order_by("username").values_list("username", flat=True))


def share(session: Session, user: User, name: str, level: str) -> None:
    """Share a session of `user` with the person called `name`."""
    if level not in Share.Level.values:
        raise Refused("A session is shared to view or to approve.")
    if not (other := User.objects.filter(username=clean(name).strip(), is_active=True).first()):
        raise Refused("There is no active user named {name!r}.", name=name)
    if other.pk == session.owner_id:
        raise Refused("The session is yours already.")
    with database.writing():
        if not session.shares.filter(user=other, level=level).exists():
            Share.objects.update_or_create(session=session, user=other, defaults={"level": level})
            audit.record(user, "shared", session.pk, name=other.get_username(), level=level)


def unshare(session: Session, user: User, name: str) -> None:
    with database.writing():
        if session.shares.filter(user__username=clean(name)).delete()[0]:
            audit.record(user, "unshared", session.pk, name=name)
