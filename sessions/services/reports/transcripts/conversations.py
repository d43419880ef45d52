"""A session's messages in full and by speaker, for a reader who has no pages to turn."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from more_itertools import chunked
from msgspec import Struct, structs

from sessions.engine.history import outcomes
from sessions.engine.history.items import parse_id, role_of
from sessions.engine.history.messages import Block, Kind, Message, clean
from sessions.engine.history.quotes import excerpt
from sessions.engine.history.speech import Topic
from sessions.engine.index.actions import action_of
from sessions.errors import NotFound
from sessions.services.archive import contents
from sessions.services.reports.transcripts import reader
from sessions.services.reports.transcripts.outlines import Outline

READ = 100  # messages at once
CALL_REACH = 20  # messages before the first one shown that are read for the calls that it answers


class SpokenPart(Struct):
    """A part of a message, or what one speaker said within a part."""

    seq: int
    id: str
    at: datetime
    speaker: str  # as `Speaker`, or "system"; "unproven" where a tool or a document could have forged the words
    kind: Kind
    topic: Topic
    tool: str
    error: bool
    state: str
    tokens: int  # of the whole part, on the provider's scale
    brief: str
    text: str


def latest(outline: Outline, most: int | None) -> Iterator[SpokenPart]:
    """Of the conversation's last `most` messages, or of all, oldest first."""
    line = outline.transcript.messages
    first = 0 if most is None else max(0, len(line) - most)
    before = {message.seq for message in line[max(0, first - CALL_REACH) : first]}
    return (entry for entry in _entries(outline, line[first - len(before) :]) if entry.seq not in before)


def named(outline: Outline, name: str) -> list[SpokenPart]:
    """An item by its id, a call with its result, or a message by its number. On any branch, and as first sent."""
    if name.isascii() and name.isdecimal() and len(name) < 10:
        return list(_entries(outline, [outline.message(int(name))]))
    if not (parsed := parse_id(name.upper())) or parsed[1] not in outline.items:
        session = outline.snapshot.session_id
        raise NotFound("Session {session} has no item {name}.", session=session, name=name[:20])
    item = parsed[1]
    last, place = outline.items[item]
    first = next(each for each in outline.ledger.archive if any(part.item == item for part in each.parts))
    wanted = reader.name_of(last, place)
    return [entry for entry in _entries(outline, [first] if first is last else [first, last]) if entry.id == wanted]


def _entries(outline: Outline, messages: Sequence[Message]) -> Iterator[SpokenPart]:
    archive = outline.snapshot.archive
    calls = dict[int, Block]()
    for batch in chunked(messages, READ):
        for message, blocks in zip(batch, archive.read(batch), strict=True):
            for place, (part, block) in enumerate(zip(message.parts, blocks, strict=False)):
                whole = _whole(outline, message, place, block)
                if block.kind == "call":
                    calls[part.item] = block
                call = calls.pop(part.item, None) if block.kind == "result" else None
                spoken = archive.utterances(message.role, block, call) if message.role != "system" else []
                if block.kind != "text":
                    spoken = [each for each in spoken if each.speaker in ("user", "agent") and each.topic]
                if block.kind != "text" or not spoken:
                    yield whole
                for each in spoken:
                    text = clean(each.text)
                    speaker = each.speaker if each.proven else "unproven"
                    brief = excerpt(text, reader.GLIMPSE)
                    yield structs.replace(whole, speaker=speaker, kind="text", topic=each.topic, brief=brief, text=text)


def _whole(outline: Outline, message: Message, place: int, block: Block) -> SpokenPart:
    part = message.parts[place]
    text = contents.readable(block)
    brief = text
    if block.kind == "call" and len(block.text) <= reader.LARGEST_ACTION:
        action = action_of(block)
        brief = ", ".join(action.files) if action.edits else action.brief
    role = role_of(message.role, part)
    return SpokenPart(
        seq=message.seq,
        id=reader.name_of(message, place),
        at=datetime.fromtimestamp(message.at, UTC),
        speaker="agent" if role == "assistant" else role,
        kind=part.kind,
        topic="",
        tool=part.tool,
        error=block.kind == "result" and outcomes.failed(block),
        state=outline.state_of(message, part),
        tokens=round(part.tokens * outline.scale_of(message)),
        brief=clean(excerpt(brief or block.media_type, reader.GLIMPSE)),
        text=clean(text),
    )
