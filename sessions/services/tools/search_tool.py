"""`context_search`, for the model and the API."""

from itertools import islice
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sessions.engine.history.items import CONTROL_TOOLS, role_of
from sessions.engine.history.messages import Message, Part, clean, digest
from sessions.engine.planning.states import States
from sessions.errors import Refused
from sessions.protocols.jsonbytes import Json
from sessions.services.archive import scope, search, store
from sessions.services.archive.snapshots import Snapshot
from sessions.services.tools import lookup


class Search(Struct, frozen=True, forbid_unknown_fields=True):
    query: Annotated[str, Meta(min_length=1, max_length=200)]
    roles: tuple[Literal["user", "assistant", "tool"], ...] = ()
    tool: str = ""
    cursor: str = ""
    limit: Annotated[int, Meta(ge=1, le=20)] = 8


def context_search(snapshot: Snapshot, ask: Search, whole_session: bool = False) -> Json:
    """Over this branch and those that the client compacted into it, or over every branch."""
    filters = digest(str(snapshot.session_id), ask.query, ask.tool, *ask.roles).hex()[:8]
    through, seq, skip = _open_cursor(ask.cursor, filters) or (len(snapshot.archive.content_ids) - 1, 0, 0)
    seqs = _scope(snapshot, whole_session)

    def wanted(message: Message, part: Part) -> bool:
        asked = ask.tool in ("", part.tool) and (not ask.roles or role_of(message.role, part) in ask.roles)
        return message.seq in seqs and part.item > 0 and part.tool not in CONTROL_TOOLS and asked

    later = (
        h for h in search.hits(snapshot, ask.query, wanted, seq, through) if (h.message.seq, h.place) >= (seq, skip)
    )
    found = list(islice(later, ask.limit + 1))
    states = States(snapshot.situation)
    more = found[ask.limit] if len(found) > ask.limit else None
    return {
        "query": ask.query,
        "scope": "session" if whole_session else "branch",
        "throughSeq": through,
        "hits": [_hit(states, hit) for hit in found[: ask.limit]],
        "hasMore": more is not None,
        "nextCursor": more and f"{filters}.{through}.{more.message.seq}.{more.place}",
    }


def _hit(states: States, hit: search.Hit) -> Json:
    found = hit.snippet
    text = clean(found.before + found.match + found.after)
    return lookup.about(states, hit.message, hit.part) | {"snippet": text, "offset": found.offset}


def _open_cursor(cursor: str, filters: str) -> tuple[int, int, int] | None:
    if not cursor:
        return None
    bound, *numbers = cursor.split(".")
    if bound != filters or len(numbers) != 3 or not all(n.isascii() and n.isdigit() and len(n) < 10 for n in numbers):
        raise Refused("That cursor belongs to another search. Repeat its query and filters, or leave the cursor out.")
    return int(numbers[0]), int(numbers[1]), int(numbers[2])


def _scope(snapshot: Snapshot, whole_session: bool) -> frozenset[int]:
    """The seqs to look in. A reply with hidden rounds is found once, in the form in which the model made it."""
    with store.reading(snapshot.session_id) as state:
        branches = list(state.branches.values()) if whole_session else [state.branch(snapshot.branch)]
        seqs = frozenset().union(*(scope.readable(state, branch) for branch in branches))
        return seqs.difference(*(branch.ledger.rounds for branch in branches))
