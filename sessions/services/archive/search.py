"""The one search, for the model, the pages, the commands, REST and MCP.

The word index and the filters only say which messages to read. Every hit comes from reading one, and messages that
neither covers yet are scanned.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, dropwhile, islice
from typing import Any, Literal, NamedTuple

from django.db.models import F, QuerySet
from more_itertools import chunked, map_reduce, unique_everseen
from msgspec import Struct

from sessions import models
from sessions.engine.history.items import item_id, role_of
from sessions.engine.history.messages import Block, Message, Part, clean
from sessions.engine.history.quotes import excerpt
from sessions.engine.index.actions import action_of
from sessions.engine.search import passages
from sessions.engine.search.passages import Excerpt, Weights
from sessions.engine.search.words import Text, Wording, folded, inner_terms, spellings
from sessions.services.archive import contents, search_filters, word_index
from sessions.services.archive.codecs import Blob, unpack
from sessions.services.archive.word_index import WordIndex

SNIPPET = 160  # characters of a literal hit
LEAD = 50  # of those, before the match
SUBJECT = 200  # characters of a file's name or a command
CALL_REACH = 24  # messages before a result, among which its call is looked for
SCANNED_WHOLE = 4_000  # messages; so few are scanned sooner than they are picked out of the index
LOOKED_UP = 250  # messages in one query
# These were chosen by how often one search brought back a fact that a recorded agent went on to use.
DIALOGUE = 1.5  # what the user or the agent said scores so many times as much
NEWEST = 0.3  # the newest of the passages that are compared scores this share more than the oldest
WEAKEST = 0.3  # of the best score; a passage with less is no hit, unless it is exact

Mode = Literal["best", "newest", "literal"]


class Row(NamedTuple):
    """A stored message that may have a hit."""

    id: int
    session: int
    content: int
    message: Message

    @classmethod
    def of(cls, pk: int, session_id: int, content_id: int, shape: Blob) -> "Row":
        return cls(pk, session_id, content_id, unpack(shape, Message))


class Hit(Struct, frozen=True):
    session: int
    message: Message
    place: int  # of the part in the message
    excerpt: Excerpt
    subject: str = ""  # the file or the command of a call or a result

    @property
    def part(self) -> Part:
        return self.message.parts[self.place]

    @property
    def name(self) -> str:
        """Its item's id without the § signs; empty if it is not an item."""
        return item_id(self.message.role, self.part).strip("§") if self.part.item else ""

    @property
    def role(self) -> str:
        return role_of(self.message.role, self.part)

    @property
    def speaker(self) -> str:
        """Its role, or "notice" for what the client wrote in the user's name."""
        return "notice" if self.part.injected and self.role == "user" else self.role


class Search(Struct, frozen=True, dict=True):
    """Where to look, and what a hit should be like."""

    sessions: QuerySet[models.Session]
    wants: Callable[[int, Message, Part], bool]  # given the session's id
    size: int  # characters of a passage
    per_part: int  # passages
    pool: int = 50  # messages that are read and compared at once
    favour: Callable[[Hit], float] = lambda hit: 1

    def find(self, query: str, mode: Mode) -> Iterator[Hit]:
        """The hits, each found only when it is asked for."""
        if mode == "literal":
            return self.literal(query)
        return self.best(query) if mode == "best" else self.newest(query)

    def literal(self, text: str, start: Sequence[int] = (), oldest_first: bool = False) -> Iterator[Hit]:
        """Each part that has the text. Sessions come by their last activity, and their messages newest first.

        `start` is the session and the seq to begin with.
        """
        rows = self._holding([folded(text)], start)
        for pool in chunked(reversed(list(rows)) if oldest_first else rows, self.pool):
            blocks = contents.blocks_of(row.content for row in pool)
            for row in pool:
                for place, block in self._wanted(row, blocks):
                    found = Text(clean(contents.readable(block)))
                    if span := next(found.exact(folded(text)), None):
                        first = max(0, span[0] - LEAD)
                        shown = Excerpt(found.text, first, max(span[1], first + SNIPPET), [span], span)
                        yield Hit(row.session, row.message, place, shown)

    def newest(self, query: str) -> Iterator[Hit]:
        """In the order of `literal`, the parts that have all the words. Of repeats, only the first is given."""
        wording = Wording.of(query)
        weights = dict.fromkeys(wording.terms, 1 / (len(wording.terms) or 1))
        rows = self._holding([*wording.required, *(term.root for term in wording.terms)])
        hits = (hit for pool in self._pools(rows, set()) for hit in self._read(pool, wording, weights))
        return unique_everseen((hit for hit in hits if _has_all(hit, wording)), _gist)

    def best(self, query: str) -> Iterator[Hit]:
        """Exact matches and then the passages with most of the words, a pool at a time. Of repeats, the latest."""
        return unique_everseen(self._ranked(Wording.of(query)), _gist)

    def _ranked(self, wording: Wording) -> Iterator[Hit]:
        weights, likely = self._likely(wording)
        seen = set[int]()

        def pools(rows: Iterable[Row]) -> Iterator[list[Hit]]:
            return (list(self._read(pool, wording, weights)) for pool in self._pools(rows, seen))

        # The index knows neither signs nor text that starts inside a word, so exact text is looked for as well.
        exact = pools(self._holding(wording.required or [wording.whole]))
        floor = 0.0
        for hits in pools(likely):
            if not any(hit.excerpt.exact for hit in hits):
                hits += next(exact, [])
            floor = floor or WEAKEST * max((hit.excerpt.score for hit in hits), default=0)
            strong = [hit for hit in hits if hit.excerpt.exact or hit.excerpt.score >= floor]
            if floor and not strong:
                break
            yield from self._sorted(strong)
        for hits in exact:
            yield from self._sorted(hits)

    def _pools(self, rows: Iterable[Row], seen: set[int]) -> Iterator[list[Row]]:
        """The messages, in order, whose content is not yet `seen`. Of those in a pool that share one, the latest."""
        pool = dict[int, Row]()
        for row in rows:
            if row.content not in pool and len(pool) == self.pool:
                seen.update(pool)
                yield list(pool.values())
                pool = {}
            if row.content not in seen:
                pool[row.content] = max(pool.get(row.content, row), row, key=lambda each: each.message.at)
        if pool:
            seen.update(pool)
            yield list(pool.values())

    def _sorted(self, hits: list[Hit]) -> list[Hit]:
        """The latest of each text, best first."""
        hits = sorted(hits, key=lambda hit: (hit.message.at, hit.session, hit.message.seq))
        ranked = {}
        for age, hit in enumerate(hits):
            score = hit.excerpt.score * self.favour(hit) * (1 + NEWEST * age / len(hits))
            if hit.part.kind == "text" and hit.part.item and not hit.part.injected:
                score *= DIALOGUE
            ranked[_gist(hit)] = hit.excerpt.exact, score, hit
        return [hit for *_, hit in sorted(ranked.values(), key=lambda each: each[:2], reverse=True)]

    def _likely(self, wording: Wording) -> tuple[Weights, Iterator[Row]]:
        """The terms' weights, and the messages that have any of them, those with most in one chunk first."""
        if not wording.terms:
            return {}, iter(())
        lengths = self._lengths
        holders = {term: set[int]() for term in wording.terms}
        exact = set[int]()
        unindexed = [(session_id, range(length)) for session_id, length in lengths.items()]
        total = sum(lengths.values())
        if index := self._index:
            holders = {term: set(index.holders(term)) for term in wording.terms}
            unindexed = index.uncovered
            total = search_filters.covered(index.owner_ids) + sum(len(seqs) for _, seqs in unindexed)
        roots = [term.root for term in wording.terms]
        wholes = spellings(wording.whole)
        for row, text in self._scan(unindexed, lambda text: any(root.encode() in text for root in roots)):
            for chunk_id, chunk in word_index.chunks(row.id, text.decode()):
                for term in wording.terms:
                    if term.root in chunk:
                        holders[term].add(chunk_id)
                if any(whole in chunk for whole in wholes):
                    exact.add(chunk_id)
        weights = passages.weights({term: len(ids) for term, ids in holders.items()}, total)
        if wording.required:
            return weights, iter(())
        chunk_ids = passages.best_first([(1, exact), *((weights[term], ids) for term, ids in holders.items())])
        message_ids = unique_everseen(chunk_id // word_index.CHUNKS for chunk_id in chunk_ids)
        rows = (Row.of(*row) for row in _stored(message_ids) if row[1] in lengths)
        return weights, filter(self._is_wanted, rows)

    def _holding(self, texts: Sequence[str], start: Sequence[int] = ()) -> Iterator[Row]:
        """The messages that have all of these folded texts."""
        wanted = [[spelling.encode() for spelling in spellings(text)] for text in texts]
        lengths = self._lengths
        if start:
            lengths = dict(dropwhile(lambda pair: pair[0] != start[0], lengths.items()))
            lengths |= {start[0]: min(lengths[start[0]], start[1] + 1)} if lengths else {}
        stretches = search_filters.candidates(lengths, [text.encode() for text in texts])
        inner = [term for text in texts for term in inner_terms(text)]
        among = self._index.message_ids(inner) if inner and self._index else None
        for row, _ in self._scan(stretches, lambda text: all(any(map(text.__contains__, s)) for s in wanted), among):
            yield row

    @cached_property
    def _lengths(self) -> dict[int, int]:
        return search_filters.lengths(self.sessions.order_by("-active_at", "-pk"))

    @cached_property
    def _index(self) -> WordIndex | None:
        if sum(self._lengths.values()) <= SCANNED_WHOLE:
            return None
        owner_ids = set(self.sessions.values_list("owner", flat=True))
        return WordIndex(owner_ids, list(search_filters.uncovered(self._lengths)))

    def _scan(
        self, stretches: Iterable[tuple[int, range]], test: Callable[[bytes], bool], among: set[int] | None = None
    ) -> Iterator[tuple[Row, bytes]]:
        """The wanted messages whose search text passes the test, with that text. Each stretch goes newest first."""
        message_ids = (pk for pk in word_index.ids_in(stretches) if among is None or pk in among)
        for *columns, searched in _stored(message_ids, "content__searched"):
            if test(text := contents.searched(searched)) and self._is_wanted(row := Row.of(*columns)):
                yield row, text

    def _read(self, pool: list[Row], wording: Wording, weights: Weights) -> Iterator[Hit]:
        calls = _calls_before(pool)
        blocks = contents.blocks_of(chain((row.content for row in pool), (content for content, _ in calls.values())))
        for row in pool:
            for place, block in self._wanted(row, blocks):
                text = Text(clean(contents.readable(block)))
                if not all(any(text.exact(phrase)) for phrase in wording.required):
                    continue
                content_id, call_place = calls.get((row.id, place), (row.content, place))
                subject = "".join(map(_subject, blocks.get(content_id, [])[call_place : call_place + 1]))
                for found in islice(passages.excerpts(text, wording, weights, Text(subject), self.size), self.per_part):
                    yield Hit(row.session, row.message, place, found, subject)

    def _is_wanted(self, row: Row) -> bool:
        return any(self.wants(row.session, row.message, part) for part in row.message.parts)

    def _wanted(self, row: Row, blocks: dict[int, list[Block]]) -> Iterator[tuple[int, Block]]:
        for place, (part, block) in enumerate(zip(row.message.parts, blocks.get(row.content, ()), strict=False)):
            if self.wants(row.session, row.message, part):
                yield place, block


def _stored(message_ids: Iterable[int], *columns: str) -> Iterator[tuple[Any, ...]]:
    """In this order, each message's id, session, content, shape and these columns. One that is gone is left out."""
    for some in chunked(message_ids, LOOKED_UP):
        stored = models.Message.objects.filter(pk__in=some).values_list("pk", "session", "content", "shape", *columns)
        found = {row[0]: row for row in stored}
        yield from filter(None, map(found.get, some))


def _calls_before(pool: list[Row]) -> dict[tuple[int, int], tuple[int, int]]:
    """For each result, by its row's id and its place, the content and the place of its call."""
    answers = {row.id: row for row in pool if any(part.kind == "result" for part in row.message.parts)}
    replies = models.Message.objects.filter(
        pk__in=answers,
        session__messages__seq__range=(F("seq") - CALL_REACH, F("seq")),
        session__messages__role="assistant",
    ).values_list("pk", "session__messages__seq", "session__messages__content", "session__messages__shape")
    found = {}
    for pk, earlier in map_reduce(replies, lambda reply: reply[0]).items():
        parts = enumerate(answers[pk].message.parts)
        places = {part.item: place for place, part in parts if part.kind == "result"}  # a result has its call's item
        for _, _, content_id, shape in sorted(earlier, key=lambda reply: -reply[1]):
            for call_place, call in enumerate(unpack(shape, Message).parts):
                if call.kind == "call" and call.item in places:
                    found[pk, places.pop(call.item)] = content_id, call_place
            if not places:
                break
    return found


def _subject(block: Block) -> str:
    if block.kind != "call":
        return ""
    action = action_of(block)
    edited = " ".join(action.files) if action.edits else ""
    return clean(excerpt(action.printed or edited or action.command, SUBJECT))


def _has_all(hit: Hit, wording: Wording) -> bool:
    text = Text(hit.excerpt.whole)
    return hit.excerpt.exact or all(any(text.forms(term)) for term in wording.terms)


def _gist(hit: Hit) -> tuple[bool, tuple[str, ...]]:
    """What repeats have in common. A tool that prints the user's words does not repeat the user."""
    return hit.speaker == "user", hit.excerpt.gist()
