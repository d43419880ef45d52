"""The passages of a text that answer a query, scored as BM25 scores documents of one length."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from sessions.engine.history.quotes import plain
from sessions.engine.index.listings import without_numbers
from sessions.engine.search.words import Span, Term, Text, Wording

# These were chosen by how often one search brought back a fact that a recorded agent went on to use.
NEAR = 200  # characters within which words count together
SATURATION = 0.5  # BM25's k1: a word's repeats add at most this share to its weight
LEAD = 0.3  # the share of a passage's context that comes before its matches; the rest follows them
MOST_MATCHES = 2_000  # of one word in one text; only generated text has more
EXACT = -1  # stands for the whole query among the numbers of its terms
GIST_WORDS = 8  # before a match, and twice as many after it; passages that share these are repeats
LINE_NUMBER = re.compile(r"^ *\d+[\t→:]", re.MULTILINE)
SPACE = re.compile(r"\s")

Weights = Mapping[Term, float]


class Excerpt(Struct, frozen=True):
    """A stretch of a text, with the matches in it. All places count from the start of the whole."""

    whole: str
    start: int
    end: int
    marks: Sequence[Span]
    focus: Span  # what made it a hit
    score: float = 0
    exact: bool = True

    @property
    def text(self) -> str:
        return self.whole[self.start : self.end]

    def pieces(self) -> Iterator[tuple[str, bool]]:
        """Its text in order, each piece with whether it is a match."""
        done = self.start
        for start, end in self.marks:
            if end > done:
                yield self.whole[done:start], False
                yield self.whole[max(start, done) : end], True
                done = end
        yield self.whole[done : self.end], False

    def gist(self) -> tuple[str, ...]:
        """The words at and around its focus, which stay the same when a text is shown again in another listing."""
        low, high = self.focus
        start = max(0, low - NEAR)
        before = LINE_NUMBER.sub("", self.whole[start:low]).split()[bool(start) :]
        within = LINE_NUMBER.sub("", self.whole[low:high]).split()
        after = LINE_NUMBER.sub("", self.whole[high : high + 2 * NEAR]).split()
        return *before[-GIST_WORDS:], *within, *after[: 2 * GIST_WORDS]

    def bare(self) -> tuple[str, int]:
        """Its text without escape codes or a tool's line numbers, and the first of those numbers or 0."""
        return without_numbers(plain(self.text).strip("\n"))


def weights(counts: Mapping[Term, int], total: int) -> Weights:
    """Each term's share of a query's weight, from how many of `total` texts have it. Rare ones weigh most."""
    rarity = {term: math.log(1 + (max(total - count, 0) + 0.5) / (count + 0.5)) for term, count in counts.items()}
    return {term: value / sum(rarity.values()) for term, value in rarity.items()}


def best_first(holders: Sequence[tuple[float, set[int]]]) -> Iterator[int]:
    """Ids by the sum of the weights of the sets that hold them, then highest first. Only what is taken is sorted."""
    holders = sorted(holders, key=lambda holder: -holder[0])
    waiting = [(0.0, 0, 0, set[int]().union(*(ids for _, ids in holders)))]
    made = 0  # so that no two sets are ever compared
    while waiting:
        lost, _, depth, ids = heapq.heappop(waiting)
        if depth == len(holders):
            yield from sorted(ids, reverse=True)
            continue
        weight, holder = holders[depth]
        for loss, group in ((lost, ids & holder), (lost + weight, ids - holder)):
            if group:
                made += 1
                heapq.heappush(waiting, (loss, made, depth + 1, group))


def excerpts(text: Text, wording: Wording, weighed: Weights, subject: Text, size: int) -> Iterator[Excerpt]:
    """Passages of about `size` characters that do not overlap, best first.

    `subject` is the file or command that the text came from. A word of that counts as if each passage had it.
    """
    terms = wording.terms
    found = [(span, EXACT) for span in islice(text.exact(wording.whole), MOST_MATCHES)]
    found += [(span, number) for number, term in enumerate(terms) for span in islice(text.forms(term), MOST_MATCHES)]
    for number, phrase in enumerate(wording.required if not found or terms else (), len(terms)):
        found += [(span, number) for span in islice(text.exact(phrase), MOST_MATCHES)]
    if not found:
        return
    found.sort()
    weight = {number: weighed[term] for number, term in enumerate(terms)}
    implied = {number for number, term in enumerate(terms) if any(subject.forms(term))}
    taken = list[Span]()
    for exact, score, first, stop in sorted(_windows(found, weight, implied), key=lambda w: (-w[0], -w[1])):
        near = found[first:stop]
        low = near[0][0][0]
        high = max(end for (_, end), _ in near)
        if any(low < end and high > start for start, end in taken):
            continue
        start, end = _around(text.text, low, high, size)
        start = max([start, *(other for _, other in taken if other <= low)])
        end = min([end, *(other for other, _ in taken if other >= high)])
        taken.append((start, end))
        marks = [span for span, _ in found if start <= span[0] and span[1] <= end]
        focus = next((span for span, number in near if number == EXACT), (low, high))
        yield Excerpt(text.text, start, end, marks, focus, score, exact)


def _windows(
    found: list[tuple[Span, int]], weight: Mapping[int, float], implied: set[int]
) -> Iterator[tuple[bool, float, int, int]]:
    """For each match, those near after it: whether one is exact, their score, and their places in `found`."""
    counts = Counter(implied)
    score = sum(weight[number] for number in implied)

    def count(number: int, change: int) -> float:
        """Returns what that does to the score. Exact text weighs as much as all the words together."""
        before = counts[number]
        after = counts[number] = before + change
        return (
            weight.get(number, 1) * (1 + SATURATION) * (after / (after + SATURATION) - before / (before + SATURATION))
        )

    stop = 0
    for first, ((start, _), number) in enumerate(found):
        while stop < len(found) and (stop == first or found[stop][0][1] <= start + NEAR):
            score += count(found[stop][1], 1)
            stop += 1
        yield counts[EXACT] > 0, round(score, 6), first, stop
        score += count(number, -1)


def _around(text: str, low: int, high: int, size: int) -> Span:
    """A stretch that holds `low` to `high`, and starts and ends with a line, or else with a word, where it can."""
    room = max(0, size - (high - low))
    end = min(len(text), high + room - min(low, round(room * LEAD)))
    start = max(0, min(low, end - size))
    reach = size // 6  # the most that is given up for a clean edge
    if start:
        edge = min(low, start + reach)
        gap = SPACE.search(text, start, edge)
        start = text.find("\n", start - 1, edge) + 1 or (gap.end() if gap else start)
    if end < len(text):
        edges = (text.rfind(gap, max(high, end - reach), end + 1) for gap in "\n ")
        end = next((edge for edge in edges if edge > 0), end)
    return start, end
