"""Search across sessions, for the pages, the API and MCP. It goes a slice at a time, so hits show as they come."""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import groupby
from operator import or_

from django.db.models import Q, QuerySet
from msgspec import Struct

from sessions import models
from sessions.engine.history.items import CONTROL_TOOLS, role_of
from sessions.engine.history.messages import Message, Part, clean
from sessions.errors import Refused
from sessions.models import Session
from sessions.protocols.jsonbytes import Json
from sessions.services.archive import search, search_filters
from sessions.services.archive.codecs import unpack
from sessions.services.archive.search import Hit
from sessions.services.reports.transcripts import outlines, reader

SLICE_MESSAGES = 2_500  # scanned in one slice
SLICE_STRETCHES = 100  # in which those may lie
SLICE_SESSIONS = 1_000  # whose filters one slice looks at
MOST_HITS = 20  # in one slice
MOST_OPENED = 3  # sessions that a slice opens to read its hits
MOST_RESTORED = 500  # hits
MOST_STREAMED = 1_000  # hits in one slice, for a reader who has taken all so far
END = 2**31 - 1
EVERY_PROJECT = "*"
CURSOR = re.compile(r"([0-9]{1,18})\.([0-9]{1,10})")


class Query(Struct, frozen=True):
    text: str
    role: str = ""
    tool: str = ""
    state: str = ""

    def wants(self, message: Message, part: Part) -> bool:
        """What the context tools fetched is a copy of something else, so it is found only if asked for."""
        tool = part.tool.casefold() == self.tool.casefold() if self.tool else part.tool not in CONTROL_TOOLS
        return tool and self.role in ("", role_of(message.role, part))


class Cursor(Struct, frozen=True):
    session: int
    seq: int  # the newest message that is yet to be searched


class Found(Struct):
    session: models.Session
    hit: Hit
    state: str

    @property
    def id(self) -> str:
        return reader.name_of(self.hit.message, self.hit.place)

    @property
    def role(self) -> str:
        return role_of(self.hit.message.role, self.hit.part)


class Slice(Struct):
    found: list[Found]
    next: Cursor | None


def find(sessions: QuerySet[models.Session], query: Query, cursor: Cursor | None = None, most: int = 0) -> Slice:
    most = most or MOST_HITS
    session_ids, later_sessions = _listed(sessions, cursor)
    stretches, later_seqs = _stretches(session_ids, query.text, cursor)
    following = later_seqs or later_sessions
    if not stretches:
        return Slice([], following)
    order = {session_id: rank for rank, session_id in enumerate(session_ids)}
    within = reduce(or_, (Q(session=session_id, seq__range=(seqs[0], seqs[-1])) for session_id, seqs in stretches))
    matching = search.containing(models.Message.objects.filter(within), query.text, "session", "seq", "shape")
    rows = sorted(matching, key=lambda row: (order[row[0]], -row[1]))
    found = list[Found]()
    opened = 0
    for session_id, group in groupby(rows, key=lambda row: row[0]):
        shapes = (unpack(shape, Message) for _, _, shape in group)
        if not (messages := [m for m in shapes if any(query.wants(m, part) for part in m.parts)]):
            continue
        if opened == MOST_OPENED or len(found) >= most:
            return Slice(found, Cursor(session_id, messages[0].seq))
        opened += 1
        read, rest = _read(session_id, query, messages, most - len(found))
        found += read
        if rest is not None:
            return Slice(found, Cursor(session_id, rest))
    return Slice(found, following)


def find_again(sessions: QuerySet[models.Session], query: Query, hits: int) -> Slice:
    """The first slices as one, up to that which brought a search to so many hits."""
    whole = find(sessions, query)
    while whole.next and len(whole.found) < min(hits, MOST_RESTORED):
        later = find(sessions, query, whole.next)
        whole = Slice(whole.found + later.found, later.next)
    return whole


def every_hit(sessions: QuerySet[models.Session], query: Query) -> Iterator[Json]:
    """Each slice scans afresh, so after the first they are large."""
    page = find(sessions, query)
    yield from map(_hit, page.found)
    while page.next:
        page = find(sessions, query, page.next, MOST_STREAMED)
        yield from map(_hit, page.found)


def _listed(sessions: QuerySet[models.Session], cursor: Cursor | None) -> tuple[list[int], Cursor | None]:
    """The ids of the next sessions, and where the rest start."""
    if cursor:
        active = sessions.filter(pk=cursor.session).values("active_at")[:1]
        sessions = sessions.filter(Q(active_at__lt=active) | Q(active_at=active, pk__lte=cursor.session))
    ids = list(sessions.order_by("-active_at", "-pk").values_list("pk", flat=True)[: SLICE_SESSIONS + 1])
    return ids[:SLICE_SESSIONS], Cursor(ids[-1], END) if len(ids) > SLICE_SESSIONS else None


def _stretches(
    session_ids: list[int], text: str, cursor: Cursor | None
) -> tuple[list[tuple[int, range]], Cursor | None]:
    """The sessions and seqs to scan, and where to go on if there are more than one slice takes."""
    stretches = list[tuple[int, range]]()
    left = SLICE_MESSAGES
    for session_id, possible in search_filters.candidates(session_ids, search.folded(text).encode()):
        last = cursor.seq if cursor and cursor.session == session_id else END
        if not (seqs := range(possible.start, min(possible.stop, last + 1))):
            continue
        if len(stretches) == SLICE_STRETCHES or not left:
            return stretches, Cursor(session_id, seqs[-1])
        stretches.append((session_id, seqs[-left:]))
        if len(seqs) > left:
            return stretches, Cursor(session_id, seqs[-left - 1])
        left -= len(seqs)
    return stretches, None


def _read(session_id: int, query: Query, messages: list[Message], most: int) -> tuple[list[Found], int | None]:
    """Hits in these messages, and the seq of the first that there was no room for."""
    if not (session := Session.objects.filter(pk=session_id).first()):  # deleted meanwhile
        return [], None
    outline = outlines.outline(session)

    def wanted(message: Message, part: Part) -> bool:
        return query.wants(message, part) and (not query.state or outline.state_of(message, part) == query.state)

    messages = [message for message in messages if any(wanted(message, part) for part in message.parts)]
    found = []
    for message, blocks in zip(messages, outline.snapshot.archive.read(messages[:most]), strict=False):
        snippets = (
            (place, search.snippet(block, query.text))
            for place, block in enumerate(blocks)
            if wanted(message, message.parts[place])
        )
        for hit in [Hit(message, place, snippet) for place, snippet in snippets if snippet][:3]:
            found.append(Found(session, hit, outline.state_of(message, hit.part)))
    return found, messages[most].seq if len(messages) > most else None


def only_project(sessions: QuerySet[Session]) -> str:
    """The project that all of these sessions are in. Raises Refused where there are several."""
    projects = list(sessions.order_by("project").values_list("project", flat=True).distinct()[:2])
    if len(projects) > 1:
        raise Refused(
            "There are sessions of several projects. Call again with `project` set to your working directory, or to"
            " * for all projects. The user can also name one in this server's address: /mcp?project=FOLDER."
        )
    return projects[0] if projects else ""


def in_project(sessions: QuerySet[Session], project: str) -> QuerySet[Session]:
    spellings = {clean(project), clean(project).rstrip("/\\") or project}
    return sessions if project == EVERY_PROJECT else sessions.filter(project__in=spellings)


def listed(sessions: QuerySet[Session], offset: int, limit: int) -> Json:
    shown = sessions.order_by("-active_at", "-pk")[offset : offset + limit]
    rows = shown.values("id", "title", "project", "agent", "model", "calls", "created_at", "active_at")
    return {"total": sessions.count(), "sessions": list(rows)}


def search_page(sessions: QuerySet[Session], query: Query, cursor: str = "") -> Json:
    """Newest first. A page is empty only if nothing more matches."""
    page = find(sessions, query, _opened(cursor) if cursor else None)
    while page.next and not page.found:
        page = find(sessions, query, page.next)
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
