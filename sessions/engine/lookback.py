"""The part of history that a working index's notes are made from. Its size is bounded, so planning time is too."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import Literal

from msgspec import Struct

from sessions.engine.actions import acts_in_text, ends_in_action
from sessions.engine.cuts import Selection
from sessions.engine.gists import Gist, Gists
from sessions.engine.items import CONTROL_TOOLS, item_id
from sessions.engine.messages import Message
from sessions.engine.quoting import moment, word
from sessions.engine.situation import Situation

Voice = Literal["user", "agent", "call", "output"]
STEPS = 400
OUTPUT_TOKENS, REPLY_TOKENS = 160_000, 150_000
FRAME_CHARS, AT_ONCE = 6, 2.0  # characters; seconds
RECEIPT_TOKENS = 200  # a shorter input is always looked at
ONE_MESSAGE = 60_000  # tokens; no more of one is looked at, so a giant does not use up the look-back


class Item(Struct, gc=False):
    gist: Gist
    voice: Voice
    age: int  # in steps
    folded: bool
    before_cut: bool
    call: Gist | None = None  # that an output answers
    failed: bool = False  # a call whose result is an error, or that result

    @property
    def id(self) -> str:
        return item_id(self.gist.message.role, self.gist.part)

    @property
    def own(self) -> bool:
        """Whether the user or the agent wrote it."""
        return self.voice != "output"

    @property
    def label(self) -> str:
        """What every quotation of a tool's output must carry: its item and its time."""
        return " ".join(filter(None, (self.id, word(self.gist.part.tool), moment(self.gist.message.at))))


def look_back(situation: Situation, selection: Selection, gists: Gists) -> list[Item]:
    """Oldest first, the tail included. What was released stays out, as does traffic with the context tools."""
    line, gone = situation.surface.line, situation.surface.ledger.released.keys() | situation.queued
    ages = dict(_ages(line))
    recent, replies, inputs = _recent(line, len(ages))
    in_text = commands_in_text(line, gists)
    seqs = {message.seq for message in replies + inputs}
    if in_text:  # an output whose command is out of sight would pass for the user's words
        seqs -= {message.seq for message in takewhile(lambda m: m not in replies[-1:], reversed(recent))}
    else:
        short = (message for message in recent if message.role != "assistant" and message.tokens < RECEIPT_TOKENS)
        seqs.update(message.seq for message in (*short, *filter(lambda message: message.speaks, recent)))
    messages = [message for message in reversed(recent) if message.seq in seqs]
    folded = {message.seq for message in selection.covered}
    tail = {message.seq for message in selection.tail}
    read = gists.of(messages)
    errors = {part.item for message in recent for part in message.parts if part.error}
    errors.update(gist.part.item for parts in read for gist in parts if gist.part.kind == "result" and gist.failed)
    items: list[Item] = []
    calls: dict[str, Gist] = {}
    for message, parts in zip(messages, read, strict=True):
        for gist in parts:
            part = gist.part
            voice = _voice(gist, in_text and gist is parts[-1], calls)
            if voice == "call":
                calls[part.call] = gist
            elif voice == "agent":
                calls.pop("", None)
            hidden = part.tool in CONTROL_TOOLS or (voice == "output" and part.item in gone)
            if part.item and not hidden and not part.injected:
                call = calls.get(part.call) if voice == "output" else None
                place = message.seq in folded, message.seq not in tail
                items.append(Item(gist, voice, ages[message.seq], *place, call, part.item in errors))
    return items


def commands_in_text(line: Sequence[Message], gists: Gists) -> bool:
    """Whether this agent writes its commands as text, and gets their output back as user messages."""
    recent, replies, inputs = _recent(line, sum(1 for _ in _ages(line)))
    if any(message.paired for message in recent):
        return False
    acts = acts_in_text([[gist.block for gist in reply] for reply in gists.of(replies)])
    return acts and _from_a_program(gists.of(inputs), recent)


def _recent(line: Sequence[Message], count: int) -> tuple[list[Message], list[Message], list[Message]]:
    """The last messages, newest first; and of those, the replies and the inputs that are looked at."""
    recent = [message for message in reversed(line[-count:]) if message.role != "system"]
    replies = _newest((message for message in recent if message.role == "assistant"), REPLY_TOKENS)
    inputs = _newest((message for message in recent if message.role != "assistant"), OUTPUT_TOKENS)
    return recent, replies, inputs


def _from_a_program(inputs: list[list[Gist]], newest_first: list[Message]) -> bool:
    """A person's chat can end every reply in code too. A program answers in a set frame, or at once."""
    texts = [parts[-1].text.strip() for parts in inputs if parts]
    frames = Counter(text[:FRAME_CHARS] for text in texts) | Counter(text[-FRAME_CHARS:] for text in texts)
    pauses = [answer.at - reply.at for answer, reply in pairwise(newest_first) if reply.role == "assistant"]
    return 2 * max(frames.values(), default=0) > len(texts) or 2 * sum(0 < p < AT_ONCE for p in pauses) > len(pauses)


def _voice(gist: Gist, may_act: bool, calls: dict[str, Gist]) -> Voice:
    """A command written as text has no call id, so it is filed under ""."""
    if gist.part.kind != "text":
        return "call" if gist.part.kind == "call" else "output"
    if gist.message.role == "assistant":
        return "call" if may_act and (ends_in_action([gist.block]) or "```" in gist.text) else "agent"
    return "user" if gist.message.role == "user" and "" not in calls else "output"


def _ages(line: Sequence[Message]) -> Iterator[tuple[int, int]]:
    age, replying = 0, False
    for message in reversed(line):
        age += replying and message.role != "assistant"
        replying = message.role == "assistant"
        if age >= STEPS:
            return
        yield message.seq, age


def _newest(messages: Iterable[Message], tokens: int) -> list[Message]:
    taken = []
    for message in messages:
        if tokens <= 0:
            break
        taken.append(message)
        tokens -= min(message.tokens - message.thinking, ONE_MESSAGE)
    return taken
