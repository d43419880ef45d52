"""A conversation written step by step, and what the planner makes of it."""

import itertools
import json

from sessions import vocab
from sessions.agents import speakers
from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import Meter
from sessions.engine.conditions.policy import resolve
from sessions.engine.conditions.situation import Situation
from sessions.engine.conditions.thresholds import Bounds, thresholds_for
from sessions.engine.history import items
from sessions.engine.history.ledger import Applied, Ledger, Tools
from sessions.engine.history.messages import Block, Head, Message, Parsed
from sessions.engine.history.surface import Surface
from sessions.engine.insights.simulation import Recording, simulate
from sessions.engine.planning import planner

PRICES = Prices(5, 25, 0.5, 6.25, known=True)


def source(name, functions=12):
    return "\n".join(
        f"def {name}_step_{n}(request):\n    return forward_{name}(request, attempt={n})\n" for n in range(functions)
    )


def numbered(text):
    return "\n".join(f"{n:>6}\t{line}" for n, line in enumerate(text.split("\n"), 1))


class Talk:
    """Also the `Texts` of its own history."""

    count = staticmethod(vocab.count)
    utterances = staticmethod(speakers.utterances)
    task_events = staticmethod(speakers.task_events)

    def __init__(self, task="Port the parser.", tools=True):
        self.history = []
        self.blocks = []
        self.ids = itertools.count(1)
        self.now = 1_800_000_000.0
        self.ledger = Ledger(self.history, [Tools({}, 0)] * tools)
        self.reads = 0
        self.user(task)

    def read(self, messages):
        self.reads += len(messages)
        return [self.blocks[message.seq] for message in messages]

    def add(self, role, *blocks, after=10):
        parsed = speakers.annotated(Parsed(role, list(blocks)))
        seq = len(self.history)
        parts = items.measure(parsed, vocab.count)
        identity = parsed.identity("test")
        items.number(role, parts, self.history, (), self.ids)
        self.now += after
        tokens = sum(part.tokens for part in parts)
        size = sum(len(block.text) for block in blocks)
        self.history.append(Message(seq, seq, role, parts, identity.key, identity.match_key, tokens, size, self.now))
        self.blocks.append(parsed.blocks)
        return self.history[-1]

    def user(self, text, after=10):
        return self.add("user", Block("text", text), after=after)

    def say(self, text):
        return self.add("assistant", Block("text", text))

    def call(self, output="ok", tool="tool", error=False, **arguments):
        """Returns the reply that made the call."""
        call = f"call_{len(self.history)}"
        reply = self.add("assistant", Block("call", json.dumps(arguments, sort_keys=True), call, tool))
        self.add("user", Block("result", output, call, error=error))
        return reply

    def work(self, steps, lines=80):
        """Steps of about 13 tokens a line, which share no name with any other."""
        for _ in range(steps):
            at = len(self.history)
            self.call("\n".join(f"case {at} part {n} ran and passed in time" for n in range(lines)), command="check")

    def turn(self, steps, text="Carry on.", pause=10, lines=80):
        self.say("Done.")
        self.user(text, after=pause)
        self.work(steps, lines)

    def situation(self, window=None, pinned=(), safeguards=False, **settings):
        resolved = resolve([("test", settings)])
        bounds = Bounds(window)
        assert not resolved.invalid
        return Situation(
            surface=Surface(self.ledger, Head(), False, self.history), policy=resolved.policy, bounds=bounds,
            thresholds=thresholds_for(resolved, bounds), meter=Meter(caches=True, at=self.now), prices=PRICES,
            now=self.now, pinned=frozenset(pinned), safeguards=safeguards, system_needs_reply=True,
        )  # fmt: skip

    def fold(self, cause="waste", **settings):
        """Plan a fold, apply it and return it."""
        plan = planner.plan(self.situation(**{"min_fold_tokens": 0} | settings), cause, self)
        self.ledger.add(Applied(self.ledger.version, plan.change))
        return plan.change.fold

    def replay(self, settings=None, **conditions):
        recording = Recording(history=self.history, texts=self, **{"prices": PRICES} | conditions)
        return simulate([recording], resolve([("test", settings or {})]))


def id_of(message):
    return items.item_id(message.role, message.parts[-1])
