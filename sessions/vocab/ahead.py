"""Counting many texts on another core, while the caller gets on with other work."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from more_itertools import sliced

from sessions.vocab import SEPARATOR, SLICE, encoding

# tiktoken lets go of Python's lock only within a call, and winning it back from a busy thread takes milliseconds.
CHARACTERS_A_CALL = 1_000_000
_counter = ThreadPoolExecutor(1, "count")


def count_ahead(texts: Iterable[str]) -> Future[dict[str, int]]:
    """What `count` gives for each text. Raises NoMeter at once."""
    encoding()
    return _counter.submit(_count_all, dict.fromkeys(texts, 0))


def _count_all(counts: dict[str, int]) -> dict[str, int]:
    batch: list[tuple[str, str]] = []
    size = 0
    for text in counts:
        for piece in sliced(text, SLICE):
            batch.append((text, piece))
            if (size := size + len(piece)) > CHARACTERS_A_CALL:
                _count_batch(batch, counts)
                batch = []
                size = 0
    _count_batch(batch, counts)
    return counts


def _count_batch(batch: list[tuple[str, str]], counts: dict[str, int]) -> None:
    joined = SEPARATOR.join([*(piece for _, piece in batch), ""])
    tokens = encoding().encode(joined, allowed_special={SEPARATOR}, disallowed_special=())
    start = 0
    for text, _ in batch:
        end = tokens.index(tokens[-1], start)
        counts[text] += end - start
        start = end + 1
