"""The decision log."""

import logging
from datetime import UTC, datetime
from typing import Any

from django.db import Error as DatabaseError
from msgspec import structs

from sessions.engine.conditions.situation import Situation
from sessions.engine.conditions.thresholds import Thresholds
from sessions.errors import NotFound
from sessions.models import Event
from sessions.services import database
from sessions.services.archive import store
from sessions.services.archive.codecs import pack, unpack
from sessions.services.archive.state import SessionState

logger = logging.getLogger(__name__)
FAULTS = ("error", "archive-failed", "index-failed", "no-meter")
NEEDED_TO_FOLD = ("request", "fold", "reply")  # the steps in which a fault keeps a session from folding
_unwritten: dict[int, list[dict[str, Any]]] = {}


def log(
    state: SessionState,
    branch: int | None,
    kind: str,
    reason: str = "",
    situation: Situation | None = None,
    revision: int | None = None,
    by: str = "",
    **data: Any,
) -> None:
    """Record a decision in the transaction that makes it, with the thresholds that it was made under."""
    event: dict[str, Any] = {"branch": branch, "revision": revision, "kind": kind, "reason": reason, "by": by}
    if situation:
        event |= {"thresholds": pack(structs.astuple(situation.thresholds))}
        event |= {"at": datetime.fromtimestamp(situation.now, UTC)}
        data = {"tokens": situation.size} | data
    state.events += [*_unwritten.pop(state.id, ()), event | {"data": data}]


def log_fault(session_id: int | None, branch: int | None, error: BaseException, during: str) -> None:
    """Record a fault of ours. If the database is what failed, the record goes in with the session's next event."""
    kind = "archive-failed" if isinstance(error, DatabaseError | OSError) else "error"
    logger.error("%s during %s, in session %s", kind, during, session_id, exc_info=error)
    database.reconnect()
    if session_id is None:
        return
    # Other errors' texts can quote a message.
    detail = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}" if kind != "error" else type(error).__name__
    try:
        with store.editing(session_id) as state:
            log(state, branch, kind, during, error=detail[:200])
            if during in NEEDED_TO_FOLD:
                state.changes["obstacle"] = "fault"
    except NotFound:
        pass
    except DatabaseError:
        event = {
            "at": datetime.now(UTC),
            "branch": branch,
            "kind": kind,
            "reason": during,
            "data": {"error": detail[:200]},
        }
        _unwritten[session_id] = [*_unwritten.get(session_id, [])[-50:], event]


def thresholds_of(event: Event) -> Thresholds | None:
    if event.thresholds is None:
        return None
    *values, warnings = unpack(event.thresholds, list)
    return Thresholds(*values, warnings=tuple(warnings))  # type: ignore[misc]


def as_json(event: Event) -> dict[str, object]:
    """One line of the log's JSON Lines form."""
    thresholds = thresholds_of(event)
    known = {"branch": event.branch, "revision": event.revision, "reason": event.reason, "by": event.by}
    return {
        "t": event.at.isoformat(),
        "mark": event.kind,
        "session": event.session_id,
        **{name: value for name, value in known.items() if value not in (None, "")},
        **(structs.asdict(thresholds) if thresholds else {}),
        **event.data,
    }
