"""The text of each part of a message, with the names and edits in it, each worked out once."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar, TypeVarTuple

from more_itertools import sliced

from sessions.engine.history import outcomes
from sessions.engine.history.messages import ATTACHMENTS, Block, Message, Part, Role, Texts
from sessions.engine.history.quotes import CLOSE, plain
from sessions.engine.history.speech import TaskEvent, Utterance
from sessions.engine.index.actions import Action, action_of
from sessions.engine.index.listings import distinct_lines, without_numbers
from sessions.engine.index.names import names_in

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

BATCH = 200  # messages asked for at once
MAIN_KINDS = ("text", "call", "result")
LONGEST_OUTPUT = 200_000  # characters of one result that are looked at


class Extract:
    """One text, call or result. Each view of it is worked out when first asked for."""

    def __init__(self, message: Message, part: Part, block: Block) -> None:
        self.message = message
        self.part = part
        self.block = block

    @cached_property
    def action(self) -> Action:
        return action_of(self.block)

    @cached_property
    def text(self) -> str:
        if self.block.kind == "call":
            return self.action.text
        return plain(self.block.text[:LONGEST_OUTPUT]) if self.block.kind == "result" else self.block.text

    @cached_property
    def failed(self) -> bool:
        return self.part.error or outcomes.failed(self.block)

    @cached_property
    def names(self) -> set[str]:
        return names_in(self.text[:LONGEST_OUTPUT])

    @cached_property
    def lines(self) -> set[str]:
        """The distinct lines of a file that it lists, or that its edits quote or write."""
        if self.block.kind != "call":
            return distinct_lines(without_numbers(self.text)[0].split("\n"))
        return distinct_lines(line for edit in self.action.edits for line in f"{edit.old}\n{edit.new}".split("\n"))


class Extracts:
    """`Texts` that remember what they have taken apart. Pass the same one to many plans over the same archive."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._counts: dict[str, int] = {}
        self._known: dict[int, list[Extract]] = {}
        self._worded: dict[int, dict[int, Extract]] = {}
        self._results: dict[Hashable, Any] = {}

    @classmethod
    def around(cls, texts: Texts) -> "Extracts":
        return texts if isinstance(texts, Extracts) else cls(texts)

    def read(self, messages: Sequence[Message]) -> list[list[Block]]:
        return self._texts.read(messages)

    def count(self, text: str) -> int:
        """One index repeats much of the last, so each entry is counted once. A token ends with its line."""
        entries = _entries(text)
        self._counts |= {entry: self._texts.count(entry) for entry in entries if entry not in self._counts}
        return sum(map(self._counts.__getitem__, entries))

    def utterances(self, role: Role, block: Block, call: Block | None = None) -> list[Utterance]:
        return self._texts.utterances(role, block, call)

    def task_events(self, role: Role, block: Block, call: Block | None = None) -> list[TaskEvent]:
        return self._texts.task_events(role, block, call)

    def of(self, messages: Sequence[Message]) -> list[list[Extract]]:
        """Each message's texts, calls and results."""
        self._load(messages)
        return [self._known[message.seq] for message in messages]

    def worded(self, messages: Sequence[Message]) -> list[dict[int, Extract]]:
        """Each message's parts by their places, but for thinking and an attachment's bytes."""
        self._load(messages)
        return [self._worded[message.seq] for message in messages]

    def once(self, function: Callable[["Extracts", *Arguments], T], *arguments: *Arguments) -> T:
        """The function's result, worked out the first time that any plan asks for it."""
        key = function, arguments
        if key not in self._results:
            self._results[key] = function(self, *arguments)
        result: T = self._results[key]
        return result

    def _load(self, messages: Sequence[Message]) -> None:
        unread = [message for message in messages if message.seq not in self._known]
        for batch in sliced(unread, BATCH):
            for message, blocks in zip(batch, self._texts.read(batch), strict=True):
                worded = self._worded[message.seq] = {
                    place: Extract(message, part, block)
                    for place, (part, block) in enumerate(zip(message.parts, blocks, strict=True))
                    if part.kind != "thinking" and not (part.kind in ATTACHMENTS and block.data)
                }
                self._known[message.seq] = [each for each in worded.values() if each.part.kind in MAIN_KINDS]


def _entries(text: str) -> list[str]:
    *closed, last = text.split(CLOSE + "\n")
    return [*(f"{entry}{CLOSE}\n" for entry in closed), last]
