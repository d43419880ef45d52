"""Letting another person into one session."""

from django.contrib.auth.models import User
from django.db.models import QuerySet

from sessions.engine.messages import clean
from sessions.errors import Refused
from sessions.models import Session, Share
from sessions.services.archive import rows
from sessions.services.users import audit


def shares(session: Session) -> QuerySet[Share]:
    return session.shares.select_related("user").order_by("user__username")


def candidates(session: Session) -> list[str]:
    others = User.objects.filter(is_active=True).exclude(pk=session.owner_id).exclude(shares__session=session)
    return list(others.order_by("username").values_list("username", flat=True))


def share(session: Session, user: User, name: str, level: str) -> None:
    """`user` is the owner, and `name` the other person's."""
    if level not in Share.Level.values:
        raise Refused("A session is shared to view or to approve.")
    if not (other := User.objects.filter(username=clean(name).strip(), is_active=True).first()):
        raise Refused("There is no active user named {name!r}.", name=name)
    if other.pk == session.owner_id:
        raise Refused("The session is yours already.")
    with rows.writing():
        if not session.shares.filter(user=other, level=level).exists():
            Share.objects.update_or_create(session=session, user=other, defaults={"level": level})
            audit.record(user, "shared", session.pk, name=other.get_username(), level=level)


def unshare(session: Session, user: User, name: str) -> None:
    with rows.writing():
        if session.shares.filter(user__username=clean(name)).delete()[0]:
            audit.record(user, "unshared", session.pk, name=name)
