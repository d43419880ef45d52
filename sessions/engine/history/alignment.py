"""Finding where a request's history stands in relation to a stored branch.

Likeness is enough here. It says which message takes which place, never whose conversation this is.
"""

from collections import Counter
from collections.abc import Sequence

from sessions.engine.history.messages import Identity, Message, last_reply

Alignment = list[Message | None]  # for each incoming message, the stored one whose place it takes


def align(history: Sequence[Message], incoming: Sequence[Identity]) -> Alignment:
    shared = common_prefix(history, incoming)
    # For each incoming message, its position in the history.
    places: list[int | None] = [*range(shared), *[None] * (len(incoming) - shared)]
    if shared < min(len(history), len(incoming)):
        _pair_by_key(history, incoming, places, shared)
        _pair_between(history, incoming, places, shared)
    return [None if place is None else history[place] for place in places]


def common_prefix(history: Sequence[Message], incoming: Sequence[Identity]) -> int:
    pairs = enumerate(zip(history, incoming, strict=False))
    return next((n for n, (old, new) in pairs if old.key != new.key), min(len(history), len(incoming)))


def _pair_last_replies(
    history: Sequence[Message], incoming: Sequence[Identity], places: list[int | None], shared: int
) -> tuple[int, int]:
    """Pair back from the newest reply. Returns where the rest of the request, and of the history, ends."""
    n = last_reply(incoming).stop
    place = last_reply(history).stop
    if min(n, place) <= shared or history[place - 1].match_key != incoming[n - 1].match_key:
        return len(incoming), len(history)
    for ahead in range(min(len(incoming) - n, len(history) - place)):
        if history[place + ahead].match_key != incoming[n + ahead].match_key:
            break
        places[n + ahead] = place + ahead
    while min(n, place) > shared and history[place - 1].match_key == incoming[n - 1].match_key:
        n -= 1
        place -= 1
        places[n] = place
    return n, place


def _pair_by_key(history: Sequence[Message], incoming: Sequence[Identity], places: list[int | None], at: int) -> None:
    """Pair from position `at` on while match keys agree. After a gap, resume at a key that the history holds once."""
    end, stop = _pair_last_replies(history, incoming, places, at)
    counts = Counter(message.match_key for message in history[at:stop])
    anchors = {history[place].match_key: place for place in range(at, stop) if counts[history[place].match_key] == 1}
    newest_input = last_reply(incoming).stop  # it may repeat old words, and is new all the same
    following = True
    start = at
    for n in range(at, end):
        if not (following and at < stop and history[at].match_key == incoming[n].match_key):
            anchor = anchors.get(incoming[n].match_key, -1)
            if not (following := anchor >= at and n < newest_input):
                continue
            for back in range(1, min(n - start, anchor - at) + 1):
                if places[n - back] is not None or history[anchor - back].match_key != incoming[n - back].match_key:
                    break
                places[n - back] = anchor - back
            at = anchor
        places[n] = at
        at += 1


def _pair_between(history: Sequence[Message], incoming: Sequence[Identity], places: list[int | None], at: int) -> None:
    """Unpaired messages between two paired ones were edited in place, if they agree in number and role."""
    pairs = [(n, place) for n in range(at, len(incoming)) if (place := places[n]) is not None]
    last = (at - 1, at - 1)
    for pair in pairs:
        new = range(last[0] + 1, pair[0])
        old = range(last[1] + 1, pair[1])
        if [incoming[n].role for n in new] == [history[place].role for place in old]:
            places[new.start : new.stop] = old
        last = pair
