"""The items that a branch's requests carried, and how one request differs from the last."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from msgspec import Struct

from sessions.engine.history.ledger import Section
from sessions.engine.history.messages import Message, Part, label
from sessions.engine.history.surface import Surface
from sessions.engine.insights.causes import THINKING, Account, Causes, Place
from sessions.engine.insights.playback import Sent
from sessions.engine.insights.sheets import ClientChange

Keyed = Iterator[tuple[Hashable, "PromptItem"]]
SHOWN_CHARS = 120  # of a command or a line of the system prompt, enough to recognise it
OUR_NOTES = Account("foldctl", "notes")


class PromptItem(Struct, frozen=True, gc=False):
    account: Account
    tokens: float
    place: Place | None = None  # if it is part of a message
    part: Part | None = None


class Definition(NamedTuple):
    """A block of a request's head."""

    account: Account
    tokens: int
    tool: str
    text: str


class Prompt:
    """A branch's latest request. Following one that extends it takes only what is new."""

    def __init__(self, causes: Causes, thoughts: dict[Place, float]) -> None:
        self.head: Sequence[Definition] = ()
        self._causes = causes
        self._thoughts = thoughts
        self._items: dict[Hashable, PromptItem] = {}
        self._sent: Sent | None = None
        self._length = 0
        self._dropped: set[Hashable] = set()  # still in history, but no longer billed

    def follow(self, head: Sequence[Definition], sent: Sent) -> tuple[list[PromptItem], list[PromptItem]]:
        """Returns the items that came and those that went. A `sent` that is the same object has only grown."""
        before = self._items
        found: Iterable[tuple[Hashable, PromptItem]]
        if extends := sent is self._sent and head == self.head:
            found = self._of_messages(sent, self._length)
        else:
            self._items = {}
            found = chain(_of_head(head, sent), self._of_messages(sent, 0))
        came = []
        for key, item in found:
            if key in before:
                self._items[key] = before[key]
            elif key not in self._dropped:
                self._items[key] = item
                came.append(item)
        self.head = head
        self._sent = sent
        self._length = len(sent.pieces if isinstance(sent, Surface) else sent)
        if extends:
            return came, []
        return came, [item for key, item in before.items() if key not in self._items]

    def drop(self, unbilled: Callable[[PromptItem], bool]) -> list[PromptItem]:
        keys = [key for key, item in self._items.items() if unbilled(item)]
        self._dropped.update(keys)
        return [self._items.pop(key) for key in keys]

    def _of_messages(self, sent: Sent, start: int) -> Keyed:
        if not isinstance(sent, Surface):
            for message in sent[start:]:
                yield from self._of_parts(message, message.parts)
            return
        for piece in sent.pieces[start:]:
            if piece.message is None:
                account = Account("foldctl", "folds") if isinstance(piece.ours, Section) else OUR_NOTES
                yield piece.ours, PromptItem(account, piece.tokens)
                continue
            shown = sent.shown(piece)
            yield from self._of_parts(piece.message, shown)
            if piece.rewrite and (placeholders := piece.tokens - sum(part.tokens for part in shown)):
                yield (piece.message.seq, piece.rewrite), PromptItem(OUR_NOTES, placeholders)

    def _of_parts(self, message: Message, shown: list[Part]) -> Keyed:
        for number, part in enumerate(message.parts):
            if shown is message.parts or part in shown:
                place = message.seq, number
                account = self._causes.account(message, place, self._items)
                yield place, PromptItem(account, self._thoughts.get(place, part.tokens), place, part)


def _of_head(head: Sequence[Definition], sent: Sent) -> Keyed:
    seen = Counter[str]()
    for each in head:
        seen[each.text] += 1
        yield (each.text, seen[each.text]), PromptItem(each.account, each.tokens)
    if isinstance(sent, Surface) and (tools := sent.ledger.tools):
        yield "tools", PromptItem(Account("foldctl", "tools"), tools.tokens)


def reworded(came: Sequence[PromptItem], went: Sequence[PromptItem]) -> float:
    """The tokens of the head that were sent before too, in a block that has since changed a little."""
    sizes = Counter[Account](), Counter[Account]()
    for size, items in zip(sizes, (came, went), strict=True):
        for item in items:
            if item.place is None and item.account.cause != "foldctl":
                size[item.account] += round(item.tokens)
    return (sizes[0] & sizes[1]).total()


def change_between(
    before: Sequence[Definition], after: Sequence[Definition], went: Sequence[PromptItem]
) -> ClientChange | None:
    """Returns the first difference between two requests, in a cache's order: tools, system prompt, messages."""
    old, new = ({each.tool: each.text for each in head if each.tool} for head in (before, after))
    if list(old.items()) != list(new.items()):
        added = tuple(label(name) for name in new if name not in old)
        removed = tuple(label(name) for name in old if name not in new)
        return ClientChange("tools", added, removed, tuple(label(n) for n in new if old.get(n, new[n]) != new[n]))
    texts = ("\n".join(each.text for each in head if not each.tool).split("\n") for head in (before, after))
    for was, now in zip_longest(*texts):
        if was != now:
            return ClientChange("system", *_differing(now or "", was or ""))
    if first_edited(went) is None:
        return None
    return ClientChange("history")


def first_edited(went: Sequence[PromptItem]) -> int | None:
    """The seq of the first message that lost something. Thinking goes without the client's doing."""
    return next((item.place[0] for item in went if item.place and item.account != THINKING), None)


def _differing(*lines: str) -> list[tuple[str, ...]]:
    """Returns an excerpt of each line, around the first place where the lines differ."""
    same = next((n for n, chars in enumerate(zip(*lines, strict=False)) if len(set(chars)) > 1), min(map(len, lines)))
    start = max(0, same - SHOWN_CHARS // 2)
    return [("…" * (start > 0) + label(line[start:], SHOWN_CHARS),) if line else () for line in lines]
