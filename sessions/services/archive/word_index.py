"""Which contents have which words, in the database's own inverted index: FTS5 on SQLite, GIN on PostgreSQL.

It holds short hashes and no words, since both kinds keep deleted entries. A hash that two words share only makes a
search read one more message. Each user's hashes differ, so nobody's search wades through another's messages.
"""

from base64 import b32encode
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

import msgspec
from xxhash import xxh3_64_digest

from sessions.engine.history.messages import clean
from sessions.engine.search.words import Term, stems_in
from sessions.models import SearchChunk
from sessions.services import database
from sessions.services.archive import contents

# The stored index depends on these three. To change one, delete the search filters and chunks in a migration.
CHUNK = 2_000  # characters that are indexed together, so that words far apart in a long message do not count as near
CHUNKS = 64  # of one content; the last takes all the rest
HASH_CHARS = 4  # 20 bits; a longer hash would make the index larger than half of the archive
IN_SQLITE = "SELECT json_group_array(rowid) FROM agent_sessions_words WHERE agent_sessions_words MATCH %s"
IN_POSTGRESQL = """
    SELECT coalesce(json_agg(id), '[]')::text FROM agent_sessions_searchchunk
    WHERE string_to_array(hashes, ' ') && string_to_array(%s, ' OR ')
"""


def chunks(content_id: int, text: str) -> Iterator[tuple[int, str]]:
    """A content's text in pieces that split no word, each with the id that the index knows it by."""
    start = 0
    for number in range(CHUNKS):
        gaps = [gap for sign in "\n " if (gap := text.find(sign, start + CHUNK)) > 0]
        end = min(gaps) if gaps and number < CHUNKS - 1 else len(text)
        yield content_id * CHUNKS + number, text[start:end]
        if (start := end) == len(text):
            return


def rows(owner_id: int, content_ids: Iterable[int]) -> Iterator[SearchChunk]:
    """The index's rows for these contents, by id."""
    for content_id, blocks in sorted(contents.blocks_of(content_ids).items()):
        for chunk_id, chunk in chunks(content_id, clean("\n".join(map(contents.readable, blocks)))):
            if hashes := {_hash(owner_id, stem) for stem in stems_in(chunk)}:
                yield SearchChunk(id=chunk_id, content_id=content_id, hashes=" ".join(sorted(hashes)))


def holders(owner_ids: Collection[int], term: Term) -> set[int]:
    """The ids of these users' chunks that have the term."""
    if not owner_ids:
        return set()
    wanted = " OR ".join(_hash(owner_id, term.stem) for owner_id in owner_ids)
    row = database.fetch(IN_SQLITE if database.SQLITE else IN_POSTGRESQL, [wanted])
    assert row
    return msgspec.json.decode(row[0], type=set[int])


def drop_deleted() -> None:
    """FTS5 only notes that a row is deleted, until it merges its segments."""
    database.fetch("INSERT INTO agent_sessions_words (agent_sessions_words) VALUES ('optimize')")


@lru_cache(maxsize=2**16)
def _hash(owner_id: int, stem: str) -> str:
    return b32encode(xxh3_64_digest(stem.encode(), owner_id))[:HASH_CHARS].decode().lower()
