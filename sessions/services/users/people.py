"""Users, their one-time sign-in links, and their tokens."""

import hashlib
import secrets
from datetime import timedelta
from functools import lru_cache

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac
from msgspec import Struct

from sessions.engine.messages import clean
from sessions.errors import NotFound, Refused
from sessions.models import Account, SignInLink, Token
from sessions.services.archive import rows
from sessions.services.users import audit

FIRST_USER = "admin"
LINK_LIFETIME = timedelta(hours=1)
PREFIXES = {Token.Kind.GATEWAY: "fg", Token.Kind.API: "fa"}
HOLDER = (
    "SELECT t.user_id, COALESCE(a.version, 0) FROM agent_sessions_token t JOIN auth_user u ON u.id = t.user_id"
    " LEFT JOIN agent_sessions_account a ON a.user_id = t.user_id"
    " WHERE t.nonce = %s AND t.revoked_at IS NULL AND u.is_active"
)


class Caller(Struct, frozen=True):
    """A user, and the version of their settings by which caches are keyed."""

    user_id: int
    version: int


def local_user(name: str | None = None) -> User:
    """The user that a command acts for: the one named, or the first admin, who is created if there is none."""
    if name is not None:
        if user := User.objects.filter(username=name, is_active=True).first():
            return user
        raise NotFound(f"There is no active user named {name!r}.")
    if user := User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first():
        return user
    with rows.writing():
        defaults = {"is_superuser": True, "password": "!"}
        return User.objects.get_or_create(username=FIRST_USER, defaults=defaults)[0]


def caller(user_id: int) -> Caller:
    return Caller(user_id, Account.objects.filter(pk=user_id).values_list("version", flat=True).first() or 0)


def settings_changed(user_id: int) -> None:
    """Call this in the transaction that changes them. The value is random so that a restore cannot repeat one."""
    Account.objects.update_or_create(user_id=user_id, defaults={"version": secrets.randbits(62)})


def sign_in_path(user: User) -> str:
    secret = secrets.token_urlsafe(32)
    with rows.writing():
        SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
        SignInLink.objects.create(user=user, digest=_hashed(secret), expires_at=timezone.now() + LINK_LIFETIME)
    return f"/sign-in/{secret}/"


def redeem_link(secret: str) -> User | None:
    with rows.writing():
        links = SignInLink.objects.filter(digest=_hashed(secret), expires_at__gt=timezone.now(), user__is_active=True)
        link = links.select_related("user").first()
        return link.user if link and link.delete()[0] else None


def create_token(user: User, kind: str, name: str) -> Token:
    if kind not in Token.Kind.values:
        raise Refused("A token is for the gateway or for the API.")
    if not 0 < len(name := clean(name).strip()) <= 100:
        raise Refused("Give the token a name of at most 100 characters.")
    with rows.writing():
        token = Token.objects.create(user=user, kind=kind, name=name, nonce=secrets.token_hex(8))
        audit.record(user, "token-created", token=token.pk, name=name, kind=kind)
    return token


def tokens(user: User) -> QuerySet[Token]:
    """Those that still work, oldest first."""
    return user.tokens.filter(revoked_at=None).order_by("pk")


def revoke_token(user: User, token_id: int) -> None:
    """Safe to repeat."""
    if not (token := user.tokens.filter(pk=token_id).first()):
        raise NotFound(f"You have no token {token_id}.")
    with rows.writing():
        if tokens(user).filter(pk=token_id).update(revoked_at=timezone.now()):
            audit.record(user, "token-revoked", token=token.pk, name=token.name, kind=token.kind)


def gateway_token(user: User) -> Token:
    """The user's oldest gateway token that still works, or a new one."""
    return tokens(user).filter(kind=Token.Kind.GATEWAY).first() or create_token(user, Token.Kind.GATEWAY, "default")


def token_text(token: Token) -> str:
    return _signed(PREFIXES[Token.Kind(token.kind)], token.nonce)


def is_genuine(text: str, kind: Token.Kind) -> bool:
    """Whether we issued this token. It needs no database, and so cannot tell that one was revoked."""
    return text.isascii() and constant_time_compare(text, _signed(PREFIXES[kind], text[3:19]))


def holder(text: str, kind: Token.Kind) -> Caller | None:
    row = rows.fetch(HOLDER, [text[3:19]]) if is_genuine(text, kind) else None
    return Caller(*row) if row else None


@lru_cache(maxsize=1024)
def _signed(prefix: str, nonce: str) -> str:
    return f"{prefix}_{nonce}{salted_hmac('foldctl.token', prefix + nonce, algorithm='sha256').hexdigest()[:32]}"


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
