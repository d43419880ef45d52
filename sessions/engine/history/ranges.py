"""Lists of numbers, stored as inclusive runs. A branch of 20,000 messages is usually one pair."""

from collections.abc import Iterable, Sequence, Set
from itertools import chain, filterfalse, pairwise

Ranges = list[tuple[int, int]]


def pack(numbers: Iterable[int], onto: Iterable[Sequence[int]] = ()) -> Ranges:
    runs = [(first, last) for first, last in onto]
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return runs


def pack_set(numbers: Set[int]) -> Ranges:
    """By the gaps between them, which are few beside the numbers."""
    if not numbers:
        return []
    gaps = filterfalse(numbers.__contains__, range(min(numbers) - 1, max(numbers) + 2))
    return [(before + 1, after - 1) for before, after in pairwise(gaps) if after - before > 1]


def unpack(runs: Iterable[Sequence[int]]) -> list[int]:
    return list(chain.from_iterable(range(first, last + 1) for first, last in runs))


def count(runs: Iterable[Sequence[int]]) -> int:
    return sum(last - first + 1 for first, last in runs)
