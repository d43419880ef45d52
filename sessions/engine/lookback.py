"""The part of history that a working index is made from. Its size is bounded, so planning time is too."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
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
STEPS = 600
OUTPUT_TOKENS, REPLY_TOKENS, USER_TOKENS = 160_000, 150_000, 100_000
USER_MESSAGES = 1_000
ONE_MESSAGE = 60_000  # tokens; no more of one is looked at, so a giant does not use up the look-back


class Item(Struct):
    gist: Gist
    voice: Voice
    age: int  # in steps
    folded: bool
    call: Gist | None = None  # that an output answers
    failed: bool = False  # a call whose result is an error, or that result

    @property
    def id(self) -> str:
        return item_id(self.gist.message.role, self.gist.part)

    @property
    def label(self) -> str:
        """What every quotation of a tool's output must carry: its item and its time."""
        return " ".join(filter(None, (self.id, word(self.gist.part.tool), moment(self.gist.message.at))))


def look_back(situation: Situation, selection: Selection, gists: Gists) -> list[Item]:
    """Oldest first, the tail included. What was released stays out, as does traffic with the context tools."""
    line, gone = situation.surface.line, situation.surface.ledger.released.keys() | situation.queued
    ages = dict(_ages(line))
    recent = [message for message in reversed(line[-len(ages) :]) if message.role != "system"]
    replies = _newest((message for message in recent if message.role == "assistant"), REPLY_TOKENS)
    in_text = acts_in_text([[gist.block for gist in reply] for reply in gists.of(replies)])
    wanted = replies + _newest((message for message in recent if message.role != "assistant"), OUTPUT_TOKENS)
    if not in_text:
        wanted += _newest(islice((message for message in reversed(line) if message.speaks), USER_MESSAGES), USER_TOKENS)
    seqs, folded = {message.seq for message in wanted}, {message.seq for message in selection.covered}
    messages = [message for message in line if message.seq in seqs]
    errors = {part.item for message in recent for part in message.parts if part.error}
    items: list[Item] = []
    calls: dict[str, Gist] = {}
    for message, parts in zip(messages, gists.of(messages), strict=True):
        for gist in parts:
            part = gist.part
            voice = _voice(gist, in_text and gist is parts[-1], calls)
            if voice == "call":
                calls[part.call] = gist
            elif voice == "agent":
                calls.pop("", None)
            hidden = part.injected or part.tool in CONTROL_TOOLS or (voice == "output" and part.item in gone)
            if part.item and not hidden:
                call = calls.get(part.call) if voice == "output" else None
                failed = part.item in errors
                items.append(Item(gist, voice, ages.get(message.seq, STEPS), message.seq in folded, call, failed))
    return items


def _voice(gist: Gist, may_act: bool, calls: dict[str, Gist]) -> Voice:
    """A command written as text has no call id, so it is filed under ""."""
    if gist.part.kind != "text":
        return "call" if gist.part.kind == "call" else "output"
    if gist.message.role == "assistant":
        return "call" if may_act and ends_in_action([gist.block]) else "agent"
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
