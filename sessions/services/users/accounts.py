"""Making, changing and removing users. `by` is the admin who does it, or None for a command on the server."""

from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import Count, QuerySet

from sessions.errors import NotFound, Refused
from sessions.models import SignInLink
from sessions.services.archive import rows
from sessions.services.removal import deleting, storage
from sessions.services.users import access, audit, passwords

LONGEST_PASSWORD = 1_000


def everyone(by: User | None) -> QuerySet[User]:
    _permit(by)
    return User.objects.annotate(sessions=Count("agent_sessions")).order_by("username")


def named(by: User | None, name: str) -> User:
    _permit(by)
    if name.isprintable() and (user := User.objects.filter(username=name).first()):
        return user
    raise NotFound(f"There is no user named {name!r}.")


def create(by: User | None, name: str, admin: bool = False) -> User:
    """With no password yet: give the person their `invitation_path`."""
    _permit(by)
    user = User(username=User.normalize_username(name.strip()), is_superuser=admin)
    user.set_unusable_password()
    try:
        user.clean_fields()
        with rows.writing():
            if User.objects.filter(username__iexact=user.username).exists():
                raise IntegrityError
            user.save()
            audit.record(by, "user-created", owner=user, name=user.username, admin=admin)
    except ValidationError:
        raise Refused("A name has at most 150 letters, digits and the signs @ . + - _") from None
    except IntegrityError:
        raise Refused(f"There is already a user named {user.username!r}.") from None
    return user


def change(by: User | None, user: User, admin: bool | None = None, active: bool | None = None) -> None:
    """A user who is not active cannot sign in, and their tokens do not work. Their sessions stay."""
    _permit(by)
    with rows.writing():
        if False in (admin, active):
            _keep_an_admin(user)
        user.refresh_from_db()
        changes = {
            name: value
            for name, value, was in (("admin", admin, user.is_superuser), ("active", active, user.is_active))
            if value is not None and value != was
        }
        if changes:
            user.is_superuser, user.is_active = (
                changes.get("admin", user.is_superuser),
                changes.get("active", user.is_active),
            )
            user.save(update_fields=["is_superuser", "is_active"])
            audit.record(by, "user-changed", owner=user, name=user.username, changes=changes)


def delete(by: User | None, user: User) -> None:
    """With all their sessions."""
    _refuse_own(by, user)
    change(by, user, active=False)
    for session in user.agent_sessions.all():
        deleting.remove(session, by)
    with rows.writing():
        audit.record(by, "user-deleted", owner=user, name=user.username)
        user.delete()
    storage.scour()


def reset_password(by: User | None, user: User) -> None:
    """The old password, every sign-in and every earlier link stop working."""
    _permit(by)
    _refuse_own(by, user)
    user.set_unusable_password()
    _save_password(by, user, "password-reset")


def any_password() -> bool:
    return User.objects.exclude(password="").exclude(password__startswith=UNUSABLE_PASSWORD_PREFIX).exists()


def change_password(user: User, current: str, password: str, again: str, address: str) -> None:
    if user.has_usable_password() and not passwords.check(user.username, current, address):
        raise Refused("That is not your current password.")
    set_password(user, user, password, again)


def set_password(by: User | None, user: User, password: str, again: str) -> None:
    """`by` is the user themselves. It ends their other sign-ins."""
    if password != again:
        raise Refused("The two passwords differ.")
    if len(password) > LONGEST_PASSWORD:
        raise Refused(f"A password has at most {LONGEST_PASSWORD:,} characters.")
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise Refused(" ".join(error.messages)) from None
    user.set_password(password)
    _save_password(by, user, "password-changed")


def invitation_path(user: User) -> str:
    """Where a user with no password chooses one. It works for three days, or until they have."""
    return f"/welcome/{user.pk}/{default_token_generator.make_token(user)}/"


def invited(user_id: int, secret: str) -> User | None:
    user = User.objects.filter(pk=user_id, is_active=True).first()
    return user if user and default_token_generator.check_token(user, secret) else None


def _save_password(by: User | None, user: User, action: audit.Action) -> None:
    with rows.writing():
        user.save(update_fields=["password"])
        SignInLink.objects.filter(user=user).delete()
        audit.record(by, action, owner=user, name=user.username)


def _permit(by: User | None) -> None:
    if by is not None:
        access.require_admin(by)


def _refuse_own(by: User | None, user: User) -> None:
    if by == user:
        raise Refused("Another admin must do this to your own account.")


def _keep_an_admin(leaving: User) -> None:
    admins = User.objects.filter(is_superuser=True, is_active=True).select_for_update().order_by("pk")
    if list(admins.values_list("pk", flat=True)) == [leaving.pk]:
        raise Refused("This is the only admin. Make someone else one first.")
