"""The names that the agent may use next, grouped by an item that it can expand to see them in place."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from sessions.engine.history.quotes import fence
from sessions.engine.index.lookback import Item
from sessions.engine.index.names import DIGEST

OWN = 3  # a name that the agent or the user wrote counts as this many that a tool printed
WORTH = 0.0003  # the score for each token at which a name repays its place
LABEL_TOKENS = 17
LABEL_SHARE = 0.18
FEW = 5  # names; fewer of the agent's own do not repay a label
CHARS_PER_TOKEN = 4.6


def glossary(items: Sequence[Item], shown: set[str], tokens: float, detail: float) -> list[str]:
    """`shown` are the names that the rest of the index holds already."""
    folded = [item for item in items if item.folded and item.extract.names]
    shown = shown.union(*(item.extract.names for item in items if not item.folded))
    scores = defaultdict[str, float](float)
    for item in folded:
        # One name among the hundreds of a listing is less likely to matter than one of three in a command.
        weight = (OWN if item.own else 1) / (item.age + 5) / len(item.extract.names) ** 0.25
        for name in item.extract.names - shown:
            scores[name] += weight
    for name in sorted(name for name in scores if "." in name):
        stem = name.rpartition(".")[0]
        if scores.get(stem, math.inf) <= scores.get(name, 0):  # it never stood without its ending
            del scores[stem]
    chosen = set[str]()
    left = tokens * (1 - LABEL_SHARE)
    least = WORTH / detail
    worthy = [(value, name) for name, score in scores.items() if (value := score / _cost(name)) >= least]
    for _, name in sorted(worthy, reverse=True):
        if left < _cost(name):
            break
        chosen.add(name)
        left -= _cost(name)
    return _group(folded, chosen, int((left + tokens * LABEL_SHARE) / LABEL_TOKENS) - 1)


@lru_cache(maxsize=1 << 15)
def _cost(name: str) -> float:
    return 0.3 + len(name) / (CHARS_PER_TOKEN / 2.5 if DIGEST.match(name) else CHARS_PER_TOKEN)


def _group(items: Sequence[Item], left: set[str], labels: int) -> list[str]:
    """A label costs as much as four names, so the items that hold most of those still left are taken first."""
    own = set[str]().union(*(item.extract.names for item in items if item.own))
    queue = [(-len(item.extract.names & left), -n) for n, item in enumerate(items)]
    heapq.heapify(queue)
    lines: dict[int, str] = {}
    while queue and len(lines) < labels:
        counted, n = heapq.heappop(queue)
        names = items[-n].extract.names & left
        if len(names) < -counted:
            heapq.heappush(queue, (-len(names), n))
        elif len(names) >= FEW or not names <= own:
            left -= names
            lines[-n] = f"{items[-n].label} {fence(' '.join(sorted(names)))}"
    # These are no tool's output, so they can do without an item and a time.
    strays = [f"Elsewhere in your calls and the dialogue: {fence(' '.join(sorted(left & own)))}"] if left & own else []
    return [*(lines[n] for n in sorted(lines)), *strays]
