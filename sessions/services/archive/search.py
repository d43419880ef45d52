"""Literal, case-insensitive search over a session's archive."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from django.db.models import QuerySet
from more_itertools import chunked, sliced
from msgspec import Struct

from sessions import models
from sessions.engine.history.messages import Block, Message, Part, clean
from sessions.services.archive import contents
from sessions.services.archive.snapshots import Snapshot

SNIPPET = 160
LEAD = 50
SCANNED = 500  # messages at once
READ = 25  # messages at once


class Snippet(Struct, frozen=True):
    before: str
    match: str
    after: str
    offset: int  # of the match, in code points


class Hit(Struct, frozen=True):
    message: Message
    place: int  # of the part in the message
    snippet: Snippet

    @property
    def part(self) -> Part:
        return self.message.parts[self.place]


def folded(query: str) -> str:
    """As search texts are stored."""
    return clean(query).casefold()


def containing(messages: QuerySet[models.Message], query: str, *columns: str) -> list[tuple[Any, ...]]:
    """These columns of those that match."""
    wanted = [spelling.encode() for spelling in _spellings(query)]
    scanned = messages.values_list("content__searched", *columns)
    return [row[1:] for row in scanned if any(map(contents.searched(row[0]).__contains__, wanted))]


def matches(text: str, query: str) -> Iterator[tuple[int, int]]:
    """Where each starts and ends in a clean text."""
    searched = text.casefold()
    ends = list[int]()
    for found in re.finditer("|".join(map(re.escape, _spellings(query))), searched):
        if len(searched) == len(text):
            yield found.span()
        else:  # a letter such as ß folds to two
            ends = ends or list(accumulate(len(char.casefold()) for char in text))
            yield bisect_right(ends, found.start()), bisect_left(ends, found.end()) + 1


def snippet(block: Block, query: str) -> Snippet | None:
    text = clean(contents.readable(block))
    if not (span := next(matches(text, query), None)):
        return None
    start, end = span
    first = max(0, start - LEAD)
    return Snippet(text[first:start], text[start:end], text[end : first + SNIPPET], start)


def hits(
    snapshot: Snapshot, query: str, wanted: Callable[[Message, Part], bool], first: int = 0, last: int | None = None
) -> Iterator[Hit]:
    """Oldest first among seqs `first` to `last`, one for each item. What the client has pruned is found as well."""
    archive = snapshot.surface.ledger.archive
    last = len(snapshot.archive.content_ids) - 1 if last is None else last
    seen = set[tuple[int, int]]()
    for seqs in chunked(_matching(snapshot.session_id, query, first, last), READ):
        messages = [archive[seq] for seq in seqs if any(wanted(archive[seq], part) for part in archive[seq].parts)]
        for message, blocks in zip(messages, snapshot.archive.read(messages), strict=True):
            for place, (part, block) in enumerate(zip(message.parts, blocks, strict=True)):
                known = (message.slot, part.item) in seen
                if not known and wanted(message, part) and (found := snippet(block, query)):
                    seen.add((message.slot, part.item))
                    yield Hit(message, place, found)


def _matching(session_id: int, query: str, first: int, last: int) -> Iterator[int]:
    stored = models.Message.objects.filter(session_id=session_id).order_by("seq")
    for seqs in sliced(range(first, last + 1), SCANNED):
        yield from (seq for (seq,) in containing(stored.filter(seq__range=(seqs[0], seqs[-1])), query, "seq"))


def _spellings(query: str) -> list[str]:
    """Nobody can see which line ends a text has, so a query's match both kinds."""
    wanted = folded(query)
    unix = wanted.replace("\r\n", "\n")
    return list(dict.fromkeys([wanted, unix, unix.replace("\n", "\r\n")]))
