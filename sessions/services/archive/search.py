"""The one search, for the model, the pages, the commands, REST and MCP.

The word index and the filters only say which messages to read. Every hit comes from reading one, and messages that
neither covers yet are scanned.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain, dropwhile, islice
from typing import Literal, NamedTuple

from django.db import connection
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
from sessions.engine.search.words import Term, Text, Wording, folded, inner_terms, spellings
from sessions.services.archive import contents, search_filters, word_index
from sessions.services.archive.codecs import Blob, unpack

SNIPPET = 160  # characters of a literal hit
LEAD = 50  # of those, before the match
SUBJECT = 200  # characters of a file's name or a command
CALL_REACH = 24  # messages before a result, among which its call is looked for
SCANNED_WHOLE = 4_000  # messages; so few are scanned sooner than they are picked out of the index
LOOKED_UP = 100  # rows in one query
IN_STRETCH = """
    SELECT id, content_id FROM agent_sessions_message WHERE session_id = %s AND seq >= %s AND seq < %s ORDER BY seq DESC
"""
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
        holders = {term: set(self._holders(term)) for term in wording.terms}
        exact = set[int]()
        roots = [term.root.encode() for term in wording.terms]
        wholes = spellings(wording.whole)
        for row, text in self._scan(self._unindexed, lambda text: any(map(text.__contains__, roots))):
            for chunk_id, chunk in word_index.chunks(row.content, text.decode()):
                for term in wording.terms:
                    if term.root in chunk:
                        holders[term].add(chunk_id)
                if any(whole in chunk for whole in wholes):
                    exact.add(chunk_id)
        total = search_filters.covered(self._indexed_users) + len(self._unindexed)
        weights = passages.weights({term: len(ids) for term, ids in holders.items()}, total)
        if wording.required:
            return weights, iter(())
        chunk_ids = passages.best_first([(1, exact), *((weights[term], ids) for term, ids in holders.items())])
        return weights, self._having(unique_everseen(chunk_id // word_index.CHUNKS for chunk_id in chunk_ids))

    def _having(self, content_ids: Iterable[int]) -> Iterator[Row]:
        """The wanted messages that have these contents, in that order."""
        for some in chunked(content_ids, LOOKED_UP):
            found = map_reduce(_stored(content__in=some), lambda columns: columns[2])
            for columns in chain.from_iterable(found.get(content_id, ()) for content_id in some):
                if columns[1] in self._lengths and self._is_wanted(row := Row.of(*columns)):
                    yield row

    def _holding(self, texts: Sequence[str], start: Sequence[int] = ()) -> Iterator[Row]:
        """The messages that have all of these folded texts."""
        wanted = [[spelling.encode() for spelling in spellings(text)] for text in texts]
        lengths = self._lengths
        if start:
            lengths = dict(dropwhile(lambda pair: pair[0] != start[0], lengths.items()))
            lengths |= {start[0]: min(lengths[start[0]], start[1] + 1)} if lengths else {}
        messages = _in_stretches(search_filters.candidates(lengths, [text.encode() for text in texts]))
        if inner := [term for text in texts for term in inner_terms(text)]:
            holding = ({chunk_id // word_index.CHUNKS for chunk_id in self._holders(term)} for term in inner)
            among = set.intersection(*holding).union(content_id for _, content_id in self._unindexed)
            messages = (message for message in messages if message[1] in among) if among else iter(())
        for row, _ in self._scan(messages, lambda text: all(any(map(text.__contains__, s)) for s in wanted)):
            yield row

    @cached_property
    def _lengths(self) -> dict[int, int]:
        return search_filters.lengths(self.sessions.order_by("-active_at", "-pk"))

    @cached_property
    def _indexed_users(self) -> set[int]:
        """Those whose part of the word index this search uses."""
        if sum(self._lengths.values()) <= SCANNED_WHOLE:
            return set()
        return set(self.sessions.values_list("owner", flat=True))

    @cached_property
    def _holders(self) -> Callable[[Term], set[int]]:
        return cache(partial(word_index.holders, self._indexed_users))

    @cached_property
    def _unindexed(self) -> list[tuple[int, int]]:
        """The id and the content of each message that the word index does not answer for."""
        if self._indexed_users:
            return list(_in_stretches(search_filters.uncovered(self._lengths)))
        return list(_in_stretches((session_id, range(length)) for session_id, length in self._lengths.items()))

    def _scan(self, messages: Iterable[tuple[int, int]], test: Callable[[bytes], bool]) -> Iterator[tuple[Row, bytes]]:
        """Of these messages, given by id and content, the wanted ones whose search text passes the test, with that."""
        failed = set[int]()
        for some in chunked((message for message in messages if message[1] not in failed), LOOKED_UP):
            texts = contents.search_texts(content_id for _, content_id in some)
            failed.update(content_id for content_id, text in texts.items() if not test(text))
            passed = [pk for pk, content_id in some if content_id not in failed]
            found = {columns[0]: Row.of(*columns) for columns in _stored(pk__in=passed)}
            for row in filter(None, map(found.get, passed)):
                if row.content in texts and self._is_wanted(row):  # a purge or a deletion may have come between
                    yield row, texts[row.content]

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


def _stored(**lookup: list[int]) -> Iterable[tuple[int, int, int, Blob]]:
    """The columns that make a Row, of the messages that a lookup finds."""
    return models.Message.objects.filter(**lookup).values_list("pk", "session", "content", "shape")


def _in_stretches(stretches: Iterable[tuple[int, range]]) -> Iterator[tuple[int, int]]:
    """The id and the content of each message in these sessions and seqs. Within a stretch, newest first."""
    for session_id, seqs in stretches:
        with connection.cursor() as cursor:  # the ORM would take several times as long as the database
            cursor.execute(IN_STRETCH, [session_id, seqs.start, seqs.stop])
            rows = cursor.fetchall()
        yield from rows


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
