"""Filters that rule an exact text out of a run of messages, and the worker's making of them and of the word index.

A text can be in a run only if each of its words is part of one of the run's words, likewise for its other signs, and
if its words meet as some do there. That holds for signs and for text that starts inside a word, which the word index
misses. A run's filter is written with its contents' rows in that index, so messages that have a filter are in both.
"""

import string
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import accumulate
from typing import NamedTuple

from django.conf import settings
from django.db.models import Expression, F, OuterRef, QuerySet, Subquery, Sum
from django.db.models.functions import Coalesce
from django.utils import timezone
from more_itertools import chunked, map_reduce
from xxhash import xxh3_64_intdigest
from zstandard import ZstdError

from sessions.models import Job, Message, SearchChunk, SearchFilter, Session
from sessions.services import database
from sessions.services.archive import contents, word_index
from sessions.services.archive.codecs import Blob, compress, decompress

RUN = 256  # messages in one filter
SESSIONS_AT_ONCE = 100
FEWEST_MESSAGES = 2_000  # a user who has fewer needs no filter: reading them all takes some 20 ms
QUIET = timedelta(seconds=30)
WORK_SECONDS = 10  # in one go
# Stored filters depend on the next four. To change one, delete them all in a migration.
WORD = (string.ascii_letters + string.digits + "_").encode()
EDGE = 3  # characters on each side of a pair
BYTES_PER_PAIR = 1.25  # with three bits set for each, 2% of absent pairs seem present
BIT_SHIFTS = (0, 16, 32)
ONLY_WORDS = bytes(byte if byte in WORD else ord(" ") for byte in range(256))
ONLY_SIGNS = bytes(ord(" ") if byte in WORD else byte for byte in range(256))


class Sets(NamedTuple):
    """A filter's columns, before compression."""

    signs: bytes
    pairs: bytes
    words: bytes

    @classmethod
    def of(cls, texts: Iterable[bytes]) -> "Sets":
        signs = set[bytes]()
        pairs = set[bytes]()
        words = set[bytes]()
        for text in texts:
            in_order = text.translate(ONLY_WORDS).split()
            words.update(in_order)
            pairs.update(_pairs(in_order))
            signs.update(text.translate(ONLY_SIGNS).split())
        return cls(b" ".join(sorted(signs)), _bloom(pairs), b" ".join(sorted(words)))


class Probe:
    """What a filter must hold for all of these folded texts to be in its messages."""

    def __init__(self, wanted: Sequence[bytes]) -> None:
        together = b" ".join(wanted)
        needs = {
            "signs": together.translate(ONLY_SIGNS).split(),
            "pairs": [pair for text in wanted for pair in _pairs(text.translate(ONLY_WORDS).split())],
            "words": together.translate(ONLY_WORDS).split(),
        }
        self.needs = {column: set(members) for column, members in needs.items() if members}

    def may_match(self, stored: Iterable[Blob]) -> bool:
        """`stored` has the columns that `needs` names."""
        try:
            return all(map(self._is_held, self.needs, stored))
        except ZstdError:  # a damaged filter rules nothing out
            return True

    def _is_held(self, column: str, stored: Blob) -> bool:
        held = decompress(stored)
        if column == "pairs":
            return all(held[bit >> 3] >> (bit & 7) & 1 for bit in _bits(self.needs[column], 8 * len(held)))
        return all(member in held for member in self.needs[column])


def lengths(sessions: QuerySet[Session]) -> dict[int, int]:
    """The number of messages in each session, by its id."""
    return dict(sessions.values_list("pk", _length()))


def candidates(lengths: Mapping[int, int], wanted: Sequence[bytes]) -> Iterator[tuple[int, range]]:
    """The seqs that may have all of these folded texts, session by session. Within one, newest first."""
    probe = Probe(wanted)
    return _remaining(lengths, probe.needs, probe.may_match)


def uncovered(lengths: Mapping[int, int]) -> Iterator[tuple[int, range]]:
    """The seqs that are not in the word index yet."""
    return _remaining(lengths, (), lambda stored: False)


def covered(owner_ids: Collection[int]) -> int:
    """The number of these users' messages in the word index."""
    return _current().filter(session__owner__in=owner_ids).aggregate(total=Sum("count"))["total"] or 0


def _remaining(
    lengths: Mapping[int, int], columns: Iterable[str], stays: Callable[[list[Blob]], bool]
) -> Iterator[tuple[int, range]]:
    for some in chunked(lengths, SESSIONS_AT_ONCE):
        rows = _current().filter(session__in=some).values_list("session", "first", "count", *columns)
        filters = map_reduce(rows, lambda row: row[0], lambda row: row[1:])
        for session_id in some:
            stop = lengths[session_id]
            for first, count, *stored in sorted(filters.get(session_id, ()), key=lambda row: -row[0]):
                if first < stop and not stays(stored):
                    if first + count < stop:
                        yield session_id, range(first + count, stop)
                    stop = first
            if stop:
                yield session_id, range(stop)


def catch_up() -> None:
    """Make some of the filters that are missing, while that holds nobody up."""
    deadline = time.monotonic() + WORK_SECONDS
    runs = missing()
    while time.monotonic() < deadline and not _is_busy() and (run := next(runs, None)):
        make(*run)


def missing() -> Iterator[tuple[int, int]]:
    """Each run that has no whole filter, as its session and its first seq. A session that is in use waits."""
    filtered = _current().filter(session=OuterRef("pk")).values("session").annotate(total=Sum("count")).values("total")
    quiet = Session.objects.exclude(pk__in=_in_use())
    behind = quiet.annotate(length=_length()).filter(length__gt=Coalesce(Subquery(filtered), 0))
    latest = behind.order_by("-active_at").values_list("owner", "pk", "length")
    for owner_id, sessions in map_reduce(latest, lambda row: row[0]).items():
        if not Message.objects.filter(session__owner=owner_id)[FEWEST_MESSAGES:].exists():
            continue
        for _, session_id, length in sessions:
            counts = dict(_current().filter(session=session_id).values_list("first", "count"))
            firsts = (first for first in range(0, length, RUN) if counts.get(first, 0) < min(RUN, length - first))
            yield from ((session_id, first) for first in firsts)


def make(session_id: int, first: int) -> None:
    session = Session.objects.filter(pk=session_id)
    if not (found := session.values_list("epoch", "owner").first()):
        return
    epoch, owner_id = found
    texts = _texts(session_id, first, RUN)
    unindexed = _run(session_id, first, len(texts)).filter(content__search_chunks=None)
    rows = list(word_index.rows(owner_id, unindexed.values_list("content", flat=True)))
    columns = {column: compress(held) for column, held in Sets.of(texts)._asdict().items()}
    with database.writing():
        # A purge or a deletion may have come since the texts were read. The next one waits for this lock.
        if session.filter(epoch=epoch).select_for_update(no_key=True).first():
            own = SearchFilter.objects.filter(session=session_id)
            own.exclude(epoch=epoch).delete()
            own.filter(first=first).delete()
            own.create(session_id=session_id, epoch=epoch, first=first, count=len(texts), **columns)
            SearchChunk.objects.bulk_create(rows, ignore_conflicts=True)  # another worker may have been quicker


def forget(owner_id: int) -> None:
    """After a purge, since filters hold words. Rows of the word index go with their content."""
    database.delete(SearchFilter.objects.filter(session__owner=owner_id))


def problems(session_id: int) -> Iterator[str]:
    """Filters and index rows that could hide a hit. A filter that fails its checksum cannot: search passes over it."""
    for row in _current().filter(session=session_id).annotate(owner_id=F("session__owner")).order_by("first"):
        content_ids = list(_run(session_id, row.first, row.count).values_list("content", flat=True))
        indexed = dict(SearchChunk.objects.filter(content__in=content_ids).values_list("pk", "hashes"))
        if any(indexed.get(chunk.pk) != chunk.hashes for chunk in word_index.rows(row.owner_id, content_ids)):
            yield f"The word index of messages {row.first} to {row.first + row.count - 1} does not match them."
        try:
            stored = Sets(decompress(row.signs), decompress(row.pairs), decompress(row.words))
        except ZstdError:
            continue
        if stored != Sets.of(_texts(session_id, row.first, row.count)):
            yield f"The search filter of messages {row.first} to {row.first + row.count - 1} does not match them."


def _length() -> Expression:
    """The number of a session's messages, without counting them."""
    newest = Message.objects.filter(session=OuterRef("pk")).order_by("-seq").values("seq")[:1]
    return Coalesce(Subquery(newest) + 1, 0)


def _current() -> QuerySet[SearchFilter]:
    return SearchFilter.objects.filter(epoch=F("session__epoch"))


def _in_use() -> QuerySet[Session]:
    now = timezone.now()
    return Session.objects.filter(active_at__range=(now - QUIET, now + QUIET))  # a log's clock may be far ahead


def _is_busy() -> bool:
    """Without Redis, the worker shares one process with the gateway and the other jobs."""
    return not settings.REDIS_URL and (_in_use().exists() or Job.objects.filter(state=Job.State.RUNNING).exists())


def _run(session_id: int, first: int, count: int) -> QuerySet[Message]:
    return Message.objects.filter(session=session_id, seq__gte=first, seq__lt=first + count)


def _texts(session_id: int, first: int, count: int) -> list[bytes]:
    return list(map(contents.searched, _run(session_id, first, count).values_list("content__searched", flat=True)))


def _pairs(words: list[bytes]) -> list[bytes]:
    """The characters around each gap. They reach past short words, which tells phrases of common ones apart."""
    joined = b"".join(words)
    last = len(joined) - EDGE
    return [joined[gap - EDGE : gap + EDGE] for gap in accumulate(map(len, words)) if EDGE <= gap <= last]


def _bloom(pairs: set[bytes]) -> bytes:
    held = bytearray(round(len(pairs) * BYTES_PER_PAIR) + 1)
    for bit in _bits(pairs, 8 * len(held)):
        held[bit >> 3] |= 1 << (bit & 7)
    return bytes(held)


def _bits(pairs: set[bytes], size: int) -> list[int]:
    return [(hashed >> shift) % size for hashed in map(xxh3_64_intdigest, pairs) for shift in BIT_SHIFTS]
