"""Tokens for the gateway and the API. Each is derived from its row and the secret key."""

import re
import secrets
from functools import lru_cache

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from sessions.engine.history.messages import clean
from sessions.errors import NotFound, Refused
from sessions.models import Token
from sessions.services import database
from sessions.services.accounts import audit, lookups
from sessions.services.accounts.callers import Caller

TOOLS = "tools"  # no row of its own: it is derived from a gateway token, and revoked with it
PREFIXES: dict[str, str] = {Token.Kind.GATEWAY: lookups.GATEWAY_PREFIX, Token.Kind.API: "fa", TOOLS: "ft"}
# A token is a prefix, its row's nonce, the id of a launch if it is for one, and a signature.
SIGNED = slice(3, -32)
NONCE = slice(3, 19)
LAUNCH = slice(19, -32)
IN_GATEWAY_URL = re.compile(rf"(?<=/g/){lookups.GATEWAY_PREFIX}_\w+")
HOLDER = (
    "SELECT t.user_id, COALESCE(a.version, 0) FROM agent_sessions_token t JOIN auth_user u ON u.id = t.user_id"
    " LEFT JOIN agent_sessions_account a ON a.user_id = t.user_id"
    " WHERE t.nonce = %s AND t.revoked_at IS NULL AND u.is_active"
)


def create(user: User, kind: str, name: str) -> Token:
    if kind not in Token.Kind.values:
        raise Refused("A token is for the gateway or for the API.")
    if not 0 < len(name := clean(name).strip()) <= 100:
        raise Refused("Give the token a name of at most 100 characters.")
    if kind == Token.Kind.GATEWAY and name == lookups.STANDING_NAME:
        raise Refused("foldctl keeps that name for the gateway token that Connect shows. Choose another.")
    return _issue(user, kind, name)


def working(user: User) -> QuerySet[Token]:
    """Returns the user's tokens that have not been revoked, oldest first."""
    return user.tokens.filter(revoked_at=None).order_by("pk")


def revoke(user: User, token_id: int) -> Token:
    """Revoke and return one of the user's tokens, or anyone's for an admin. Safe to repeat."""
    within_reach = Token.objects if user.is_superuser else user.tokens
    if not (token := within_reach.filter(pk=token_id).first()):
        raise NotFound("You have no token {token}.", token=token_id)
    _revoke(user, token)
    return token


def revoke_all(by: User | None, user: User) -> None:
    """Revoke all of a user's tokens. A gateway token counts, since the context tools read sessions with it."""
    for token in working(user):
        _revoke(by, token)


def gateway_token(user: User) -> Token:
    """Returns the gateway token that foldctl made for the user, or a new one if that was revoked."""
    standing = working(user).filter(nonce=lookups.standing_nonce(database.fetch, user.pk) or "").first()
    return standing or _issue(user, Token.Kind.GATEWAY, lookups.STANDING_NAME)


def tools_token(user: User) -> str:
    """Returns a token that opens the context tools over MCP, and nothing else."""
    return _signed(PREFIXES[TOOLS], gateway_token(user).nonce)


def for_one_launch(arguments: list[str]) -> list[str]:
    """A command line, which other users of the machine can read, with tokens that open only its own sessions.

    They have no rows: each is derived from the gateway token in whose place it stands, and revoked with it.
    """
    launch = secrets.token_hex(8)

    def narrowed(found: re.Match[str]) -> str:
        text = found[0]
        return _signed(lookups.GATEWAY_PREFIX, text[NONCE] + launch) if is_genuine(text, Token.Kind.GATEWAY) else text

    return [IN_GATEWAY_URL.sub(narrowed, argument) for argument in arguments]


def text_of(token: Token) -> str:
    return _signed(PREFIXES[Token.Kind(token.kind)], token.nonce)


def is_genuine(text: str, kind: str) -> bool:
    """Whether we issued this token. It needs no database, and so cannot tell that one was revoked."""
    return text.isascii() and constant_time_compare(text, _signed(PREFIXES[kind], text[SIGNED]))


def api_user(text: str) -> User | None:
    caller = holder(text.strip(), Token.Kind.API)
    return User.objects.get(pk=caller.user_id) if caller else None


def holder(text: str, kind: str) -> Caller | None:
    row = database.fetch(HOLDER, [text[NONCE]]) if is_genuine(text, kind) else None
    return Caller(row[0], row[1], text[LAUNCH]) if row else None


def _issue(user: User, kind: str, name: str) -> Token:
    with database.writing():
        token = Token.objects.create(user=user, kind=kind, name=name, nonce=secrets.token_hex(8))
        audit.record(user, "token-created", token=token.pk, name=name, kind=kind)
    return token


def _revoke(by: User | None, token: Token) -> None:
    with database.writing():
        if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
            audit.record(by, "token-revoked", owner=token.user, token=token.pk, name=token.name, kind=token.kind)


@lru_cache(maxsize=1024)
def _signed(prefix: str, nonce: str) -> str:
    return lookups.token_text(settings.SECRET_KEY, prefix, nonce)
