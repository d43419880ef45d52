"""The line for a status bar. An agent asks for it at every prompt, so it is made without Django."""

from typing import NamedTuple

from sessions.services.accounts.lookups import Fetch

NO_REQUEST = "foldctl: no request yet"
REVISIONS = "(SELECT COUNT(*) FROM agent_sessions_revision r WHERE r.session_id = s.id AND r.state = '{}')"
SESSIONS = (
    'SELECT prompt, "limit", unfolded, baseline_cost - cost, server_held,'
    f" {REVISIONS.format('applied')}, {REVISIONS.format('proposed')}"
    " FROM agent_sessions_session s WHERE owner_id = %s AND live AND format <> 'demo'"
)
LATEST = f"{SESSIONS} ORDER BY active_at DESC LIMIT 1"
NAMED = f'{SESSIONS} AND "key" = %s'


class Status(NamedTuple):
    prompt: int
    limit: int | None
    unfolded: int
    saved: float
    server_held: bool
    applied: int
    waiting: int


def line(fetch: Fetch, user_id: int, key: str | None) -> str:
    """For the session that its agent calls `key`, or else the latest."""
    if key and not key.isprintable():  # a database refuses some such characters
        return NO_REQUEST
    row = fetch(NAMED, [user_id, key]) if key else fetch(LATEST, [user_id])
    return _described(Status(*row)) if row else NO_REQUEST


def _described(session: Status) -> str:
    applied = session.applied
    saved = session.saved
    facts = [
        f"foldctl {_tokens(session.prompt)}" + (f" of {_tokens(session.limit)}" if session.limit else ""),
        f"history {_tokens(session.unfolded)}" if applied else "",
        f"{applied} revision{'s' * (applied > 1)}" if applied else "",
        f"est. saved {'-' * (saved < 0)}${abs(saved):.2f}" if abs(saved) >= 0.005 else "",
        f"{session.waiting} to review" if session.waiting else "",
        "history held by the provider" if session.server_held else "",
    ]
    return " · ".join(filter(None, facts))


def _tokens(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.1f}M"
    return f"{count / 1000:.0f}k" if count >= 1000 else str(count)
