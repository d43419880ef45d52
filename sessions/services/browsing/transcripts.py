"""Stored messages, read for a person: a bounded part of each at first, and the rest a page at a time."""

import json
from collections.abc import Sequence

from msgspec import Struct

from sessions.engine.actions import Action, action_of
from sessions.engine.items import item_id, role_of
from sessions.engine.messages import ATTACHMENTS, Block, Message, Part, clean
from sessions.engine.quoting import excerpt
from sessions.errors import NotFound
from sessions.services.archive import contents
from sessions.services.browsing.outlines import Outline

PAGE_CHARS = 30_000  # of text in one page, whether of many messages or of one
MOST_CHARS, MOST_PARTS = 3_000, 160  # of one part, and of parts, in a page of messages
GLIMPSE = 140
CALL_REACH = 200  # messages before a result in which its call is looked for
LARGEST_ACTION = 200_000
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # none of these can hold a script


class Passage(Struct):
    """A part of a message, with the start of its text."""

    message: Message
    place: int
    state: str
    pinned: bool
    tokens: int  # on the provider's scale
    text: str
    length: int  # of the whole text
    action: Action | None = None  # what a call did
    media_type: str = ""
    stored: bool = False  # an attachment whose bytes we hold
    asked: str = ""  # for a result that is listed without its call, a glimpse of that

    @property
    def part(self) -> Part:
        return self.message.parts[self.place]

    @property
    def id(self) -> str:
        return name_of(self.message, self.place)

    @property
    def role(self) -> str:
        return role_of(self.message.role, self.part)

    @property
    def glimpse(self) -> str:
        action = self.action
        text = self.text if action is None else ", ".join(action.files) if action.edits else action.brief
        return clean(excerpt(text, GLIMPSE))

    @property
    def shown(self) -> int:
        return len(self.text)

    @property
    def clipped(self) -> bool:
        return self.shown < self.length

    @property
    def picture(self) -> bool:
        return self.stored and self.media_type in PICTURES

    @property
    def releasable(self) -> bool:
        return self.part.kind in ("result", *ATTACHMENTS) and self.state == "available" and not self.pinned


class Page(Struct):
    """A stretch of a long text."""

    text: str
    offset: int
    length: int  # of the whole

    @classmethod
    def of(cls, text: str, offset: int, chars: int = PAGE_CHARS) -> "Page":
        return cls(clean(text[offset : offset + chars]), offset, len(text))

    @property
    def end(self) -> int:
        return self.offset + len(self.text)

    @property
    def left(self) -> int:
        return max(0, self.length - self.end)


def name_of(message: Message, place: int) -> str:
    """A part's id as pages show it, without the § signs; empty if it is not an item."""
    return item_id(message.role, message.parts[place]).strip("§") if message.parts[place].item else ""


def read(outline: Outline, messages: Sequence[Message]) -> list[list[Passage]]:
    """Each message's passages. A message with too many for the page has only its first."""
    crowded = sum(len(message.parts) for message in messages) > MOST_PARTS
    most = MOST_PARTS // len(messages) if crowded else MOST_PARTS
    shown = [blocks[:most] for blocks in outline.snapshot.archive.read(messages)]
    chars = _fair_share([len(block.text) for blocks in shown for block in blocks])
    return [
        [_passage(outline, message, place, block, chars) for place, block in enumerate(blocks)]
        for message, blocks in zip(messages, shown, strict=True)
    ]


def glimpses(outline: Outline, places: Sequence[tuple[Message, int]]) -> list[Passage]:
    """Enough of each part for one line."""
    calls = [_call_of(outline, message, message.parts[place]) for message, place in places]
    wanted = [*places, *filter(None, calls)]
    messages = {message.seq: message for message, _ in wanted}
    stored = dict(zip(messages, outline.snapshot.archive.read(list(messages.values())), strict=True))
    read = [_passage(outline, message, place, stored[message.seq][place], GLIMPSE * 8) for message, place in wanted]
    asked = iter(read[len(places) :])
    for passage, call in zip(read, calls, strict=False):
        passage.asked = next(asked).glimpse if call else ""
    return read[: len(places)]


def part_text(outline: Outline, seq: int, place: int, offset: int) -> Page:
    return Page.of(contents.readable(_block(outline, seq, place)), offset)


def as_sent(outline: Outline, seq: int) -> bytes:
    return outline.snapshot.archive.stored([outline.message(seq)])[0][1]


def raw_text(outline: Outline, seq: int, offset: int) -> Page:
    raw = as_sent(outline, seq)
    try:
        text = json.dumps(json.loads(raw), ensure_ascii=False, indent=2)
    except (ValueError, RecursionError):
        text = raw.decode(errors="replace")
    return Page.of(text, offset)


def attachment(outline: Outline, seq: int, place: int) -> tuple[str, bytes]:
    """Its media type, which for anything but a plain picture says only that it is bytes, and its content."""
    block = _block(outline, seq, place)
    if block.kind not in ATTACHMENTS or not block.data:
        raise NotFound("The client sent only a reference, so foldctl never held the bytes.")
    return block.media_type if block.media_type in PICTURES else "application/octet-stream", contents.attached(block)


def tier_text(outline: Outline, name: str, offset: int) -> Page:
    if not (fold := outline.ledger.tiers.get(name)):
        raise NotFound(f"This branch has no tier {name}.")
    return Page.of(outline.snapshot.tier_index(fold), offset)


def _block(outline: Outline, seq: int, place: int) -> Block:
    [blocks] = outline.snapshot.archive.read([outline.message(seq)])
    if place >= len(blocks):
        raise NotFound(f"Message {seq} has no part {place}.")
    return blocks[place]


def _call_of(outline: Outline, message: Message, result: Part) -> tuple[Message, int] | None:
    if result.kind == "result":
        for earlier in reversed(outline.ledger.archive[max(0, message.slot - CALL_REACH) : message.slot]):
            for place, part in enumerate(earlier.parts):
                if part.kind == "call" and part.item == result.item:
                    return earlier, place
    return None


def _fair_share(lengths: list[int]) -> int:
    """The most characters that each text may show for all of them to fit in a page."""
    left = PAGE_CHARS
    for before, length in enumerate(sorted(min(length, MOST_CHARS) for length in lengths)):
        if length * (len(lengths) - before) > left:
            return left // (len(lengths) - before)
        left -= length
    return MOST_CHARS


def _passage(outline: Outline, message: Message, place: int, block: Block, chars: int) -> Passage:
    part, situation, text = message.parts[place], outline.snapshot.situation, contents.readable(block)
    action = action_of(block) if block.kind == "call" and len(block.text) <= LARGEST_ACTION else None
    return Passage(
        message, place, outline.state_of(message, part), part.item in situation.pinned,
        round(part.tokens * situation.meter.scale), clean(text[:chars]), len(text), action,
        clean(block.media_type[:100]), bool(block.data) and block.kind in ATTACHMENTS,
    )  # fmt: skip
