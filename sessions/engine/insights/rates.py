"""Whether text that has left the prompt is fetched again more often than text at the same distance that is still in it.

Distances are in steps, and are grouped in bands that double: 1, 2-3, 4-7 and so on.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

Verdict = Literal["none", "few", "usual", "eased", "excess"]

HANDFUL = 10  # fewer cases show nothing, however few were expected
MARGIN = 2  # times the expected count, which is only a rough estimate


class Count(Struct, array_like=True, gc=False):
    """One kind of incident, over some steps."""

    times: int = 0
    kept: int = 0  # the same thing, for text that was still in the prompt
    expected: float = 0.0  # `times`, at the rate of those
    tokens: int = 0  # that they fetched
    billed: int = 0  # tokens, over their steps and the requests that carried their results
    cost: float = 0.0

    @property
    def verdict(self) -> Verdict:
        if self.times < HANDFUL:
            return "few" if self.times else "none"
        return "excess" if self.times >= MARGIN * self.expected + HANDFUL else "usual"

    @property
    def excess(self) -> float:
        """The share of these that is put down to the revisions."""
        return 1 - self.expected / self.times if self.verdict == "excess" else 0.0


def total(counts: Iterable[Count]) -> Count:
    found = Count()
    for count in counts:
        found.times += count.times
        found.kept += count.kept
        found.expected += count.expected
        found.tokens += count.tokens
        found.billed += count.billed
        found.cost += count.cost
    return found


def band_of(distance: int) -> int:
    return distance.bit_length()


class Rates:
    """What became of text that was still in the prompt. A chance is one output at one later step."""

    def __init__(self) -> None:
        self.chances = Counter[int]()  # by band
        self.taken = Counter[int]()

    def expect(self, chances: Mapping[int, int]) -> dict[int, float]:
        """Returns each band's rate, for these chances of text that had left.

        A band with fewer chances in the prompt than out of it takes in nearer bands. A rate is then taken to halve
        from each band to the next, which is about what it does in real logs.
        """
        rates = {}
        for band, number in chances.items():
            pool = self._pool(band, _weigh({band: number}))
            kept = _weigh({each: self.chances[each] for each in pool})
            rate = 0.5**band / kept if kept else 0.0
            rates[band] = rate * sum(self.taken[each] for each in pool)
        return rates

    def _pool(self, band: int, enough: float) -> list[int]:
        pool = []
        for each in sorted((each for each in self.chances if each <= band), reverse=True):
            pool.append(each)
            enough -= _weigh({each: self.chances[each]})
            if enough <= 0:
                break
        return pool


def _weigh(chances: Mapping[int, int]) -> float:
    return sum(number * 0.5**band for band, number in chances.items())
