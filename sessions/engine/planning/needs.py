"""What each reply took from earlier history, so that a simulation can tell when a policy would have hidden it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from sessions.engine.history.messages import Message
from sessions.engine.history.surface import Surface
from sessions.engine.index.actions import acts_in_text, ends_in_action
from sessions.engine.index.names import names_in
from sessions.engine.index.part_texts import Extract, Extracts

NeedKind = Literal["name", "line"]


class Lack(Struct, frozen=True):
    """A name that a call used, or a line that an edit quoted, which was in history and not in the prompt."""

    kind: NeedKind
    text: str
    source: int  # the seq of the latest message that held it


class Needs:
    """Worked out once for a history, and good for any policy. `given` is text that never leaves: the system prompt."""

    def __init__(self, history: Sequence[Message], extracts: Extracts, given: str = "") -> None:
        self._used: dict[int, list[tuple[NeedKind, str, int]]] = {}  # with the number of sources before that reply
        self._sources = defaultdict[str, list[Extract]](list)
        messages = list(zip(history, extracts.of(history), strict=True))
        replies = {message.seq: parts for message, parts in messages if message.role == "assistant"}
        in_text = acts_in_text([[extract.block for extract in parts] for parts in replies.values()])
        uses = {seq: _uses(parts, in_text) for seq, parts in replies.items()}
        names = {text for use in uses.values() for text, kind in use.items() if kind == "name"} - names_in(given)
        lines = {text for use in uses.values() for text, kind in use.items() if kind == "line"}
        for message, parts in messages:
            if use := uses.get(message.seq):
                known = sorted(text for text in use if text in self._sources)
                self._used[message.seq] = [(use[text], text, len(self._sources[text])) for text in known]
            for extract in parts:
                for text in (names & extract.names) | _held(extract, lines):
                    self._sources[text].append(extract)

    def lacking(self, reply: Sequence[Message], surface: Surface) -> list[Lack]:
        """What the model would not have seen, had it been asked for this reply on this surface."""
        ledger = surface.ledger
        lacks = []
        for kind, text, count in (use for message in reply for use in self._used.get(message.seq, ())):
            sources = self._sources[text]
            for n in reversed(range(count)):
                message = sources[n].message
                part = sources[n].part
                if message.slot not in ledger.covered and (part.kind == "call" or part.item not in ledger.released):
                    break
            else:
                if not any(text in section.text for section in reversed(ledger.sections)):
                    lacks.append(Lack(kind, text, sources[count - 1].message.seq))
        return lacks


def _uses(reply: list[Extract], in_text: bool) -> dict[str, NeedKind]:
    acts = in_text and ends_in_action([extract.block for extract in reply])
    uses: dict[str, NeedKind] = {}
    for call in reply[-1:] if acts else [extract for extract in reply if extract.part.kind == "call"]:
        uses |= dict.fromkeys(names_in(call.action.text) if acts else call.names, "name")
        uses |= {line: "line" for edit in call.action.edits for line in edit.quoted}
    return uses


def _held(extract: Extract, lines: set[str]) -> set[str]:
    if not lines:
        return set()
    if extract.part.kind != "call":
        return set().union(*(lines & passage.distinct for passage in extract.listed))
    written = (lines & passage.distinct for passages in extract.written for passage in passages)
    return set().union(*written, *(edit.quoted for edit in extract.action.edits))
