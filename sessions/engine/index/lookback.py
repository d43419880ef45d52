"""The calls that a working index tells of, each with its output. Their number is bounded, so planning time is too."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from msgspec import Struct

from sessions.engine.conditions.cuts import Selection
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import item_id
from sessions.engine.history.ledger import Ledger
from sessions.engine.history.messages import Message
from sessions.engine.history.quotes import moment, word
from sessions.engine.index.actions import Action, acts_in_text, ends_in_action
from sessions.engine.index.part_texts import Extract, Extracts

STEPS = 400  # well past the age at which even a brief is worth its place
SAMPLE = 200  # messages that show whether an agent writes its commands as text
FRAME_CHARS = 6  # by which a program's outputs start or end alike
AT_ONCE = 2.0  # seconds, within which no person answers


class Call(Struct, gc=False):
    """A tool call, or a command written as text."""

    request: Extract
    age: int  # in steps
    folded: bool
    before_cut: bool  # it is folded, or stays as sent among what is
    output: Extract | None = None

    @property
    def item(self) -> int:
        return self.request.part.item

    @property
    def id(self) -> str:
        return item_id("assistant", self.request.part)

    @property
    def tool(self) -> str:
        return self.request.part.tool

    @property
    def action(self) -> Action:
        return self.request.action

    @property
    def failed(self) -> bool:
        return self.output is not None and self.output.failed

    @property
    def label(self) -> str:
        """What every quotation of a call must carry: its item and its time."""
        label = " ".join(filter(None, (self.id, word(self.tool), moment(self.request.message.at))))
        if self.output and self.output.part.item != self.item:  # a command written as text has an answer of its own
            label += f", answered by {item_id(self.output.message.role, self.output.part)}"
        return label


class Lookback(Struct):
    """Oldest first, the tail included."""

    messages: list[Message]
    ages: dict[int, int]  # of those messages in steps, by seq
    folded: set[int]  # the slots that the fold hides
    calls: list[Call]


def look_back(situation: Situation, selection: Selection, extracts: Extracts) -> Lookback:
    """The latest steps, all that is not folded yet, and the steps that the last fold named as open work."""
    line = situation.surface.line
    age_of = ages(line, situation.surface.ledger)
    messages = [message for message in line if message.seq in age_of and not message.deleted]
    in_text = commands_in_text(line, extracts)
    tail = {message.seq for message in selection.tail}
    calls: list[Call] = []
    waiting: dict[str, Call] = {}  # by call id; a command written as text has none, and waits under ""
    for message, parts in zip(messages, extracts.of(messages), strict=True):
        for extract in parts:
            part = extract.part
            if part.kind == "call" or (in_text and extract is parts[-1] and _is_command(extract)):
                waiting[part.call] = Call(
                    extract, age_of[message.seq], message.slot in selection.slots, message.seq not in tail
                )
                calls.append(waiting[part.call])
            elif part.call in waiting and (part.kind == "result" or message.role == "user"):
                waiting.pop(part.call).output = extract
    return Lookback(messages, age_of, selection.slots, calls)


def commands_in_text(line: Sequence[Message], extracts: Extracts) -> bool:
    """Whether this agent writes its commands as text, and gets their output back as user messages."""
    recent = list(islice((message for message in reversed(line) if message.role != "system"), SAMPLE))
    if any(message.paired for message in recent):
        return False
    replies = extracts.of([message for message in recent if message.role == "assistant"])
    inputs = extracts.of([message for message in recent if message.role != "assistant"])
    return acts_in_text([[extract.block for extract in reply] for reply in replies]) and _from_a_program(inputs, recent)


def _from_a_program(inputs: list[list[Extract]], newest_first: list[Message]) -> bool:
    """A person's chat can end every reply in code too. A program answers in a set frame, or at once."""
    texts = [parts[-1].text.strip() for parts in inputs if parts]
    frames = Counter(text[:FRAME_CHARS] for text in texts) | Counter(text[-FRAME_CHARS:] for text in texts)
    pauses = [answer.at - reply.at for answer, reply in pairwise(newest_first) if reply.role == "assistant"]
    return 2 * max(frames.values(), default=0) > len(texts) or 2 * sum(0 < p < AT_ONCE for p in pauses) > len(pauses)


def _is_command(extract: Extract) -> bool:
    return extract.message.role == "assistant" and (ends_in_action([extract.block]) or "```" in extract.text)


def ages(line: Sequence[Message], ledger: Ledger) -> dict[int, int]:
    """Returns the age in steps, by seq, of each message that a fold looks at."""
    aged = list(_newest_first(line))
    open_items = {item for fold in ledger.folds[-1:] for item in fold.open_items}
    open_steps = set[int]()
    if open_items:
        open_steps = {age for message, age in aged if any(part.item in open_items for part in message.parts)}
    return {m.seq: age for m, age in aged if age < STEPS or m.slot not in ledger.covered or age in open_steps}


def _newest_first(line: Sequence[Message]) -> Iterator[tuple[Message, int]]:
    age = 0
    replying = False
    for message in reversed(line):
        age += replying and message.role != "assistant"
        replying = message.role == "assistant"
        yield message, age
