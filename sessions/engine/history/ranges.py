"""Lists of numbers, stored as inclusive runs. A branch of 20,000 messages is usually one pair."""

from collections.abc import Iterable, Sequence
from itertools import chain

Ranges = list[tuple[int, int]]


def pack(numbers: Iterable[int], onto: Iterable[Sequence[int]] = ()) -> Ranges:
    runs = [(first, last) for first, last in onto]
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return runs


def unpack(runs: Iterable[Sequence[int]]) -> list[int]:
    return list(chain.from_iterable(range(first, last + 1) for first, last in runs))


def count(runs: Iterable[Sequence[int]]) -> int:
    return sum(last - first + 1 for first, last in runs)
