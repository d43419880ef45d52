"""Letting a request into the gateway, even while the database is away."""

from django.db import Error as DatabaseError

from sessions.models import Token
from sessions.services import database
from sessions.services.accounts import callers, tokens
from sessions.services.upstreams import registry

_last_seen: dict[str, callers.Caller] = {}


class Unavailable(Exception):
    pass


def admit(token: str, upstream: str) -> tuple[callers.Caller, str] | None:
    """The caller and the upstream's address. During an outage, a token that worked last time still does."""
    try:
        if caller := _holder(token):
            _last_seen[token] = caller
            return caller, registry.base_url(caller, upstream)
    except DatabaseError:
        raise Unavailable("The database cannot be reached, so the gateway token cannot be checked.") from None
    _last_seen.pop(token, None)
    return None


def _holder(token: str) -> callers.Caller | None:
    try:
        return tokens.holder(token, Token.Kind.GATEWAY)
    except DatabaseError:
        database.reconnect()
    try:
        return tokens.holder(token, Token.Kind.GATEWAY)
    except DatabaseError:
        if token in _last_seen:
            return _last_seen[token]
        raise
