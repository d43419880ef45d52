"""Letting a request into the gateway, even while the database is away."""

from contextlib import suppress

from django.db import Error as DatabaseError
from django.db.models import Q

from sessions.engine.history.messages import label
from sessions.models import Token, TurnedAway
from sessions.protocols.complaints import LONGEST
from sessions.services import database
from sessions.services.accounts import callers, tokens
from sessions.services.upstreams import registry

MOST_AGENTS = 10  # whose refusals are kept, since a client chooses its own name
Passes = dict[str, tuple[callers.Caller, dict[str, str]]]  # by a token's nonce: its holder, and their added upstreams

_last_seen: dict[str, callers.Caller] = {}
_noted: Passes = {}


class Unavailable(Exception):
    pass


def admit(token: str, upstream: str) -> tuple[callers.Caller, str] | None:
    """The caller and the upstream's address. During an outage, a token that worked last time still does."""
    try:
        if caller := _holder(token):
            _last_seen[token] = caller
            return caller, registry.base_url(caller, upstream)
    except DatabaseError:
        noted, added = _noted.get(token[tokens.NONCE], (None, {}))
        if noted and (base := registry.beside_settings(added).get(upstream)):
            return noted, base
        raise Unavailable("The database cannot be reached, so the gateway token cannot be checked.") from None
    _last_seen.pop(token, None)
    return None


def note_turned_away(token: str, agent: str, said: str) -> None:
    """Keep why the gateway refused a model call, for the owner of its genuine token."""
    with suppress(DatabaseError), database.writing():
        if not (row := Token.objects.filter(nonce=token[tokens.NONCE]).first()):
            return
        agent = label(agent, 100)
        own = TurnedAway.objects.filter(owner_id=row.user_id)
        older = list(own.order_by("-pk").values_list("pk", flat=True)[MOST_AGENTS:])
        own.filter(Q(agent=agent) | Q(pk__in=older)).delete()
        why = {"code": "token_revoked"} if row.revoked_at else {"code": "turned_away", "said": label(said, LONGEST)}
        TurnedAway.objects.create(owner_id=row.user_id, agent=agent, **why)


def passes() -> Passes:
    """All that `admit` reads from the database. It holds no token and no key."""
    working = Token.objects.filter(kind=Token.Kind.GATEWAY, revoked_at=None, user__is_active=True).order_by("pk")
    holders = {nonce: callers.caller(user_id) for nonce, user_id in working.values_list("nonce", "user_id")}
    return {nonce: (caller, registry.added_by(caller)) for nonce, caller in holders.items()}


def fall_back_on(noted: Passes) -> None:
    """Have this process go by another's `passes` during an outage, in the place of what it has seen itself."""
    _last_seen.clear()
    _noted.clear()
    _noted.update(noted)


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
