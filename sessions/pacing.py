"""Letting streams flow while a thread works through a long history."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
AT_A_STRETCH = 100


def paced(messages: Iterable[T]) -> Iterator[T]:
    """Hashing and reading free Python's lock so often and briefly that a waiting thread never gets or demands it."""
    for count, message in enumerate(messages, 1):
        yield message
        if not count % AT_A_STRETCH:
            time.sleep(0.000_05)
