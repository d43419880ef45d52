"""Whom a command or a request acts for."""

import secrets
import shlex

from django.contrib.auth.models import User
from msgspec import Struct

from sessions.errors import NotFound
from sessions.models import Account
from sessions.services import database
from sessions.services.accounts import lookups

FIRST_USER = "admin"


class Caller(Struct, frozen=True):
    """A user, and the version of their settings by which caches are keyed."""

    user_id: int
    version: int
    launch: str = ""  # where the token opens only the sessions of one `foldctl run`


def local_user(name: str | None = None) -> User:
    """The user that a command acts for: the one named, or the first admin, who is created if there is none."""
    if user := _active(name):
        return user
    if name is not None:
        raise NotFound("There is no active user named {name!r}.", name=name)
    with database.writing():
        defaults = {"is_superuser": True, "password": "!"}
        return User.objects.get_or_create(username=FIRST_USER, defaults=defaults)[0]


def command(user: User, name: str, arguments: str) -> str:
    """A command line to show to this user, which acts for them and not for the first admin."""
    whose = "" if user == _active(None) else f" --user {shlex.quote(user.username)}"
    return f"foldctl {name}{whose} {arguments}"


def caller(user_id: int) -> Caller:
    return Caller(user_id, Account.objects.filter(pk=user_id).values_list("version", flat=True).first() or 0)


def settings_changed(user_id: int) -> None:
    """Outdate the caches of a user's settings, in the transaction that changes them. A restore cannot repeat it."""
    Account.objects.update_or_create(user_id=user_id, defaults={"version": secrets.randbits(62)})


def _active(name: str | None) -> User | None:
    """Returns the active user of this name or, with no name, the first admin."""
    return User.objects.filter(pk=lookups.user_id(database.fetch, name) or 0).first()
