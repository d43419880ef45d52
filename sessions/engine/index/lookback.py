"""The part of history that a working index's notes are made from. Its size is bounded, so planning time is too."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import Literal

from more_itertools import ilen
from msgspec import Struct

from sessions.engine.conditions.cuts import Selection
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import CONTROL_TOOLS, item_id
from sessions.engine.history.messages import Message
from sessions.engine.history.quotes import moment, word
from sessions.engine.index.actions import acts_in_text, ends_in_action
from sessions.engine.index.part_texts import Extract, Extracts

Voice = Literal["user", "agent", "call", "output"]
STEPS = 400
OUTPUT_TOKENS = 160_000
REPLY_TOKENS = 150_000
FRAME_CHARS = 6
AT_ONCE = 2.0  # seconds
RECEIPT_TOKENS = 200  # a shorter input is always looked at
ONE_MESSAGE = 60_000  # tokens; no more of one is looked at, so a giant does not use up the look-back


class Item(Struct, gc=False):
    extract: Extract
    voice: Voice
    age: int  # in steps
    folded: bool
    before_cut: bool
    call: Extract | None = None  # that an output answers
    failed: bool = False  # a call whose result is an error, or that result

    @property
    def id(self) -> str:
        return item_id(self.extract.message.role, self.extract.part)

    @property
    def own(self) -> bool:
        """Whether the user or the agent wrote it."""
        return self.voice != "output"

    @property
    def label(self) -> str:
        """What every quotation of a tool's output must carry: its item and its time."""
        return " ".join(filter(None, (self.id, word(self.extract.part.tool), moment(self.extract.message.at))))


def look_back(situation: Situation, selection: Selection, extracts: Extracts) -> list[Item]:
    """Oldest first, the tail included. What was released stays out, as does traffic with the context tools."""
    line = situation.surface.line
    gone = situation.surface.ledger.released.keys() | situation.queued
    ages = {message.seq: age for message, age in _ages(line)}
    recent, replies, inputs = _recent(line, len(ages))
    in_text = commands_in_text(line, extracts)
    seqs = {message.seq for message in replies + inputs}
    if in_text:  # an output whose command is out of sight would pass for the user's words
        seqs -= {message.seq for message in takewhile(lambda m: m not in replies[-1:], reversed(recent))}
    else:
        short = (message for message in recent if message.role != "assistant" and message.tokens < RECEIPT_TOKENS)
        seqs.update(message.seq for message in (*short, *filter(lambda message: message.speaks, recent)))
    messages = [message for message in reversed(recent) if message.seq in seqs]
    tail = {message.seq for message in selection.tail}
    read = extracts.of(messages)
    errors = {part.item for message in recent for part in message.parts if part.error}
    errors.update(
        extract.part.item for parts in read for extract in parts if extract.part.kind == "result" and extract.failed
    )
    items: list[Item] = []
    calls: dict[str, Extract] = {}
    for message, parts in zip(messages, read, strict=True):
        for extract in parts:
            part = extract.part
            voice = _voice(extract, in_text and extract is parts[-1], calls)
            if voice == "call":
                calls[part.call] = extract
            elif voice == "agent":
                calls.pop("", None)
            hidden = part.tool in CONTROL_TOOLS or (voice == "output" and part.item in gone)
            if part.item and not hidden and not part.injected:
                call = calls.get(part.call) if voice == "output" else None
                place = message.slot in selection.slots, message.seq not in tail
                items.append(Item(extract, voice, ages[message.seq], *place, call, part.item in errors))
    return items


def commands_in_text(line: Sequence[Message], extracts: Extracts) -> bool:
    """Whether this agent writes its commands as text, and gets their output back as user messages."""
    if any(message.paired for message, _ in _ages(line) if message.role != "system"):
        return False
    recent, replies, inputs = _recent(line, ilen(_ages(line)))
    acts = acts_in_text([[extract.block for extract in reply] for reply in extracts.of(replies)])
    return acts and _from_a_program(extracts.of(inputs), recent)


def _recent(line: Sequence[Message], count: int) -> tuple[list[Message], list[Message], list[Message]]:
    """The last messages, newest first; and of those, the replies and the inputs that are looked at."""
    recent = [message for message in reversed(line[-count:]) if message.role != "system"]
    replies = _newest((message for message in recent if message.role == "assistant"), REPLY_TOKENS)
    inputs = _newest((message for message in recent if message.role != "assistant"), OUTPUT_TOKENS)
    return recent, replies, inputs


def _from_a_program(inputs: list[list[Extract]], newest_first: list[Message]) -> bool:
    """A person's chat can end every reply in code too. A program answers in a set frame, or at once."""
    texts = [parts[-1].text.strip() for parts in inputs if parts]
    frames = Counter(text[:FRAME_CHARS] for text in texts) | Counter(text[-FRAME_CHARS:] for text in texts)
    pauses = [answer.at - reply.at for answer, reply in pairwise(newest_first) if reply.role == "assistant"]
    return 2 * max(frames.values(), default=0) > len(texts) or 2 * sum(0 < p < AT_ONCE for p in pauses) > len(pauses)


def _voice(extract: Extract, may_act: bool, calls: dict[str, Extract]) -> Voice:
    """A command written as text has no call id, so it is filed under ""."""
    if extract.part.kind != "text":
        return "call" if extract.part.kind == "call" else "output"
    if extract.message.role == "assistant":
        return "call" if may_act and (ends_in_action([extract.block]) or "```" in extract.text) else "agent"
    return "user" if extract.message.role == "user" and "" not in calls else "output"


def _ages(line: Sequence[Message]) -> Iterator[tuple[Message, int]]:
    age = 0
    replying = False
    for message in reversed(line):
        age += replying and message.role != "assistant"
        replying = message.role == "assistant"
        if age >= STEPS:
            return
        yield message, age


def _newest(messages: Iterable[Message], tokens: int) -> list[Message]:
    taken = []
    for message in messages:
        if tokens <= 0:
            break
        taken.append(message)
        tokens -= min(message.tokens - message.thinking, ONE_MESSAGE)
    return taken
