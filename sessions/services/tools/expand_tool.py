"""`context_expand`: an item or a tier index verbatim, for the model, the API and MCP alike."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from zstandard import ZstdError

from sessions.engine.history.ledger import Applied
from sessions.engine.history.messages import ATTACHMENTS, Block, Message
from sessions.engine.history.quotes import excerpt
from sessions.engine.planning.states import States
from sessions.errors import Refused
from sessions.models import Content
from sessions.protocols.jsonbytes import Json, dumps
from sessions.services.archive import contents, store
from sessions.services.archive.snapshots import Snapshot
from sessions.services.policy import catalog
from sessions.services.tools import lookup

SHOWN_ARGUMENTS = 300


class Expand(Struct, frozen=True, forbid_unknown_fields=True):
    id: Annotated[str, Meta(min_length=1, max_length=64)]
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=16_000)] = 4_000
    part: Literal["result", "call"] = "result"


class Expansion(Struct):
    fields: Json  # `status` always; `text` when there is some
    attachment: Block | None = None

    def texts(self) -> list[str]:
        """Its fields as JSON, and then any text as it was, without JSON's escapes."""
        fields = dict(self.fields)
        text = fields.pop("text", "")
        return [dumps(fields).decode(), *filter(None, [text])]


def expand(snapshot: Snapshot, ask: Expand, takes_attachments: bool | None = None) -> Expansion:
    """An item, or a tier index by its name. Nothing on the surface changes."""
    with store.reading(snapshot.session_id) as state:
        folds = [entry.change.fold for entry in state.entries if isinstance(entry, Applied) and entry.change.fold]
    tiers = {fold.tier: fold for fold in folds if snapshot.may_read(snapshot.surface.ledger.archive[fold.span[0][0]])}
    tiers |= snapshot.surface.ledger.tiers
    try:
        if fold := tiers.get(ask.id.strip().rpartition("/")[2].removesuffix(".md")):
            return Expansion({"id": fold.tier} | _page(snapshot.tier_index(fold), ask))
        if not (places := lookup.find_item(snapshot, ask.id)):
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
    part = message.parts[place]
    blocks = _checked(snapshot, message)
    fields = lookup.about(States(snapshot.situation), message, part)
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
        data = contents.attached(block)
    except Refused as refusal:
        return Expansion(fields | {"status": "damaged", "error": str(refusal)})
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
