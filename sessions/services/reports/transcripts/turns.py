"""Ways through a long transcript: the user's turns, the conversation without its tool traffic, and a page of either."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache

from more_itertools import sliced
from msgspec import Struct

from sessions.agents import speakers
from sessions.engine.history.messages import Message, Part, clean
from sessions.engine.history.quotes import excerpt
from sessions.services.reports.transcripts import reader
from sessions.services.reports.transcripts.outlines import Compaction, Outline
from sessions.services.reports.transcripts.reader import Passage, SearchMatch

MOST_TURNS = 100  # in an outline; a longer conversation has those around the page
TURN_CHARS = 90
READ = 200  # messages at once
CONVERSATION_CHARS = 3 * reader.PAGE_CHARS


class Turn(Struct):
    number: int  # from 1
    message: Message
    words: str
    current: bool  # some of it is on the page
    compacted: bool  # the client compacted since the turn before


class Turns(Struct):
    """Those around a page."""

    shown: list[Turn]
    total: int
    earlier: Message | None  # the turn before those
    later: Message | None


class TranscriptRow(Struct):
    """A message on a page, after what came between it and the one before."""

    message: Message
    passages: list[Passage]
    more_parts: int  # that there was no room for
    follows: bool  # it needs no heading
    compactions: list[Compaction]
    skipped_calls: list[Message]  # the message of each


def around(outline: Outline, page: Sequence[Message]) -> Turns:
    transcript = outline.transcript
    starts = [position for position, message in enumerate(transcript.messages) if message.speaks]
    on_page = [bisect_right(starts, transcript.positions[message.slot]) - 1 for message in page] or [0]
    first = max(0, min(on_page[0] - MOST_TURNS // 2, len(starts) - MOST_TURNS))
    messages = [transcript.messages[position] for position in starts]
    listed = messages[first : first + MOST_TURNS]
    compacted = {bisect_right(starts, compaction.position - 1) for compaction in transcript.compactions}
    shown = [
        Turn(n + 1, message, words, n in on_page, n in compacted)
        for n, (message, words) in enumerate(zip(listed, _words(outline, listed), strict=True), first)
    ]
    return Turns(
        shown, len(starts), messages[first - 1] if first else None, next(iter(messages[first + MOST_TURNS :]), None)
    )


@lru_cache(maxsize=8)
def conversation(outline: Outline) -> list[Message]:
    """The messages in which the user or the agent says something, in a tool's call or result too."""
    messages = outline.transcript.messages
    plain = {message.seq for message in messages if message.speaks or (message.role == "assistant" and message.spoken)}
    doubtful = [m for m in messages if m.seq not in plain and any(_may_speak(m, part) for part in m.parts)]
    speaking = plain.union(message.seq for message in _with_dialogue(outline, doubtful))
    return [message for message in messages if message.seq in speaking]


def rows(
    outline: Outline,
    page: Sequence[Message],
    before: Message | None,
    only_dialogue: bool,
    match: SearchMatch | None = None,
) -> list[TranscriptRow]:
    """`before` is the last message of the page before."""
    transcript = outline.transcript
    room = CONVERSATION_CHARS if only_dialogue else reader.PAGE_CHARS
    last = transcript.positions[before.slot] if before else -1
    found = list[TranscriptRow]()
    for message, passages in zip(page, reader.read(outline, page, room, match), strict=True):
        position = transcript.positions[message.slot]
        compactions = [each for each in transcript.compactions if last < each.position <= position]
        between = transcript.messages[max(last, 0) : position] if only_dialogue else []
        calls = [earlier for earlier in between for part in earlier.parts if part.kind == "call"]
        follows = _follows(message, found[-1].message if found and not compactions else None)
        shown = reader.dialogue_of(passages) if only_dialogue else passages
        found.append(TranscriptRow(message, shown, len(message.parts) - len(passages), follows, compactions, calls))
        last = position
    return found


def _follows(message: Message, before: Message | None) -> bool:
    """Whether it is the rest of a reply, or each of its parts names its own speaker."""
    if message.role == "assistant":
        return before is not None and before.role == "assistant"
    return message.role != "system" and (message.paired or all(part.injected for part in message.parts))


def _may_speak(message: Message, part: Part) -> bool:
    if part.kind == "result":
        return part.error or part.tool in speakers.RESULTS
    return part.injected or message.role == "system" or (part.kind == "call" and part.tool in speakers.CALLS)


def _with_dialogue(outline: Outline, messages: list[Message]) -> Iterator[Message]:
    for some in sliced(messages, READ):
        spoken = zip(some, reader.dialogue(outline, some), strict=True)
        yield from (message for message, said in spoken if said)


def _words(outline: Outline, messages: list[Message]) -> list[str]:
    spoken = reader.dialogue(outline, messages)
    return [clean(excerpt(" ".join(each.text for each in said), TURN_CHARS)) for said in spoken]
