"""Search across sessions, for the pages, the commands, the API and MCP."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, islice

from django.db.models import QuerySet
from more_itertools import chunked, map_reduce, peekable
from msgspec import Struct

from sessions.engine.history.items import CONTROL_TOOLS, role_of
from sessions.engine.history.messages import Message, Part, clean
from sessions.engine.search.words import WORD, Term, Text, folded
from sessions.errors import Refused
from sessions.models import Session
from sessions.protocols.jsonbytes import Json
from sessions.services.archive.search import Hit, Mode, Search
from sessions.services.reports.transcripts import outlines
from sessions.services.tools import search_tool

PAGE = 20  # hits
PASSAGE = 300  # characters, which is some four lines
MOST_IN_MESSAGE = 3  # literal hits
EVERY_PROJECT = "*"
PLACE_CURSOR = re.compile(r"([0-9]{1,18})\.([0-9]{1,10})")
COUNT_CURSOR = re.compile(r"([0-9]{1,6})")


class Query(Struct, frozen=True):
    text: str
    role: str = ""
    tool: str = ""
    state: str = ""
    mode: Mode = "literal"
    since: float = -math.inf
    until: float = math.inf

    def wants(self, message: Message, part: Part) -> bool:
        """What the context tools fetched is a copy of something else, so it is found only if asked for."""
        tool = part.tool.casefold() == self.tool.casefold() if self.tool else part.tool not in CONTROL_TOOLS
        return tool and self.role in ("", role_of(message.role, part)) and self.since <= message.at < self.until


class Results:
    """One search of these sessions."""

    def __init__(self, sessions: QuerySet[Session], query: Query, size: int = PASSAGE, per_part: int = 1) -> None:
        self.query = query
        self._search = Search(sessions, self._wants, size, per_part)
        self.session = cache(lambda pk: Session.objects.filter(pk=pk).first())

    def hits(self, start: Sequence[int] = ()) -> Iterator[Hit]:
        """`start` is the session and the seq that a literal search begins with."""
        if self.query.mode != "literal":
            return self._search.find(self.query.text, self.query.mode)
        by_message = groupby(self._search.literal(self.query.text, start), _message_of)
        return (hit for _, hits in by_message for hit in islice(hits, MOST_IN_MESSAGE))

    def page(self, cursor: str, size: int = PAGE) -> tuple[list[Hit], str | None]:
        """The hits from a cursor on, and the next cursor. New messages do not shift a literal search's."""
        if self.query.mode != "literal":
            [skip] = _opened(COUNT_CURSOR, cursor or "0")
            found = list(islice(self.hits(), skip, skip + size + 1))
            return found[:size], str(skip + size) if found[size:] else None
        later = peekable(self.hits(_opened(PLACE_CURSOR, cursor) if cursor else ()))
        found = []
        while later and (len(found) < size or _message_of(later.peek()) == _message_of(found[-1])):
            found.append(next(later))
        return found, "{}.{}".format(*_message_of(later.peek())) if later else None

    def lacking(self, hit: Hit) -> list[str]:
        """The words of the query that a hit's text has in no form."""
        if hit.excerpt.exact:
            return []
        text = Text(f"{hit.subject} {hit.excerpt.whole}")
        words = WORD.findall(self.query.text)
        return [word for word in words if folded(word) not in text.folded and not any(text.forms(Term.of(word)))]

    def state_of(self, session_id: int, message: Message, part: Part) -> str:
        """What has become of a part, or nothing if its session has been deleted meanwhile. It opens the session."""
        session = self.session(session_id)
        return outlines.outline(session).state_of(message, part) if session else ""

    def title_of(self, hit: Hit) -> str:
        session = self.session(hit.session)
        return session.title if session else ""

    def as_json(self, hit: Hit) -> Json:
        return {
            "session": hit.session, "title": self.title_of(hit), "id": hit.name,
            "seq": hit.message.seq, "role": hit.role, "tool": hit.part.tool,
            "state": self.state_of(hit.session, hit.message, hit.part),
            "snippet": hit.excerpt.text, "offset": hit.excerpt.focus[0],
        }  # fmt: skip

    def _wants(self, session_id: int, message: Message, part: Part) -> bool:
        state = self.query.state
        return self.query.wants(message, part) and (not state or self.state_of(session_id, message, part) == state)


def search_page(sessions: QuerySet[Session], query: Query, cursor: str = "") -> Json:
    """A page of hits for a program. It is empty only if nothing more matches."""
    results = Results(sessions, query)
    hits, following = results.page(cursor)
    return {"hits": list(map(results.as_json, hits)), "nextCursor": following}


def passages_page(sessions: QuerySet[Session], query: Query, cursor: str = "") -> Json:
    """A page of hits for a model to read."""
    if query.mode == "literal":
        return search_page(sessions, query, cursor)
    results = Results(sessions, query, size=search_tool.PASSAGE, per_part=search_tool.PER_PART)
    hits, following = results.page(cursor, search_tool.PAGE)
    titles = {str(hit.session): results.title_of(hit) for hit in hits}
    return {"sessions": titles} | search_tool.written(hits, following, [f"session {hit.session} " for hit in hits])


def by_session(hits: Iterable[Hit]) -> Iterator[tuple[int, list[Hit]]]:
    """Each session's id and hits, in the order of their first hits. Each page of them is grouped by itself."""
    for page in chunked(hits, PAGE):
        yield from map_reduce(page, lambda hit: hit.session).items()


def _message_of(hit: Hit) -> tuple[int, int]:
    return hit.session, hit.message.seq


def _opened(pattern: re.Pattern[str], cursor: str) -> list[int]:
    if not (numbers := pattern.fullmatch(cursor)):
        raise Refused("That is not a search's `nextCursor`. Leave the cursor out to start again.")
    return list(map(int, numbers.groups()))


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
