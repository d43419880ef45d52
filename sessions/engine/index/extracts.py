"""A message's content, taken apart for the working index and for simulation."""

from collections.abc import Sequence
from functools import cached_property

from more_itertools import sliced

from sessions.engine.history import outcomes
from sessions.engine.history.messages import Block, Message, Part, Role, Texts
from sessions.engine.history.quotes import CLOSE, plain
from sessions.engine.history.speech import Utterance
from sessions.engine.index.actions import Action, action_of
from sessions.engine.index.names import names_in
from sessions.engine.index.passages import Passage, passages_of

BATCH = 200  # messages asked for at once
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
    def density(self) -> float:
        """Tokens for each character of a passage. Line numbers and JSON escapes make the whole a little denser."""
        return 0.93 * self.part.tokens / (len(self.block.text) or 1)

    @cached_property
    def listed(self) -> list[Passage]:
        """The text as a listing of a file."""
        return passages_of(self.text[:LONGEST_OUTPUT], listing=True)

    @cached_property
    def written(self) -> list[list[Passage]]:
        """What each edit left in its file."""
        return [passages_of(edit.new[:LONGEST_OUTPUT], listing=False) for edit in self.action.edits]


class Extracts:
    """`Texts` that remember what they have taken apart. Pass the same one to many plans over the same archive."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._counts: dict[str, int] = {}
        self._known: dict[int, list[Extract]] = {}

    @classmethod
    def around(cls, texts: Texts) -> "Extracts":
        return texts if isinstance(texts, Extracts) else cls(texts)

    def read(self, messages: Sequence[Message]) -> list[list[Block]]:
        return self._texts.read(messages)

    def count(self, text: str) -> int:
        """One index repeats much of the last, so each entry is counted once. A token ends with its line."""
        *closed, last = text.split(CLOSE + "\n")
        entries = [*(f"{entry}{CLOSE}\n" for entry in closed), last]
        self._counts |= {entry: self._texts.count(entry) for entry in entries if entry not in self._counts}
        return sum(map(self._counts.__getitem__, entries))

    def utterances(self, role: Role, block: Block, call: Block | None = None) -> list[Utterance]:
        return self._texts.utterances(role, block, call)

    def of(self, messages: Sequence[Message]) -> list[list[Extract]]:
        unread = [message for message in messages if message.seq not in self._known]
        for batch in sliced(unread, BATCH):
            for message, blocks in zip(batch, self._texts.read(batch), strict=True):
                pairs = zip(message.parts, blocks, strict=True)
                self._known[message.seq] = [
                    Extract(message, p, b) for p, b in pairs if p.kind in ("text", "call", "result")
                ]
        return [self._known[message.seq] for message in messages]
