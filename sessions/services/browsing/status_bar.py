"""One line about a session, for an agent's status bar."""

from collections import Counter

from django.contrib.auth.models import User
from django.template.defaultfilters import pluralize

from sessions.models import Revision
from sessions.services.users import access


def status_line(user: User, key: str | None) -> str:
    """For the session that its agent calls `key`, or else the latest."""
    sessions = access.real_sessions(user)
    if not (session := (sessions.filter(key=key) if key else sessions).order_by("active_at").last()):
        return "foldctl: no request yet"
    states = Counter(session.revisions.values_list("state", flat=True))
    applied, waiting = states[Revision.State.APPLIED], states[Revision.State.PROPOSED]
    saved = session.saved
    facts = [
        f"foldctl {_tokens(session.prompt)}" + (f" of {_tokens(session.limit)}" if session.limit else ""),
        f"history {_tokens(session.unfolded)}" if applied else "",
        f"{applied} revision{pluralize(applied)}" if applied else "",
        f"est. saved {'-' * (saved < 0)}${abs(saved):.2f}" if abs(saved) >= 0.005 else "",
        f"{waiting} to review" if waiting else "",
        "history held by the provider" if session.server_held else "",
    ]
    return " · ".join(filter(None, facts))


def _tokens(count: int) -> str:
    return f"{count / 1e6:.1f}M" if count >= 999_500 else f"{count / 1000:.0f}k" if count >= 1000 else str(count)
