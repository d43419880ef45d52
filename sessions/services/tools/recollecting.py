"""A program's recall across sessions: which of them belong to a project, and a page of search hits."""

import re

from django.db.models import QuerySet

from sessions.engine.messages import clean
from sessions.errors import Refused
from sessions.models import Session
from sessions.protocols.jsonbytes import Json
from sessions.services.browsing import finding
from sessions.services.browsing.finding import Cursor, Found

EVERY_PROJECT = "*"
CURSOR = re.compile(r"([0-9]{1,18})\.([0-9]{1,10})")


def latest_project(sessions: QuerySet[Session]) -> str:
    return sessions.order_by("-active_at").values_list("project", flat=True).first() or ""


def in_project(sessions: QuerySet[Session], project: str) -> QuerySet[Session]:
    spellings = {clean(project), clean(project).rstrip("/\\") or project}
    return sessions if project == EVERY_PROJECT else sessions.filter(project__in=spellings)


def listed(sessions: QuerySet[Session], offset: int, limit: int) -> Json:
    shown = sessions.order_by("-active_at", "-pk")[offset : offset + limit]
    rows = shown.values("id", "title", "project", "agent", "model", "calls", "created_at", "active_at")
    return {"total": sessions.count(), "sessions": list(rows)}


def search(sessions: QuerySet[Session], query: finding.Query, cursor: str = "") -> Json:
    """Newest first. A page is empty only if nothing more matches."""
    page = finding.search(sessions, query, _opened(cursor) if cursor else None)
    while page.next and not page.found:
        page = finding.search(sessions, query, page.next)
    return {"hits": list(map(_hit, page.found)), "nextCursor": page.next and f"{page.next.session}.{page.next.seq}"}


def _hit(found: Found) -> Json:
    snippet = found.hit.snippet
    return {
        "session": found.session.pk, "title": found.session.title, "id": found.id, "seq": found.hit.message.seq,
        "role": found.role, "tool": found.hit.part.tool, "state": found.state,
        "snippet": snippet.before + snippet.match + snippet.after, "offset": snippet.offset,
    }  # fmt: skip


def _opened(cursor: str) -> Cursor:
    if not (numbers := CURSOR.fullmatch(cursor)):
        raise Refused("That is not a search's `nextCursor`. Leave the cursor out to start again.")
    return Cursor(int(numbers[1]), int(numbers[2]))
