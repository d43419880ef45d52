"""The line for a status bar. An agent asks for it at every prompt, so it is made without Django."""

import time
from typing import NamedTuple

from sessions.services.accounts.lookups import Fetch
from sessions.services.reports.activity import remedies

NO_REQUEST = "foldctl: no request yet"
REVISIONS = "(SELECT COUNT(*) FROM agent_sessions_revision r WHERE r.session_id = s.id AND r.state = {})"
TURNED_AWAY = (
    "(SELECT code FROM agent_sessions_turnedaway t"
    " WHERE t.owner_id = s.owner_id AND t.agent = s.agent AND t.at > s.active_at)"
)
STATES = ("'applied'", "'approved'", "'proposed' AND NOT r.dry_run")
SESSIONS = (
    'SELECT prompt, "limit", unfolded, baseline_cost - cost, baseline_sent - sent, subscription, CAST(quota AS TEXT),'
    f" id, COALESCE({TURNED_AWAY}, obstacle), paused, {', '.join(map(REVISIONS.format, STATES))}"
    " FROM agent_sessions_session s WHERE owner_id = %s AND live AND format <> 'demo'"
)
LATEST = f"{SESSIONS} ORDER BY active_at DESC LIMIT 1"
NAMED = f'{SESSIONS} AND "key" = %s'


class SessionStatus(NamedTuple):
    prompt: int
    limit: int | None
    unfolded: int
    saved: float
    unsent: int  # tokens
    subscription: str
    quota: str  # as JSON
    id: int
    obstacle: str
    paused: bool
    applied: int
    approved: int
    waiting: int


def line(fetch: Fetch, user_id: int, key: str | None) -> str:
    """For the session that its agent calls `key`, or else the latest."""
    if key and not key.isprintable():  # a database refuses some such characters
        return NO_REQUEST
    row = fetch(NAMED, [user_id, key]) if key else fetch(LATEST, [user_id])
    return _described(SessionStatus(*row)) if row else NO_REQUEST


def _described(session: SessionStatus) -> str:
    applied = session.applied
    trouble = remedies.current(session.obstacle, session.paused, session.waiting > 0, session.approved > 0)
    facts = [
        f"foldctl {_tokens(session.prompt)}" + (f" of {_tokens(session.limit)}" if session.limit else ""),
        f"history {_tokens(session.unfolded)}" if applied else "",
        f"{applied} revision{'s' * (applied > 1)}" if applied else "",
        saving(session.saved, session.unsent, bool(session.subscription)),
        *(_windows(session.quota) if session.subscription else ()),
        f"{session.waiting} to review" if session.waiting else "",
        remedies.in_english(session.id, trouble),
    ]
    return " · ".join(filter(None, facts))


def saving(dollars: float, tokens: int, in_tokens: bool) -> str:
    """A subscriber pays in quota, and so reads it in tokens. Nothing is said of too small an amount."""
    if in_tokens:
        return f"est. {_tokens(abs(tokens))} {'fewer' if tokens > 0 else 'more'} tokens sent" * (abs(tokens) >= 1000)
    return f"est. saved {'-' * (dollars < 0)}${abs(dollars):.2f}" * (abs(dollars) >= 0.005)


def _windows(quota: str) -> list[str]:
    """Those that count every model, and have not begun again since they were reported."""
    import json

    now = time.time()
    current = (each for each in json.loads(quota) if not each["scope"] and (each["resets_at"] or now) >= now)
    return [f"{_length(each['minutes'])} {each['used']:.0%} used" for each in current]


def _length(minutes: int) -> str:
    return f"{minutes / 1440:.0f}d" if minutes >= 1440 else f"{minutes / 60:.2g}h"


def _tokens(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.1f}M"
    return f"{count / 1000:.0f}k" if count >= 1000 else str(count)
