"""Where a fold may cut."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from msgspec import Struct

from sessions.engine.conditions.kept import must_stay
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.messages import Message
from sessions.engine.history.ranges import Ranges, pack
from sessions.engine.history.steps import Step, Steps

EXPANDED_STEPS = 8  # for this many steps, no fold takes back what the model has just fetched


class Selection(Struct, dict=True):
    """The outcome of cutting before one step."""

    span: list[Message]  # leave the surface now
    slots: set[int]  # of the messages that are off the surface afterwards, the span among them
    kept: list[Message]  # stay although they lie before the cut, the opening aside
    tail: list[Message]
    tokens: int  # that the span took up

    @cached_property
    def covers(self) -> Ranges:
        return pack(sorted(self.slots))


def split_steps(line: list[Message]) -> tuple[list[Message], list[Step]]:
    """The opening (all that precedes the first reply) and the steps. No call is parted from its result."""
    return _split(line, Steps().continued(line).starts)


def _split(line: list[Message], starts: list[int]) -> tuple[list[Message], list[Step]]:
    opening, *steps = (line[start:end] for start, end in pairwise([0, *starts, len(line)]))
    return opening, steps


def _without_folded(starts: list[int], situation: Situation) -> list[int]:
    """Each run of steps that are wholly folded counts as one, so that the work does not grow with the session."""
    if situation.pinned:  # a pin brings its step back
        return starts
    line = situation.surface.line
    covered = situation.surface.ledger.covered
    shown = [n for n, message in enumerate(line) if message.slot not in covered]
    following = {bisect_right(starts, n) for n in shown}  # the step after each one that has something on the surface
    latest = range(len(starts) - EXPANDED_STEPS, len(starts))
    apart = {0, *following, *(step - 1 for step in following), *latest}
    return [starts[step] for step in sorted(apart) if 0 <= step < len(starts)]


class Cuts:
    """The cuts open to one surface. Cut `n` folds the first `n` of `steps`; the last is always in the tail."""

    def __init__(self, situation: Situation) -> None:
        surface = situation.surface
        self.opening, self.steps = _split(surface.line, _without_folded(surface.step_starts(), situation))
        self.covered = surface.ledger.covered
        self.tokens = {piece.message.slot: piece.tokens for piece in surface.pieces if piece.message}
        # Of each step, the messages that are on the surface.
        self.shown = [[message for message in step if message.slot not in self.covered] for step in self.steps]
        self.kept = must_stay(self.opening, self.steps, situation)
        folded = [n for n, step in enumerate(self.steps) if len(self.shown[n]) < len(step)]
        self.first = folded[-1] + 2 if folded else 1

    def last(self, keep_recent: int) -> int:
        """The deepest cut that leaves `keep_recent` messages. Below `first`, there is none."""
        cut = len(self.steps)
        left = 0
        while cut > 0 and left < max(keep_recent, 1):
            cut -= 1
            left += len(self.steps[cut])
        return cut

    def within(self, tokens: int) -> int:
        """The shallowest cut whose tail holds no more than `tokens`, or else the last two steps."""
        cut = len(self.steps)
        while cut > 0:
            tokens -= sum(self.tokens.get(message.slot, 0) for message in self.shown[cut - 1])
            if tokens < 0 and cut <= len(self.steps) - 2:
                break
            cut -= 1
        return cut

    def before_expanded(self) -> int:
        """The deepest cut that leaves what `context_expand` brought back in the last few steps."""
        recent = range(max(0, len(self.steps) - EXPANDED_STEPS), len(self.steps))
        tools = ((n, part.tool) for n in recent for message in self.steps[n] for part in message.parts)
        return next((n for n, tool in tools if tool == "context_expand"), len(self.steps))

    def walk(self, last: int) -> Iterator[tuple[int, int, int]]:
        """Each cut up to `last`, oldest first, with the messages and tokens that it would remove."""
        messages = tokens = 0
        for cut, step in enumerate(self.shown[:last], 1):
            leaving = [self.tokens[m.slot] for m in step if m.slot in self.tokens and m.slot not in self.kept]
            messages = messages + len(leaving)
            tokens = tokens + sum(leaving)
            if cut >= self.first and messages:
                yield cut, messages, tokens

    def choices(self) -> list[int]:
        """The slots at which a person may have the tail start."""
        return [self.steps[cut][0].slot for cut, _, _ in self.walk(self.last(1))]

    def before(self, slot: int) -> int | None:
        """The cut whose tail starts with the step that holds this message."""
        return next((n for n, step in enumerate(self.steps) if any(message.slot == slot for message in step)), None)

    def select(self, cut: int) -> Selection:
        old = {message.slot: message for step in self.steps[:cut] for message in step}
        span = [message for step in self.shown[:cut] for message in step if message.slot not in self.kept]
        kept = [message for slot, message in old.items() if slot in self.kept]
        tail = [message for step in self.steps[cut:] for message in step]
        return Selection(span, old.keys() - self.kept, kept, tail, sum(self.tokens[message.slot] for message in span))
