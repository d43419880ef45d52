"""What each reply took from earlier history, so that a simulation can tell when a policy would have hidden it."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from sessions.engine.history.ledger import Ledger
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
        self._used: dict[int, list[tuple[NeedKind, str, Extract]]] = {}  # with the latest part that held it before
        self._held: dict[int, list[tuple[Extract, set[str]]]] = {}  # of all that any reply uses
        messages = list(zip(history, extracts.of(history), strict=True))
        replies = {message.seq: parts for message, parts in messages if message.role == "assistant"}
        in_text = acts_in_text([[extract.block for extract in parts] for parts in replies.values()])
        uses = {seq: _uses(parts, in_text) for seq, parts in replies.items()}
        names = {text for use in uses.values() for text, kind in use.items() if kind == "name"} - names_in(given)
        lines = {text for use in uses.values() for text, kind in use.items() if kind == "line"}
        latest: dict[str, Extract] = {}
        for message, parts in messages:
            use = uses.get(message.seq, {})
            self._used[message.seq] = [(use[text], text, latest[text]) for text in sorted(use.keys() & latest.keys())]
            self._held[message.seq] = [
                (extract, (names & extract.names) | (lines & extract.lines)) for extract in parts
            ]
            for extract, texts in self._held[message.seq]:
                latest.update(dict.fromkeys(texts, extract))

    def lacking(self, reply: Sequence[Message], surface: Surface) -> list[Lack]:
        """What the model would not have seen, had it been asked for this reply on this surface."""
        ledger = surface.ledger
        used = (use for message in reply for use in self._used[message.seq])
        lacks = [Lack(kind, text, latest.message.seq) for kind, text, latest in used if not _is_shown(latest, ledger)]
        if not lacks:
            return []
        unseen = {lack.text for lack in lacks}
        for piece in surface.pieces:
            for extract, texts in self._held[piece.message.seq] if piece.message else ():
                if not unseen.isdisjoint(texts) and _is_shown(extract, ledger):
                    unseen -= texts
        for section in reversed(ledger.sections):
            unseen = {text for text in unseen if text not in section.text}
        return [lack for lack in lacks if lack.text in unseen]


def _is_shown(extract: Extract, ledger: Ledger) -> bool:
    released = extract.part.kind != "call" and extract.part.item in ledger.released
    slot = extract.message.slot
    return slot not in ledger.covered and slot not in ledger.omitted and not released


def _uses(reply: list[Extract], in_text: bool) -> dict[str, NeedKind]:
    acts = in_text and ends_in_action([extract.block for extract in reply])
    uses: dict[str, NeedKind] = {}
    for call in reply[-1:] if acts else [extract for extract in reply if extract.part.kind == "call"]:
        uses |= dict.fromkeys(names_in(call.action.text) if acts else call.names, "name")
        uses |= {line: "line" for edit in call.action.edits for line in edit.quoted}
    return uses
