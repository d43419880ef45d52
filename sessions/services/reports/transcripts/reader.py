"""Stored messages, read for a person: a bounded part of each at first, and the rest a page at a time."""

import json
from collections.abc import Sequence

from msgspec import Struct, structs

from sessions.agents.claude.speech import is_printed
from sessions.engine.history import outcomes
from sessions.engine.history.items import item_id, role_of
from sessions.engine.history.ledger import Fold
from sessions.engine.history.messages import ATTACHMENTS, Block, Kind, Message, Part, clean
from sessions.engine.history.quotes import excerpt
from sessions.engine.history.speech import Speaker, Topic, Utterance
from sessions.engine.index.actions import COMMAND_KEYS, MOST_EDITS, Action, action_of
from sessions.engine.search.words import Text, folded
from sessions.errors import NotFound
from sessions.services.archive import contents
from sessions.services.reports.transcripts import arguments, diffs, outlines, sub_agents
from sessions.services.reports.transcripts.arguments import Argument, Arguments
from sessions.services.reports.transcripts.diffs import Diff
from sessions.services.reports.transcripts.outlines import Outline
from sessions.services.revisions.lifecycle import change_of

PAGE_CHARS = 30_000  # of text in one page, whether of many messages or of one
LEAST_PARTS = 10  # that a page of messages has room for, however long they are
LEAD_CHARS = 600  # before a match
EXCERPT_CHARS = 2_400
MOST_PARTS = 160  # in such a page
MOST_STRETCHES = 12  # of one part
MOST_ARGUMENTS = 12  # of one call
GLIMPSE = 140
SHORT_EDIT = 1_200
SHORT_FAILURE = 600
CALL_REACH = 200  # messages before a result in which its call is looked for
LARGEST_ACTION = 5_000_000
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # none of these can hold a script


class Stretch(Struct):
    """The start of what one speaker said in a part."""

    within: Kind
    speaker: Speaker
    topic: Topic
    proven: bool
    text: str
    clipped: bool
    printed: bool = False  # by a command that the user ran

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


class SearchMatch(Struct, frozen=True):
    """What a search found in a message."""

    seq: int
    query: str
    place: int | None  # None stands for the first part that has it
    offset: int = 0  # in that part's text; a match before it is not the one that was meant


class TextPage(Struct):
    """A stretch of a long text."""

    text: str
    offset: int
    length: int  # of the whole

    @classmethod
    def of(cls, text: str, offset: int, chars: int = PAGE_CHARS) -> "TextPage":
        """To the end of a line, if one is near."""
        end = offset + chars
        if end < len(text):
            end = text.rfind("\n", end - chars // 4, end) + 1 or end
        return cls(clean(text[offset:end]), offset, len(text))

    @classmethod
    def before(cls, text: str, end: int) -> "TextPage":
        start = _line_start(text, end - PAGE_CHARS, PAGE_CHARS // 4)
        return cls(clean(text[start:end]), start, len(text))

    @classmethod
    def around(cls, text: str, start: int, end: int) -> "TextPage":
        offset = _line_start(text, start - LEAD_CHARS, LEAD_CHARS)
        return cls.of(text, offset, max(EXCERPT_CHARS, 2 * (end - offset)))

    @property
    def end(self) -> int:
        return self.offset + len(self.text)

    @property
    def left(self) -> int:
        return max(0, self.length - self.end)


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
    failed: bool = False  # a result that tells of a failure
    beneath: bool = False  # a result that comes right after its call, and alone
    diff: Diff | None = None
    arguments: Arguments | None = None
    match: TextPage | None = None  # the text around what a search found
    brief: str = ""  # what says more in one line than the start of its text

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
        spoken = sorted(self.stretches, key=lambda stretch: not stretch.dialogue) if self.part.kind == "text" else []
        return spoken[0].glimpse if spoken else clean(excerpt(self.brief or self.text, GLIMPSE))

    @property
    def only_edits(self) -> bool:
        """Whether its diff is all that the call did."""
        return self.diff is not None and self.action is not None and _only_edits(self.action)

    @property
    def starts_open(self) -> bool:
        """A match does, and so do a short edit and a short failure that nothing beside them tells of."""
        short = (self.only_edits and self.length < SHORT_EDIT) or (self.failed and self.length < SHORT_FAILURE)
        return self.match is not None or (short and not self.stretches)

    @property
    def fits_page(self) -> bool:
        return self.length <= PAGE_CHARS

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


def name_of(message: Message, place: int) -> str:
    """A part's id as pages show it, without the § signs; empty if it is not an item."""
    return item_id(message.role, message.parts[place]).strip("§") if message.parts[place].item else ""


def read(
    outline: Outline, messages: Sequence[Message], room: int = PAGE_CHARS, match: SearchMatch | None = None
) -> list[list[Passage]]:
    """Each message's passages. A message with too many for the page has only its first, and the one that matches."""
    crowded = sum(len(message.parts) for message in messages) > MOST_PARTS
    most = MOST_PARTS // len(messages) if crowded else MOST_PARTS
    reader = PassageReader(outline, messages)
    lengths = [len(block.text) for message in messages for block in reader.blocks[message.seq][:most]]
    chars = _fair_share(lengths, room, room // LEAST_PARTS)
    found = []
    for message in messages:
        blocks = reader.blocks[message.seq]
        around = _around(blocks, match) if match and match.seq == message.seq else {}
        places = sorted({*range(min(most, len(blocks))), *around})
        found.append([structs.replace(reader.passage(message, n, chars), match=around.get(n)) for n in places])
    return found


def whole_passage(outline: Outline, seq: int, place: int) -> Passage:
    """Returns one part of a message, with as much of its text as a page holds."""
    _block(outline, seq, place)
    message = outline.message(seq)
    return PassageReader(outline, [message]).passage(message, place, PAGE_CHARS)


def dialogue(outline: Outline, messages: Sequence[Message]) -> list[list[Utterance]]:
    """For each message, what the user or the agent is proven to say in it."""
    reader = PassageReader(outline, messages)
    return [
        [said for place in range(len(message.parts)) for said in reader.spoken(message, place) if _is_dialogue(said)]
        for message in messages
    ]


def dialogue_of(passages: list[Passage]) -> list[Passage]:
    """Only what the user and the agent said, and what the user attached."""
    trimmed = (structs.replace(each, stretches=list(filter(_is_dialogue, each.stretches))) for each in passages)
    return [
        each
        for each in trimmed
        if each.plain or each.stretches or (each.part.kind in ATTACHMENTS and not each.part.call)
    ]


def glimpses(outline: Outline, places: Sequence[tuple[Message, int]]) -> list[Passage]:
    """Enough of each part for one line."""
    reader = PassageReader(outline, [message for message, _ in places])
    return [reader.glimpse(message, place, GLIMPSE * 8) for message, place in places]


def part_text(outline: Outline, seq: int, place: int) -> str:
    return contents.readable(_block(outline, seq, place))


def part_diff(outline: Outline, seq: int, place: int, offset: int) -> Diff:
    action = _action(_block(outline, seq, place))
    if not action or not (edits := diffs.edits_of(action)):
        raise NotFound("Message {seq} has no edit in part {place}.", seq=seq, place=place)
    return diffs.page(edits, offset, 4 * PAGE_CHARS)


def part_arguments(outline: Outline, seq: int, place: int, offset: int) -> Arguments:
    if not (rows := _arguments(_block(outline, seq, place))):
        raise NotFound("Message {seq} has no arguments in part {place}.", seq=seq, place=place)
    return arguments.page(rows, offset, PAGE_CHARS)


def as_sent(outline: Outline, seq: int) -> bytes:
    return outline.snapshot.archive.stored([outline.message(seq)])[0][1]


def raw_text(outline: Outline, seq: int) -> str:
    raw = as_sent(outline, seq)
    try:
        return json.dumps(json.loads(raw), ensure_ascii=False, indent=2)
    except (ValueError, RecursionError):
        return raw.decode(errors="replace")


def attachment(outline: Outline, seq: int, place: int) -> tuple[str, bytes]:
    """Its media type, which for anything but a plain picture says only that it is bytes, and its content."""
    block = _block(outline, seq, place)
    if block.kind not in ATTACHMENTS or not block.data:
        raise NotFound("The client sent only a reference, so foldctl never held the bytes.")
    return block.media_type if block.media_type in PICTURES else "application/octet-stream", contents.attached(block)


def tier(outline: Outline, name: str) -> Fold:
    """The branch's tier of this name; or else the newest, which may be proposed, undone or on another branch."""
    if fold := outline.ledger.tiers.get(name):
        return fold
    stored = outlines.tier_indexes(outline.snapshot.session_id).filter(name=clean(name)).first()
    if not stored or not (fold := change_of(stored.revision).fold):
        raise NotFound("This branch has no tier {name}.", name=name)
    return fold


class PassageReader:
    """Some messages and the calls that they answer, read in one query."""

    def __init__(self, outline: Outline, messages: Sequence[Message]) -> None:
        self.outline = outline
        results = ((message, part) for message in messages for part in message.parts if part.kind == "result")
        self.calls = {part.item: call for message, part in results if (call := _call_of(outline, message, part))}
        distinct = {message.seq: message for message in (*messages, *(call for call, _ in self.calls.values()))}
        self.blocks = dict(zip(distinct, outline.snapshot.archive.read(list(distinct.values())), strict=True))

    def spoken(self, message: Message, place: int) -> list[Utterance]:
        block = self.blocks[message.seq][place]
        return self.outline.snapshot.archive.utterances(message.role, block, self._call(message.parts[place]))

    def glimpse(self, message: Message, place: int, chars: int) -> Passage:
        part = message.parts[place]
        block = self.blocks[message.seq][place]
        situation = self.outline.snapshot.situation
        text = contents.readable(block)
        passage = Passage(
            message, place, self.outline.state_of(message, part), part.item in situation.pinned,
            round(part.tokens * self.outline.scale_of(message)), clean(text[:chars]), len(text), _action(block),
            clean(block.media_type[:100]), bool(block.data) and block.kind in ATTACHMENTS,
        )  # fmt: skip
        if passage.action:
            passage.brief = _brief(block, passage.action)
        elif part.kind == "result":
            passage.failed = outcomes.failed(block)
            passage.brief = outcomes.output(text)[:chars]
        elif part.kind == "text":
            _attribute(passage, block, self.spoken(message, place), chars)
        if (call := self._call(part)) and (action := _action(call)):
            passage.asked = clean(excerpt(_brief(call, action), GLIMPSE))
        return passage

    def passage(self, message: Message, place: int, chars: int) -> Passage:
        passage = self.glimpse(message, place, chars)
        part = passage.part
        block = self.blocks[message.seq][place]
        if part.kind != "text":
            _attribute(passage, block, self.spoken(message, place), chars)
        if passage.action and (edits := diffs.edits_of(passage.action)):
            passage.diff = diffs.preview(edits, chars)
        if not passage.only_edits and (rows := _arguments(block)):
            share = _fair_share([len(row.text) for row in rows[:MOST_ARGUMENTS]], chars, chars)
            passage.arguments = arguments.preview(rows, MOST_ARGUMENTS, share)
        if part.kind == "result" and (call := self.calls.get(part.item)):
            asking, call_place = call
            last = asking.slot + 1 == message.slot and call_place + 1 == len(asking.parts)
            passage.beneath = last and sum(each.kind == "result" for each in message.parts) == 1
        return passage

    def _call(self, result: Part) -> Block | None:
        call = self.calls.get(result.item) if result.kind == "result" else None
        return self.blocks[call[0].seq][call[1]] if call else None


def _block(outline: Outline, seq: int, place: int) -> Block:
    [blocks] = outline.snapshot.archive.read([outline.message(seq)])
    if place >= len(blocks):
        raise NotFound("Message {seq} has no part {place}.", seq=seq, place=place)
    return blocks[place]


def _around(blocks: list[Block], match: SearchMatch) -> dict[int, TextPage]:
    """Returns the text around a match, keyed by the place of the one part that shows it."""
    for place, block in enumerate(blocks):
        text = clean(contents.readable(block)) if match.place in (None, place) else ""
        if span := next((span for span in Text(text).exact(folded(match.query)) if span[1] > match.offset), None):
            return {place: TextPage.around(text, *span)}
    return {}


def _line_start(text: str, offset: int, reach: int) -> int:
    """Returns the offset at which the next line starts if that is within reach, and otherwise `offset`."""
    return 0 if offset <= 0 else text.find("\n", offset, offset + reach) + 1 or offset


def _action(block: Block) -> Action | None:
    return action_of(block) if block.kind == "call" and len(block.text) <= LARGEST_ACTION else None


def _arguments(block: Block) -> list[Argument]:
    return arguments.named(block.text) if block.kind == "call" and len(block.text) <= LARGEST_ACTION else []


def _brief(call: Block, action: Action) -> str:
    if action.edits and _only_edits(action):
        return ", ".join(action.files)
    command = "" if action.path else " ".join(value for key, value in action.arguments if key in COMMAND_KEYS)
    return sub_agents.task_name(call) or command or action.brief


def _only_edits(action: Action) -> bool:
    """A shell command that writes a file may do anything else besides."""
    runs = not action.path and any(key in (*COMMAND_KEYS, "prompt") for key, _ in action.arguments)
    return not runs and len(action.edits) < MOST_EDITS


def _is_dialogue(said: Utterance | Stretch) -> bool:
    return said.proven and said.speaker in ("user", "agent")


def _attribute(passage: Passage, block: Block, spoken: list[Utterance], chars: int) -> None:
    if passage.part.kind != "text":
        # The part is shown as it was sent, with its tool's output and the client's routine notices.
        spoken = [each for each in spoken if each.topic or each.speaker not in ("tool", "notice")]
    elif len(spoken) == 1 and len(spoken[0].text) == passage.length and _under_heading(passage.message, spoken[0]):
        passage.plain = True
        return
    shown = spoken[:MOST_STRETCHES]
    share = _fair_share([len(each.text) for each in shown], chars, chars)
    after_command = False
    for each in shown:
        printed = (after_command and each.speaker == "tool") or is_printed(each.text, block.text)
        text = clean(each.text[:share])
        passage.stretches.append(
            Stretch(block.kind, each.speaker, each.topic, each.proven, text, len(each.text) > share, printed)
        )
        after_command = each.topic == "command"
    clipped = any((stretch.dialogue or stretch.printed) and stretch.clipped for stretch in passage.stretches)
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


def _fair_share(lengths: list[int], room: int, most: int) -> int:
    """The most characters that each text may show for all of them to fit in the room."""
    left = room
    for before, length in enumerate(sorted(min(length, most) for length in lengths)):
        if length * (len(lengths) - before) > left:
            return left // (len(lengths) - before)
        left -= length
    return most
