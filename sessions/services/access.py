"""Who may see or change a session. Every door finds sessions here."""

from typing import Literal

from django.contrib.auth.models import User
from django.db.models import QuerySet

from sessions.errors import NotFound
from sessions.models import Revision, Session

# view: read it. approve: also decide on revisions, pin and release. own: also rename, share, set its policy, delete.
Level = Literal["view", "approve", "own"]


def sessions_for(user: User, level: Level = "view") -> QuerySet[Session]:
    return Session.objects.filter(owner=user)


def session_for(user: User, session_id: int, level: Level = "view") -> Session:
    if session := sessions_for(user, level).filter(pk=session_id).first():
        return session
    raise NotFound(f"There is no session {session_id}.")


def revision_for(user: User, session_id: int, number: int, level: Level = "view") -> Revision:
    if revision := session_for(user, session_id, level).revisions.filter(number=number).first():
        return revision
    raise NotFound(f"Session {session_id} has no revision {number}.")
