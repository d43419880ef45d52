"""What each reply took from earlier history, so that a simulation can tell when a policy would have hidden it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from sessions.engine.actions import action_of, acts_in_text, ends_in_action, unnumbered
from sessions.engine.messages import Block, Message, Part, Texts
from sessions.engine.names import names_in
from sessions.engine.surface import Surface
from sessions.engine.tiers import BATCH

DISTINCT_LINE = 24  # characters; a shorter line, such as a closing bracket, can be written without having been seen
NeedKind = Literal["name", "line"]


class Lack(Struct, frozen=True):
    """A name that a call used, or a line that an edit quoted, which was in history and not in the prompt."""

    kind: NeedKind
    text: str
    source: int  # the seq of the latest message that held it


class Needs:
    """Worked out once for a history, and good for any policy. `given` is text that never leaves: the system prompt."""

    def __init__(self, history: Sequence[Message], texts: Texts, given: str = "") -> None:
        self._used: dict[int, list[tuple[NeedKind, str, int]]] = {}  # with the number of sources before that reply
        self._sources = defaultdict[str, list[tuple[Message, Part]]](list)
        replies = list(_read([message for message in history if message.role == "assistant"], texts))
        in_text = acts_in_text([blocks for _, blocks in replies])
        uses = {message.seq: _uses(blocks, in_text) for message, blocks in replies}
        names = {text for use in uses.values() for text, kind in use.items() if kind == "name"} - names_in(given)
        lines = {text for use in uses.values() for text, kind in use.items() if kind == "line"}
        for message, blocks in _read(history, texts):
            if use := uses.get(message.seq):
                known = sorted(text for text in use if text in self._sources)
                self._used[message.seq] = [(use[text], text, len(self._sources[text])) for text in known]
            for part, block in zip(message.parts, blocks, strict=True):
                for text in _held(block, names, lines):
                    self._sources[text].append((message, part))

    def lacking(self, reply: Sequence[Message], surface: Surface) -> list[Lack]:
        """What the model would not have seen, had it been asked for this reply on this surface."""
        ledger, lacks = surface.ledger, []
        # Of a reply in several messages, each may use what an earlier one brought in.
        for kind, text, count in (use for message in reply for use in self._used.get(message.seq, ())):
            sources = self._sources[text]
            for n in reversed(range(count)):
                message, part = sources[n]
                if message.slot not in ledger.covered and not (part.kind != "call" and part.item in ledger.released):
                    break
            else:
                if not any(text in fold.text for fold in ledger.folds):
                    lacks.append(Lack(kind, text, sources[count - 1][0].seq))
        return lacks


def _read(messages: Sequence[Message], texts: Texts) -> Iterator[tuple[Message, list[Block]]]:
    for at in range(0, len(messages), BATCH):
        yield from zip(messages[at : at + BATCH], texts.read(messages[at : at + BATCH]), strict=True)


def _uses(reply: list[Block], in_text: bool) -> dict[str, NeedKind]:
    calls = reply[-1:] if in_text and ends_in_action(reply) else [block for block in reply if block.kind == "call"]
    uses: dict[str, NeedKind] = {}
    for action in map(action_of, calls):
        uses |= dict.fromkeys(names_in(action.text), "name")
        quoted = (line.strip() for edit in action.edits for line in edit.old.split("\n"))
        uses |= {line: "line" for line in quoted if len(line) >= DISTINCT_LINE}
    return uses


def _held(block: Block, names: set[str], lines: set[str]) -> set[str]:
    if block.kind == "call":
        action = action_of(block)
        text, listing = action.text, "\n".join(f"{edit.old}\n{edit.new}" for edit in action.edits)
    elif block.kind in ("text", "result"):
        text, listing = block.text, unnumbered(block.text) if lines else ""
    else:
        return set()
    return names.intersection(names_in(text)) | lines.intersection(map(str.strip, listing.split("\n")))
