"""Making, changing and removing users. `by` is the admin who does it, or None for a command on the server."""

from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX, make_password
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import Count, Prefetch, QuerySet

from sessions.errors import InvalidField, NotFound, Refused
from sessions.models import AuditEntry, SignInLink, Token
from sessions.services import database
from sessions.services.accounts import audit, permissions, sign_ins, tokens

LONGEST_PASSWORD = 1_000


def everyone(by: User | None) -> QuerySet[User]:
    """Returns every user, each with their number of `sessions` and their `working_tokens`."""
    _permit(by)
    working = Prefetch("tokens", Token.objects.filter(revoked_at=None).order_by("pk"), "working_tokens")
    return User.objects.annotate(sessions=Count("agent_sessions")).prefetch_related(working).order_by("username")


def named(by: User | None, name: str) -> User:
    _permit(by)
    if name.isprintable() and (user := User.objects.filter(username=name).first()):
        return user
    raise NotFound("There is no user named {name!r}.", name=name)


def create(by: User | None, name: str, admin: bool = False) -> User:
    """Returns a new user, who has no password until they follow their `invitation_path`."""
    _permit(by)
    user = User(username=User.normalize_username(name.strip()), is_superuser=admin)
    user.set_unusable_password()
    try:
        user.clean_fields()
        with database.writing():
            if User.objects.filter(username__iexact=user.username).exists():
                raise IntegrityError
            user.save()
            audit.record(by, "user-created", owner=user, name=user.username, admin=admin)
    except ValidationError:
        raise Refused("A name has at most 150 letters, digits and the signs @ . + - _") from None
    except IntegrityError:
        raise Refused("There is already a user named {name!r}.", name=user.username) from None
    return user


def change(by: User | None, user: User, admin: bool | None = None, active: bool | None = None) -> None:
    """A user who is not active cannot sign in, and loses their sign-ins, links and tokens. Their sessions stay."""
    _permit(by)
    with database.writing():
        if False in (admin, active):
            _keep_an_admin(user)
        user.refresh_from_db()
        changes = {
            name: value
            for name, value, was in (("admin", admin, user.is_superuser), ("active", active, user.is_active))
            if value is not None and value != was
        }
        if changes:
            user.is_superuser = changes.get("admin", user.is_superuser)
            user.is_active = changes.get("active", user.is_active)
            user.save(update_fields=["is_superuser", "is_active"])
            audit.record(by, "user-changed", owner=user, name=user.username, changes=changes)
        if "active" in changes:  # on enabling too, since earlier versions left these in place
            _shut_out(by, user)
            _void_invitation(user)
        if False in changes.values():
            _void_invitations_from(user)


def reset_password(by: User | None, user: User) -> None:
    """The old password, and every sign-in, link and token, stop working."""
    _permit(by)
    refuse_own(by, user)
    user.set_unusable_password()
    with database.writing():
        _save_password(by, user, "password-reset")
        _shut_out(by, user)


def any_password() -> bool:
    return User.objects.exclude(password="").exclude(password__startswith=UNUSABLE_PASSWORD_PREFIX).exists()


def change_password(user: User, current: str, password: str, again: str, address: str) -> None:
    if user.has_usable_password() and not sign_ins.check(user.username, current, address):
        raise Refused("That is not your current password.")
    set_password(user, user, password, again)


def set_password(by: User | None, user: User, password: str, again: str) -> None:
    """It ends the user's other sign-ins. A command that replaces a password resets it, so their tokens go too."""
    if password != again:
        raise InvalidField("again", "The two passwords differ.")
    if len(password) > LONGEST_PASSWORD:
        raise InvalidField("password", "A password has at most {limit:,} characters.", limit=LONGEST_PASSWORD)
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise InvalidField("password", " ".join(error.messages)) from None
    is_reset = by != user and user.has_usable_password()
    user.set_password(password)
    with database.writing():
        _save_password(by, user, "password-changed")
        if is_reset:
            _shut_out(by, user)


def invitation_path(user: User) -> str:
    """Where a user with no password chooses one. It works for three days, or until they have."""
    return f"/welcome/{user.pk}/{default_token_generator.make_token(user)}/"


def invited(user_id: int, secret: str) -> User | None:
    user = _without_password().filter(pk=user_id, is_active=True).first()
    return user if user and default_token_generator.check_token(user, secret) else None


def _save_password(by: User | None, user: User, action: audit.Action) -> None:
    user.save(update_fields=["password"])
    SignInLink.objects.filter(user=user).delete()
    audit.record(by, action, owner=user, name=user.username)


def _shut_out(by: User | None, user: User) -> None:
    sign_ins.end_all(user)
    tokens.revoke_all(by, user)


def _without_password() -> QuerySet[User]:
    return User.objects.filter(password__startswith=UNUSABLE_PASSWORD_PREFIX)


def _void_invitation(user: User) -> None:
    """Void a user's invitation, by changing the random stand-in for a password that it is signed with."""
    _without_password().filter(pk=user.pk).update(password=make_password(None))


def _void_invitations_from(admin: User) -> None:
    """An admin has seen the links that they made, and each opens an account until its user has signed in."""
    for user in _without_password():
        invitations = AuditEntry.objects.filter(owner=user, action__in=("user-created", "password-reset"))
        latest = invitations.order_by("pk").last()
        if latest and latest.actor == admin and not (user.last_login and user.last_login > latest.at):
            _void_invitation(user)


def _permit(by: User | None) -> None:
    if by is not None:
        permissions.require_admin(by)


def refuse_own(by: User | None, user: User) -> None:
    if by == user:
        raise Refused("Another admin must do this to your own account.")


def _keep_an_admin(leaving: User) -> None:
    admins = User.objects.filter(is_superuser=True, is_active=True).select_for_update().order_by("pk")
    if list(admins.values_list("pk", flat=True)) == [leaving.pk]:
        raise Refused("This is the only admin. Make someone else one first.")
