"""Stored messages, read for a person: a bounded part of each at first, and the rest a page at a time."""

import json
from collections.abc import Sequence

from msgspec import Struct

from sessions.engine.history.items import item_id, role_of
from sessions.engine.history.messages import ATTACHMENTS, Block, Kind, Message, Part, clean
from sessions.engine.history.quotes import excerpt
from sessions.engine.history.speech import Speaker, Topic, Utterance
from sessions.engine.index.actions import Action, action_of
from sessions.errors import NotFound
from sessions.services.archive import contents
from sessions.services.reports.outlines import Outline

PAGE_CHARS = 30_000  # of text in one page, whether of many messages or of one
MOST_CHARS = 3_000  # of one part, in a page of messages
MOST_PARTS = 160  # in such a page
MOST_STRETCHES = 12  # of one part
GLIMPSE = 140
CALL_REACH = 200  # messages before a result in which its call is looked for
LARGEST_ACTION = 200_000
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # none of these can hold a script


class Stretch(Struct):
    """The start of what one speaker said in a part."""

    within: Kind
    speaker: Speaker
    topic: Topic
    proven: bool
    text: str
    clipped: bool

    @property
    def source(self) -> str:
        """Its speaker, or if that is unproven, the kind of part that it arrived in."""
        return self.speaker if self.proven else self.within

    @property
    def about(self) -> str:
        return "approved-plan" if (self.speaker, self.topic) == ("user", "plan") else self.topic

    @property
    def dialogue(self) -> bool:
        return self.speaker in ("user", "agent")

    @property
    def glimpse(self) -> str:
        return excerpt(self.text, GLIMPSE)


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
    plain: bool = False  # a text that the message's heading accounts for
    stretches: list[Stretch] = []  # of any other text; of a call or a result, what is not tool traffic
    dialogue_clipped: bool = False  # the stretches that are shown open lack something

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
        text = self.text
        if action:
            text = ", ".join(action.files) if action.edits else action.brief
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
    results = [(message, part) for message in messages for part in message.parts[:most] if part.kind == "result"]
    calls = {result.item: call for message, result in results if (call := _call_of(outline, message, result))}
    stored = _blocks(outline, [*messages, *(message for message, _ in calls.values())])
    answered = {item: stored[message.seq][place] for item, (message, place) in calls.items()}
    chars = _fair_share([len(block.text) for message in messages for block in stored[message.seq][:most]])

    def attributed(message: Message, place: int, block: Block) -> Passage:
        passage = _passage(outline, message, place, block, chars)
        call = answered.get(passage.part.item) if block.kind == "result" else None
        _attribute(passage, outline.snapshot.archive.utterances(message.role, block, call), chars)
        return passage

    return [
        [attributed(message, place, block) for place, block in enumerate(stored[message.seq][:most])]
        for message in messages
    ]


def glimpses(outline: Outline, places: Sequence[tuple[Message, int]]) -> list[Passage]:
    """Enough of each part for one line."""
    calls = [_call_of(outline, message, message.parts[place]) for message, place in places]
    wanted = [*places, *filter(None, calls)]
    stored = _blocks(outline, [message for message, _ in wanted])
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
        raise NotFound("This branch has no tier {name}.", name=name)
    return Page.of(outline.snapshot.tier_index(fold), offset)


def _block(outline: Outline, seq: int, place: int) -> Block:
    [blocks] = outline.snapshot.archive.read([outline.message(seq)])
    if place >= len(blocks):
        raise NotFound("Message {seq} has no part {place}.", seq=seq, place=place)
    return blocks[place]


def _blocks(outline: Outline, messages: Sequence[Message]) -> dict[int, list[Block]]:
    """By seq, in one query."""
    distinct = {message.seq: message for message in messages}
    return dict(zip(distinct, outline.snapshot.archive.read(list(distinct.values())), strict=True))


def _attribute(passage: Passage, spoken: list[Utterance], chars: int) -> None:
    if passage.part.kind != "text":
        # The part is shown as it was sent, with its tool's output and the client's routine notices.
        spoken = [each for each in spoken if each.topic or each.speaker not in ("tool", "notice")]
    elif len(spoken) == 1 and len(spoken[0].text) == passage.length and _under_heading(passage.message, spoken[0]):
        passage.plain = True
        return
    shown = spoken[:MOST_STRETCHES]
    share = _fair_share([len(each.text) for each in shown], chars)
    passage.stretches = [
        Stretch(
            passage.part.kind, each.speaker, each.topic, each.proven, clean(each.text[:share]), len(each.text) > share
        )
        for each in shown
    ]
    clipped = any(stretch.dialogue and stretch.clipped for stretch in passage.stretches)
    passage.dialogue_clipped = clipped or len(shown) < len(spoken)


def _under_heading(message: Message, utterance: Utterance) -> bool:
    """A message of tool results has no heading, even if the user's words follow them."""
    if utterance.topic or not utterance.proven:
        return False
    return utterance.speaker == "agent" or (utterance.speaker == "user" and not message.paired)


def _call_of(outline: Outline, message: Message, result: Part) -> tuple[Message, int] | None:
    if result.kind == "result":
        for earlier in reversed(outline.ledger.archive[max(0, message.slot - CALL_REACH) : message.slot]):
            for place, part in enumerate(earlier.parts):
                if part.kind == "call" and part.item == result.item:
                    return earlier, place
    return None


def _fair_share(lengths: list[int], room: int = PAGE_CHARS) -> int:
    """The most characters that each text may show for all of them to fit in the room."""
    left = room
    for before, length in enumerate(sorted(min(length, MOST_CHARS) for length in lengths)):
        if length * (len(lengths) - before) > left:
            return left // (len(lengths) - before)
        left -= length
    return MOST_CHARS


def _passage(outline: Outline, message: Message, place: int, block: Block, chars: int) -> Passage:
    part = message.parts[place]
    situation = outline.snapshot.situation
    text = contents.readable(block)
    action = action_of(block) if block.kind == "call" and len(block.text) <= LARGEST_ACTION else None
    return Passage(
        message, place, outline.state_of(message, part), part.item in situation.pinned,
        round(part.tokens * situation.meter.scale), clean(text[:chars]), len(text), action,
        clean(block.media_type[:100]), bool(block.data) and block.kind in ATTACHMENTS,
    )  # fmt: skip
