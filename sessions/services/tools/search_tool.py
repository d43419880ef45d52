"""`context_search`, for the model and the API."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Literal

from more_itertools import unique_everseen
from msgspec import Meta, Struct

from sessions.engine.history.items import CONTROL_TOOLS, item_id, role_of
from sessions.engine.history.messages import Message, Part, digest
from sessions.engine.history.quotes import fence, moment, word
from sessions.engine.planning.states import States
from sessions.errors import Refused
from sessions.models import Session
from sessions.protocols.jsonbytes import Json
from sessions.services.archive import scope, search, store
from sessions.services.archive.search import Hit, Mode
from sessions.services.archive.snapshots import Snapshot
from sessions.services.tools import lookup

# A model reads one page, and a second call costs it a whole prompt. So it gets more of each hit than a person does.
PAGE = 10  # passages
PASSAGE = 600  # characters
SUBJECT = 50  # characters
PER_PART = 3  # passages
POOL = 250  # messages
GONE = 1.2  # what is no longer in the prompt scores so many times as much
LITERAL_PAGE = 8  # hits, as in the fold-context plugin
INEXACT = "No exact match. These passages have some of the words."


class Search(Struct, frozen=True, forbid_unknown_fields=True):
    query: Annotated[str, Meta(min_length=1, max_length=200)]
    roles: tuple[Literal["user", "assistant", "tool"], ...] = ()
    tool: str = ""
    mode: Mode = "literal"  # a model's call has the policy's `search_mode` instead
    cursor: str = ""
    limit: Annotated[int, Meta(ge=1, le=20)] | None = None


def context_search(snapshot: Snapshot, ask: Search, whole_session: bool = False) -> Json:
    """Hits in this branch and those that the client compacted into it, or in every branch."""
    filters = digest(str(snapshot.session_id), ask.query, ask.tool, ask.mode, *ask.roles).hex()[:8]
    through, skip = _open_cursor(ask.cursor, filters) or (len(snapshot.archive.content_ids) - 1, 0)
    seqs = {seq for seq in _scope(snapshot, whole_session) if seq <= through}
    states = States(snapshot.situation)
    presented = {message.seq for message in snapshot.surface.line}

    def wants(session_id: int, message: Message, part: Part) -> bool:
        asked = ask.tool in ("", part.tool) and (not ask.roles or role_of(message.role, part) in ask.roles)
        return message.seq in seqs and part.item > 0 and part.tool not in CONTROL_TOOLS and asked

    def is_gone(hit: Hit) -> bool:
        state = states.of(hit.message, hit.part).state
        is_released = state == "released" and hit.part.kind != "call"  # a call outlasts its result
        return hit.message.seq not in presented or state in ("folded", "summarized") or is_released

    own = Session.objects.filter(pk=snapshot.session_id)
    finder = search.Search(own, wants, PASSAGE, PER_PART, POOL, lambda hit: GONE if is_gone(hit) else 1)
    if ask.mode == "literal":
        oldest_first = finder.literal(ask.query, oldest_first=True)
        hits = unique_everseen(oldest_first, lambda hit: (hit.message.slot, hit.part.item))
    else:
        hits = finder.find(ask.query, ask.mode)
    limit = ask.limit or (LITERAL_PAGE if ask.mode == "literal" else PAGE)
    found = list(islice(hits, skip, skip + limit + 1))
    page = found[:limit]
    cursor = f"{filters}.{through}.{skip + limit}" if found[limit:] else None
    if ask.mode == "literal":
        return {
            "query": ask.query,
            "scope": "session" if whole_session else "branch",
            "throughSeq": through,
            "hits": [_listed(states, hit) for hit in page],
            "hasMore": cursor is not None,
            "nextCursor": cursor,
        }
    if ask.mode == "best":
        page.sort(key=lambda hit: (hit.excerpt.exact, is_gone(hit)), reverse=True)
    return written(page, cursor, [""] * len(page))


def written(hits: Sequence[Hit], cursor: str | None, leads: Sequence[str]) -> Json:
    """Hits as a model reads them: each a line that starts with its lead and says where it is from, then its text."""
    fields: Json = {"passages": len(hits), "nextCursor": cursor}
    if hits and not any(hit.excerpt.exact for hit in hits):
        fields["note"] = INEXACT
    return fields | {"text": "\n".join(lead + _passage(hit) for lead, hit in zip(leads, hits, strict=True))}


def _passage(hit: Hit) -> str:
    part = hit.part
    text, line = hit.excerpt.bare()
    heading = [
        item_id(hit.message.role, part) if part.item else "",
        word(part.tool) or hit.speaker,
        "call" * (part.kind == "call"),
        _subject(hit),
        moment(hit.message.at),
        line and f"line {line}",
        hit.excerpt.start and f"offset {hit.excerpt.start}",
    ]
    return f"{' '.join(str(each) for each in heading if each)}\n{fence(text)}"


def _subject(hit: Hit) -> str:
    """The end of its file's path, or the start of its command. Nothing for a call that the passage shows whole."""
    subject = hit.subject
    if not subject or (hit.part.kind == "call" and hit.excerpt.text == hit.excerpt.whole):
        return ""
    if len(subject) > SUBJECT:
        subject = f"{subject[:SUBJECT]}…" if " " in subject else f"…{subject[-SUBJECT:]}"
    return fence(subject)


def _listed(states: States, hit: Hit) -> Json:
    return lookup.about(states, hit.message, hit.part) | {"snippet": hit.excerpt.text, "offset": hit.excerpt.focus[0]}


def _open_cursor(cursor: str, filters: str) -> tuple[int, int] | None:
    """The last seq that the first page could see, and the number of hits given so far."""
    if not cursor:
        return None
    bound, *numbers = cursor.split(".")
    if bound != filters or len(numbers) != 2 or not all(n.isascii() and n.isdigit() and len(n) < 10 for n in numbers):
        raise Refused("That cursor belongs to another search. Repeat its query and filters, or leave the cursor out.")
    return int(numbers[0]), int(numbers[1])


def _scope(snapshot: Snapshot, whole_session: bool) -> frozenset[int]:
    """The seqs to look in. A reply with hidden rounds is found once, in the form in which the model made it."""
    with store.reading(snapshot.session_id) as state:
        branches = list(state.branches.values()) if whole_session else [state.branch(snapshot.branch)]
        seqs = frozenset().union(*(scope.readable(state, branch) for branch in branches))
        return seqs.difference(*(branch.ledger.rounds for branch in branches))
