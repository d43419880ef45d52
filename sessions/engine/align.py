"""Finding where a request's history stands in relation to a stored branch."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from sessions.engine.messages import Identity, Message

Alignment = list[Message | None]  # for each incoming message, the stored one whose place it takes
DISTINCT_TOKENS = 60  # a reply this long is not the same in two conversations by chance


def align(history: Sequence[Message], incoming: Sequence[Identity]) -> Alignment:
    shared = _common_prefix(history, incoming)
    places: list[int | None] = [*range(shared), *[None] * (len(incoming) - shared)]
    if shared < min(len(history), len(incoming)):
        _pair_by_mark(history, incoming, places, shared)
        _pair_between(history, incoming, places, shared)
    return [None if place is None else history[place] for place in places]


def is_distinct(message: Message) -> bool:
    """Whether finding this message's mark in two histories shows that they are one conversation."""
    return message.role == "assistant" and (message.issued or message.tokens - message.thinking >= DISTINCT_TOKENS)


def _common_prefix(history: Sequence[Message], incoming: Sequence[Identity]) -> int:
    pairs = enumerate(zip(history, incoming, strict=False))
    return next((n for n, (old, new) in pairs if old.key != new.key), min(len(history), len(incoming)))


def _pair_by_mark(history: Sequence[Message], incoming: Sequence[Identity], places: list[int | None], at: int) -> None:
    """Follow the history while marks agree; after a break, pick it up again only at a distinct reply."""
    replies = defaultdict[bytes, list[int]](list)
    for place in range(at, len(history)):
        if is_distinct(history[place]):
            replies[history[place].mark].append(place)
    following, start = True, at
    for n in range(at, len(incoming)):
        if not (following and at < len(history) and history[at].mark == incoming[n].mark):
            later = replies.get(incoming[n].mark, [])
            found = bisect_left(later, at)
            if not (following := found < len(later)):
                continue
            skipped, at = at, later[found]
            # Where a reply is several messages, those before the distinct one belong to it.
            for back in range(1, min(n - start, at - skipped) + 1):
                if places[n - back] is not None or history[at - back].mark != incoming[n - back].mark:
                    break
                places[n - back] = at - back
        places[n] = at
        at += 1


def _pair_between(history: Sequence[Message], incoming: Sequence[Identity], places: list[int | None], at: int) -> None:
    """Unpaired messages between two paired ones were edited in place, if they agree in number and role."""
    pairs = [(n, place) for n in range(at, len(incoming)) if (place := places[n]) is not None]
    last = (at - 1, at - 1)
    for pair in pairs:
        new, old = range(last[0] + 1, pair[0]), range(last[1] + 1, pair[1])
        if [incoming[n].role for n in new] == [history[place].role for place in old]:
            places[new.start : new.stop] = old
        last = pair
