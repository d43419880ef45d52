"""Which messages have which words, in the database's own inverted index: FTS5 on SQLite, GIN on PostgreSQL.

It holds short hashes and no words, since both kinds keep deleted entries. A hash that two words share only makes a
search read one more message. Each user's hashes differ, so nobody's search wades through another's messages.
"""

from base64 import b32encode
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

import msgspec
from django.db import connection
from xxhash import xxh3_64_digest

from sessions.engine.history.messages import clean
from sessions.engine.search.words import Term, stems_in
from sessions.services import database
from sessions.services.archive import contents

# The stored index depends on these three. To change one, delete the search filters in a migration.
CHUNK = 2_000  # characters that are indexed together, so that words far apart in a long message do not count as near
CHUNKS = 64  # of one message; the last takes all the rest
HASH_CHARS = 4  # 20 bits; a longer hash would make the index larger than half of the archive
IN_STRETCH = "SELECT id FROM agent_sessions_message WHERE session_id = %s AND seq >= %s AND seq < %s ORDER BY seq DESC"
IN_SQLITE = "SELECT json_group_array(rowid) FROM agent_sessions_words WHERE agent_sessions_words MATCH %s"
IN_POSTGRESQL = """
    SELECT coalesce(json_agg(id), '[]')::text FROM agent_sessions_searchchunk
    WHERE string_to_array(hashes, ' ') && string_to_array(%s, ' OR ')
"""


def chunks(message_id: int, text: str) -> Iterator[tuple[int, str]]:
    """A message's text in pieces that split no word, each with the id that the index knows it by."""
    start = 0
    for number in range(CHUNKS):
        gaps = [gap for sign in "\n " if (gap := text.find(sign, start + CHUNK)) > 0]
        end = min(gaps) if gaps and number < CHUNKS - 1 else len(text)
        yield message_id * CHUNKS + number, text[start:end]
        if (start := end) == len(text):
            return


def rows(owner_id: int, messages: Iterable[tuple[int, int]]) -> dict[int, str]:
    """The hashes of each chunk of these messages, which are given as their ids and their contents' ids."""
    content_ids = dict(messages)
    blocks = contents.blocks_of(content_ids.values())
    found = {}
    for message_id, content_id in content_ids.items():
        text = clean("\n".join(map(contents.readable, blocks.get(content_id, ()))))
        for chunk_id, chunk in chunks(message_id, text):
            if hashes := {_hash(owner_id, stem) for stem in stems_in(chunk)}:
                found[chunk_id] = " ".join(sorted(hashes))
    return found


def ids_in(stretches: Iterable[tuple[int, range]]) -> Iterator[int]:
    """The ids of the messages in these sessions and seqs. Within a stretch, newest first."""
    for session_id, seqs in stretches:
        with connection.cursor() as cursor:  # the ORM would take several times as long as the database
            cursor.execute(IN_STRETCH, [session_id, seqs.start, seqs.stop])
            rows = cursor.fetchall()
        yield from (pk for (pk,) in rows)


class WordIndex:
    """The index as one search sees it: these users' part, and the stretches of its sessions that are not in it yet."""

    def __init__(self, owner_ids: set[int], uncovered: list[tuple[int, range]]) -> None:
        self.owner_ids = owner_ids
        self.uncovered = uncovered
        self.holders = cache(self._holders)

    def message_ids(self, terms: Iterable[Term]) -> set[int]:
        """The messages that may have all of these terms."""
        holding = ({chunk_id // CHUNKS for chunk_id in self.holders(term)} for term in terms)
        return set.intersection(*holding).union(ids_in(self.uncovered))

    def _holders(self, term: Term) -> set[int]:
        """The ids of the chunks that have the term."""
        wanted = " OR ".join(_hash(owner_id, term.stem) for owner_id in self.owner_ids)
        row = database.fetch(IN_SQLITE if database.SQLITE else IN_POSTGRESQL, [wanted])
        assert row
        return msgspec.json.decode(row[0], type=set[int])


def drop_deleted() -> None:
    """FTS5 only notes that a row is deleted, until it merges its segments."""
    database.fetch("INSERT INTO agent_sessions_words (agent_sessions_words) VALUES ('optimize')")


@lru_cache(maxsize=2**16)
def _hash(owner_id: int, stem: str) -> str:
    return b32encode(xxh3_64_digest(stem.encode(), owner_id))[:HASH_CHARS].decode().lower()
