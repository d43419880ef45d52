"""Getting history back: `context_search` and `context_expand`, for the model, the API and MCP alike."""

import base64
import binascii
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from zstandard import ZstdError

from sessions.engine.items import CONTROL_TOOLS, item_id, letter, parse_id
from sessions.engine.ledger import Applied
from sessions.engine.messages import ATTACHMENTS, Block, Message, Part, clean, digest
from sessions.engine.quoting import excerpt
from sessions.engine.states import States
from sessions.engine.tiers import tier_index
from sessions.errors import Refused
from sessions.models import Branch, Content
from sessions.services.archive import contents, searching, store
from sessions.services.archive.situations import Snapshot
from sessions.services.policy import catalog
from sessions.services.revising import foldfiles

Json = dict[str, Any]
SHOWN_ARGUMENTS = 300


class Search(Struct, frozen=True, forbid_unknown_fields=True):
    query: Annotated[str, Meta(min_length=1, max_length=200)]
    roles: tuple[Literal["user", "assistant", "tool"], ...] = ()
    tool: str = ""
    cursor: str = ""
    limit: Annotated[int, Meta(ge=1, le=20)] = 8


class Expand(Struct, frozen=True, forbid_unknown_fields=True):
    id: Annotated[str, Meta(min_length=1, max_length=64)]
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=16_000)] = 4_000
    part: Literal["result", "call"] = "result"


class Expansion(Struct):
    fields: Json  # `status` always; `text` when there is some
    attachment: Block | None = None


def role_of(message: Message, part: Part) -> str:
    return "tool" if part.call and part.kind != "call" else message.role


def find_item(snapshot: Snapshot, name: str) -> list[tuple[Message, int]]:
    """Every stored part with this id, oldest first, as a message and the part's place in it."""
    kind, number = parse_id(name) or ("", -1)
    return [
        (message, place)
        for message in snapshot.surface.ledger.archive[: len(snapshot.archive.content_ids)]
        for place, part in enumerate(message.parts)
        if part.item == number > 0 and letter(message.role, part) == kind
    ]


def search(snapshot: Snapshot, ask: Search, whole_session: bool = False) -> Json:
    """Over this branch and those that the client compacted into it, or over every branch."""
    filters = digest(str(snapshot.session_id), ask.query, ask.tool, *ask.roles).hex()[:8]
    through, seq, skip = _open_cursor(ask.cursor, filters) or (len(snapshot.archive.content_ids) - 1, 0, 0)
    slots = _scope(snapshot, whole_session)

    def wanted(message: Message, part: Part) -> bool:
        asked = ask.tool in ("", part.tool) and (not ask.roles or role_of(message, part) in ask.roles)
        return message.slot in slots and part.item > 0 and part.tool not in CONTROL_TOOLS and asked

    later = (
        h for h in searching.hits(snapshot, ask.query, wanted, seq, through) if (h.message.seq, h.place) >= (seq, skip)
    )
    found, states = list(islice(later, ask.limit + 1)), States(snapshot.situation)
    more = found[ask.limit] if len(found) > ask.limit else None
    return {
        "query": ask.query,
        "scope": "session" if whole_session else "branch",
        "throughSeq": through,
        "hits": [_hit(states, hit) for hit in found[: ask.limit]],
        "hasMore": more is not None,
        "nextCursor": more and f"{filters}.{through}.{more.message.seq}.{more.place}",
    }


def expand(snapshot: Snapshot, ask: Expand, takes_attachments: bool | None = None) -> Expansion:
    """An item, or a tier index by its name. Nothing on the surface changes."""
    with store.reading(snapshot.session_id) as state:
        folds = [entry.change.fold for entry in state.entries if isinstance(entry, Applied) and entry.change.fold]
    tiers = {fold.tier: fold for fold in folds} | snapshot.surface.ledger.tiers
    try:
        if fold := tiers.get(ask.id.strip().rpartition("/")[2].removesuffix(".md")):
            chars = snapshot.situation.policy.index_line_chars
            text = tier_index(fold, foldfiles.span_of(snapshot, fold), snapshot.archive, chars)
            return Expansion({"id": fold.tier} | _page(text, ask))
        if not (places := find_item(snapshot, ask.id)):
            hint = "Use an id such as §T19§ from this conversation, or a tier name such as f3-120."
            return Expansion({"id": ask.id, "status": "unknown", "error": hint})
        if takes_attachments is None:
            takes_attachments = catalog.takes_images(snapshot.route.model, snapshot.situation.policy)
        return _expand_item(snapshot, ask, places, takes_attachments)
    except (ZstdError, Damaged):
        return Expansion({"id": ask.id, "status": "damaged", "error": "The stored copy fails its hash check."})


class Damaged(Exception):
    pass


def _expand_item(snapshot: Snapshot, ask: Expand, places: list[tuple[Message, int]], attachments: bool) -> Expansion:
    calls = [(message, place) for message, place in places if message.parts[place].kind == "call"]
    others = [pair for pair in places if pair not in calls]
    chosen = calls if calls and (ask.part == "call" or not others) else others
    message, place = max(
        chosen, key=lambda pair: sum(p.tokens for p in pair[0].parts if p.item == pair[0].parts[pair[1]].item)
    )
    part, blocks = message.parts[place], _checked(snapshot, message)
    fields = _about(States(snapshot.situation), message, part)
    if part.kind in ATTACHMENTS:
        return _attachment(fields, blocks[place], ask, attachments)
    if part.kind == "result" and calls:
        arguments = _checked(snapshot, calls[0][0])[calls[0][1]].text
        fields |= {"arguments": excerpt(arguments, SHOWN_ARGUMENTS), "isError": part.error}
    same = [b.text for p, b in zip(message.parts, blocks, strict=True) if (p.item, p.kind) == (part.item, part.kind)]
    return Expansion(fields | _page("\n".join(same), ask))


def _checked(snapshot: Snapshot, message: Message) -> list[Block]:
    [(protocol, raw)] = snapshot.archive.stored([message])
    stored = Content.objects.filter(pk=snapshot.archive.content_ids[message.seq]).values_list("digest", flat=True).get()
    if contents.digest_of(protocol, raw) != bytes(stored):
        raise Damaged
    return contents.parse(protocol, raw).blocks


def _attachment(fields: Json, block: Block, ask: Expand, attachments: bool) -> Expansion:
    fields |= {"mediaType": block.media_type}
    if not block.data:
        if block.media_type.startswith("text/"):
            return Expansion(fields | _page(block.text, ask))
        why = "The client sent only a reference, so foldctl never held the bytes."
        return Expansion(fields | {"status": "attachment_store_unavailable", "error": why, "reference": block.text})
    try:
        data = base64.b64decode(block.data, validate=True)
    except (binascii.Error, ValueError):
        return Expansion(
            fields | {"status": "damaged", "error": "The attachment was not valid base64 when it arrived."}
        )
    if block.kind == "file" and block.media_type != "application/pdf" and b"\0" not in data:
        return Expansion(fields | _page(data.decode(errors="replace"), ask))
    if not attachments or (block.kind == "file" and block.media_type != "application/pdf"):
        return Expansion(fields | {"status": "capability_unsupported", "error": "This model cannot be sent it."})
    return Expansion(fields | {"status": "found", "format": block.kind, "bytes": len(data)}, block)


def _page(text: str, ask: Expand) -> Json:
    if ask.offset > len(text):
        return {"status": "offset_out_of_range", "outOfRange": True, "totalCharacters": len(text)}
    page = text[ask.offset : ask.offset + ask.limit]
    end = ask.offset + len(page)
    return {
        "status": "found", "format": "text", "offset": ask.offset, "returnedCharacters": len(page),
        "totalCharacters": len(text), "nextOffset": end if end < len(text) else None, "complete": end == len(text),
        "restoresSurface": False, "text": page.encode(errors="replace").decode(),
    }  # fmt: skip


def _about(states: States, message: Message, part: Part) -> Json:
    state = states.of(message, part)
    about = {
        "id": state.id,
        "displayId": state.display_id,
        "role": role_of(message, part),
        "releaseStatus": state.state,
    }
    inside = [p for p in message.parts if p.kind in ATTACHMENTS and p.call == part.call and p is not part]
    extras = {
        "tool": part.tool,
        "part": part.kind == "call" and "call",
        "attachments": [item_id("user", p) for p in inside[:8]],
    }
    return about | {"sourceSeq": message.seq} | {name: value for name, value in extras.items() if value}


def _hit(states: States, hit: searching.Hit) -> Json:
    found = hit.snippet
    text = clean(found.before + found.match + found.after)
    return _about(states, hit.message, hit.part) | {"snippet": text, "offset": found.offset}


def _open_cursor(cursor: str, filters: str) -> tuple[int, int, int] | None:
    if not cursor:
        return None
    bound, *numbers = cursor.split(".")
    if bound != filters or len(numbers) != 3 or not all(n.isascii() and n.isdigit() and len(n) < 10 for n in numbers):
        raise Refused("That cursor belongs to another search. Repeat its query and filters, or leave the cursor out.")
    return int(numbers[0]), int(numbers[1]), int(numbers[2])


def _scope(snapshot: Snapshot, whole_session: bool) -> set[int]:
    slots = {message.slot for message in snapshot.surface.line}
    with store.reading(snapshot.session_id) as state:
        branch, others = state.branch(snapshot.branch), []
        while branch.parent is not None and branch.kind != Branch.Kind.SUBAGENT:
            others += [state.branch(branch.parent)] if branch.kind == Branch.Kind.COMPACTION else []
            branch = state.branch(branch.parent)
        for other in state.branches.values() if whole_session else others:
            hidden = other.ledger.rounds
            slots.update(seq for message in other.history for seq in hidden.get(message.slot, (message.slot,)))
    return slots
