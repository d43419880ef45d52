"""`foldctl status` and `foldctl url`, straight from SQLite. Loading Typer and Django takes ten times as long.

Anything out of the ordinary is left to the full command, which migrates, creates what is missing and words the errors.
"""

import argparse
import json
import select
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import sessions
from foldctl import home
from sessions.errors import Refused
from sessions.services.accounts import lookups
from sessions.services.accounts.lookups import Fetch
from sessions.services.reports.activity import status

STDIN_SECONDS = 0.2  # to wait for a caller that may never write
PASSING_THROUGH = (
    "server cannot start · requests pass through as sent, so a folded session sends its whole history · foldctl doctor"
)
MIGRATIONS = Path(sessions.__file__).parent / "migrations"
APPLIED = "SELECT group_concat(name, ' ') FROM django_migrations WHERE app = 'agent_sessions'"
ADDED = "SELECT group_concat(name, ' ') FROM agent_sessions_upstream WHERE owner_id = %s AND removed_at IS NULL"
FINGERPRINT = "SELECT key_fingerprint FROM agent_sessions_installation"


def answer(command: str, words: Sequence[str]) -> str | None:
    """What the full command would print, or None if that has to run."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--user")
    if command == "status":
        parser.add_argument("--session")
    else:
        parser.add_argument("provider", nargs="?", default="")
    try:
        asked, unknown = parser.parse_known_args(words)
        if unknown:
            return None
        if command == "status" and home.is_passing_through():  # the store may be what is wrong
            return PASSING_THROUGH

        from foldctl import settings

        if settings.DATABASE_URL:
            return None
        with closing(sqlite3.connect(f"{Path(str(settings.SQLITE['NAME'])).as_uri()}?mode=rw", uri=True)) as store:

            def fetch(sql: str, parameters: Sequence[Any]) -> Any:
                return store.execute(sql.replace("%s", "?"), parameters).fetchone()

            user_id = _is_ready(fetch, settings.SECRET_KEY) and lookups.user_id(fetch, asked.user)
            if not user_id:
                return None
            if command == "status":
                return status_line(fetch, user_id, asked.session)
            return _url(fetch, user_id, asked.provider)
    except (argparse.ArgumentError, Refused, OSError, sqlite3.Error):
        return None


def status_line(fetch: Fetch, user_id: int, key: str | None) -> str:
    line = status.line(fetch, user_id, key or _session_on_stdin())
    return line if not home.is_ours_to_start() or home.is_running() else f"{line} · server stopped"


def _is_ready(fetch: Fetch, key: str) -> bool:
    """Whether `boot.open_store` would find nothing to do and nothing to refuse."""
    is_current = set(_words(fetch(APPLIED, []))) == {path.stem for path in MIGRATIONS.glob("[0-9]*.py")}
    return is_current and fetch(FINGERPRINT, []) == (lookups.key_fingerprint(key),)


def _url(fetch: Fetch, user_id: int, upstream: str) -> str | None:
    """Returns the gateway URL, or None if the upstream is named twice in some spelling and so may be ambiguous."""
    from foldctl import settings

    names = [*settings.FOLDCTL_UPSTREAMS, *_words(fetch(ADDED, [user_id]))]
    namesakes = [name for name in names if name.replace("-", "_") == upstream.replace("-", "_")]
    if namesakes != [upstream] or not (nonce := lookups.standing_nonce(fetch, user_id)):
        return None
    return home.address() + lookups.gateway_path(settings.SECRET_KEY, nonce, upstream)


def _words(row: tuple[Any, ...] | None) -> list[str]:
    return row[0].split() if row and row[0] else []


def _session_on_stdin() -> str | None:
    """Returns the session id in the JSON that Claude Code writes to stdin. Another caller may leave it open."""
    try:
        if sys.stdin.isatty() or not (sys.platform == "win32" or select.select([sys.stdin], [], [], STDIN_SECONDS)[0]):
            return None
        return str(json.load(sys.stdin.buffer)["session_id"])
    except (AttributeError, LookupError, OSError, TypeError, ValueError):
        return None
