"""The baseline: the calls that the client would have made without foldctl.

It would have sent its whole history, and compacted it at its limit. Each such compaction is kept as a place in history
and in our own tokens, so it holds whatever the model, through the client's edits, and on every branch that shares it.
"""

from collections.abc import Sequence

from sessions.engine.conditions.meter import DirectPrompt, Meter, Usage
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import CONTROL_TOOLS
from sessions.engine.history.messages import Message, last_reply
from sessions.engine.planning import timing
from sessions.engine.planning.reminders import is_business

SUMMARY_TOKENS = 4_000  # what an agent's own compaction writes
KEPT_TOKENS = 20_000  # and keeps beside it: recent messages, or files read again
WELL_PAST = 1.25  # times a size that we only estimate


class Baseline:
    """For one request, once the meter has been calibrated by its `usage`. Sizes are in our tokens."""

    def __init__(self, situation: Situation, model: str, usage: Usage) -> None:
        self.situation = situation
        self.surface = situation.surface
        self.meter = situation.meter
        self.model = model
        self.usage = usage
        self.line = situation.bounds.client_limit or situation.thresholds.limit or 0
        self.start, self.size = self._since_compaction()
        compacted = max(self.meter.direct_compactions, default=0)
        self.size -= sum(tokens for item, tokens in self.meter.direct_lookups.items() if item > compacted)

    def advance(self, hit: bool, compacting: bool) -> list[Usage]:
        """The step's own call comes last. `hit` is whether our cache held our last prompt."""
        meter = self.meter
        history = self.surface.history
        if self._is_due():
            self._catch_up()
        cached = self._cached(hit)
        calls = []
        if self._is_due() and not compacting:
            calls.append(self._call(cached, SUMMARY_TOKENS))
            self.size = self._compact(history, self.size)
            cached = round(self.surface.head.tokens * meter.scale)
        meter.direct_size = self.size if self.line else 0
        meter.direct_output = self.usage.output
        meter.direct_prompts[self.model] = self._as_sent()
        return [*calls, self._call(cached, self.usage.output)]

    @property
    def _prompt(self) -> int:
        """On the provider's scale."""
        scale = self.meter.scale
        estimate = self.usage.prompt + (self.size - self.surface.tokens) * scale
        return round(max(estimate, self.surface.head.tokens * scale))

    def _is_due(self) -> bool:
        """A client that has just sent more than its limit evidently does not compact there."""
        return bool(self.line) and self._prompt > max(self.line, self.usage.prompt)

    def _since_compaction(self) -> tuple[int, int]:
        """Where the messages after the latest compaction begin, and the prompt's size.

        Compactions that this history no longer holds, after a rewind or the client's own, are dropped.
        """
        surface = self.surface
        compactions = self.meter.direct_compactions
        since = 0
        for place in reversed(range(len(surface.history))) if compactions else ():
            message = surface.history[place]
            if (item := _item(message)) in compactions:
                self.meter.direct_compactions = {each: left for each, left in compactions.items() if each <= item}
                return place + 1, min(surface.unfolded, surface.head.tokens + compactions[item] + since)
            since += message.tokens
        compactions.clear()
        return 0, surface.unfolded

    def _catch_up(self) -> None:
        """A history far past the limit grew where we did not see it. The client would have compacted it back then."""
        history = self.surface.history
        line = self.line / self.meter.scale
        answered = self.size - _tokens(history[last_reply(history).start :])
        if answered <= WELL_PAST * max(line, self.meter.direct_size):
            return
        self.size -= _tokens(history[self.start :])
        for place in range(self.start, len(history)):
            if self.size > line and history[place].role == "assistant" and history[place - 1].role != "assistant":
                self.size = self._compact(history[:place], self.size)
            self.size += history[place].tokens

    def _compact(self, history: Sequence[Message], size: int) -> int:
        """Returns the size afterwards."""
        head = self.surface.head.tokens
        left = min(size - head, round((SUMMARY_TOKENS + min(KEPT_TOKENS, self.line // 5)) / self.meter.scale))
        since = 0
        for message in reversed(history):
            if item := _item(message):
                self.meter.direct_compactions[item] = left - since
                break
            since += message.tokens
        return head + left

    def _as_sent(self) -> DirectPrompt:
        surface = self.surface
        compaction = max(self.meter.direct_compactions, default=0)
        reply = next(filter(None, map(_item, reversed(surface.history))), 0)
        return DirectPrompt(self.situation.now, self.size, surface.head.key, reply, compaction, surface.ledger.version)

    def _cached(self, hit: bool) -> int:
        """Each model has a cache of its own. The client's misses where ours does, unless we were the cause."""
        meter = self.meter
        surface = self.surface
        usage = self.usage
        now = self._as_sent()
        last = meter.direct_prompts.get(self.model)
        before = last.at if last else meter.at
        cold = bool(before) and now.at - before > meter.ttl
        if cold and timing.long_cache_pays(self.situation):  # only our longer life kept any of it
            return 0
        head = round(surface.head.tokens * meter.scale)
        we_broke_it = last is not None and not cold and _revised_between(last, now)
        if last and last.compaction != now.compaction:
            return head if we_broke_it else min(usage.cache_read, head)
        added = round(max(0, now.size - (last.size if last else 0)) * meter.scale)
        if we_broke_it:
            return self._prompt - added
        folded = (surface.lasting + surface.ledger.notes_tokens) * meter.scale
        if usage.cache_read and (hit or usage.cache_read > WELL_PAST * folded):  # both prompts end alike
            unread = usage.prompt - usage.cache_read
            if self._follows_hidden_rounds():  # which the client would not have written to its cache
                unread = min(unread, added)
            return max(self._prompt - unread, min(usage.cache_read, head))
        return usage.cache_read

    def _follows_hidden_rounds(self) -> bool:
        history = self.surface.history
        rounds = self.surface.ledger.rounds
        return bool(rounds) and any(message.slot in rounds for message in history[last_reply(history).start :])

    def _call(self, cached: int, output: int) -> Usage:
        """After a switch to a smaller model, a client cuts what its summary is made from to fit."""
        like = self.usage
        prompt = min(self._prompt, max(self.situation.thresholds.window or self._prompt, like.prompt))
        read = min(cached, prompt) if self.meter.caches else 0
        written = prompt - read if like.cache_write else 0
        return Usage(prompt, read, written, output, tier=like.tier, us_only=like.us_only, model=like.model)


def note_lookups(meter: Meter, history: Sequence[Message]) -> bool:
    """Record what the last reply's calls to the context tools added to history. Returns whether it did nothing else.

    Where an agent runs those tools itself, as over MCP, the calls are in its own history.
    """
    reply = last_reply(history)
    item = _item(history[reply.stop - 1]) if reply else 0
    parts = [part for message in history[reply.start :] for part in message.parts]
    calls = {part.call for part in parts if part.kind == "call" and part.tool in CONTROL_TOOLS}
    meter.direct_lookups = {each: tokens for each, tokens in meter.direct_lookups.items() if each < item}
    if calls:
        meter.direct_lookups[item] = sum(part.tokens for part in parts if part.call in calls)
    return bool(calls) and not is_business(history[reply.start : reply.stop])


def carry_over(left: Meter, its_history: Sequence[Message], meter: Meter, history: Sequence[Message]) -> None:
    """Keep the compactions of a branch that the client has left for an older one, where both hold that reply."""
    compacted = {
        m.match_key: left.direct_compactions[_item(m)] for m in its_history if _item(m) in left.direct_compactions
    }
    for message in history:
        if _item(message) and message.match_key in compacted:
            meter.direct_compactions.setdefault(_item(message), compacted[message.match_key])


def for_hidden_round(meter: Meter, usage: Usage) -> list[Usage]:
    """Its prompt would not have been sent. But the step's one reply is taken to be the longest of its rounds'."""
    longer = usage.output - meter.direct_output
    meter.direct_output = max(meter.direct_output, usage.output)
    return [Usage(output=longer, tier=usage.tier, us_only=usage.us_only, model=usage.model)] if longer > 0 else []


def _revised_between(last: DirectPrompt, now: DirectPrompt) -> bool:
    """A rewind may go back to a prefix that we had never sent in its revised form."""
    rewound = now.reply < last.reply
    return last.head == now.head and (last.version != now.version or (rewound and now.version > 0))


def _item(message: Message) -> int:
    """A reply's number, or 0. Item numbers last through the client's edits, and into a fork."""
    return message.parts[-1].item if message.role == "assistant" and message.parts else 0


def _tokens(messages: Sequence[Message]) -> int:
    return sum(message.tokens for message in messages)
