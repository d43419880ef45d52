"""Replaying a history under a policy, through the calls that the live path makes, against a model of the cache."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import LONG_LIFE, Meter, Usage
from sessions.engine.conditions.policy import Resolved
from sessions.engine.conditions.situation import Cause, Plan, Situation
from sessions.engine.conditions.thresholds import Bounds, thresholds_for
from sessions.engine.history.ledger import Applied, Change, Ledger, Tools
from sessions.engine.history.messages import Head, Message, Texts
from sessions.engine.history.quotes import fence, fenced
from sessions.engine.history.surface import Surface
from sessions.engine.index import dialogue
from sessions.engine.index.part_texts import Extracts
from sessions.engine.insights.needs import Lack, Needs
from sessions.engine.planning import planner, schedule, timing
from sessions.engine.planning.observations import count_step, observe, reset_waste


class Recording(Struct, kw_only=True, dict=True):
    """One line of a session and the conditions that it ran under. Replay the same one under several policies."""

    history: Sequence[Message]
    texts: Texts
    branch: int = 0
    inherited: frozenset[int] = frozenset()  # slots of replies that were made, and are billed, on another line
    head: Head = Head()
    system: str = ""  # the text of the head
    bounds: Bounds = Bounds()
    prices: Prices = Prices()
    ttl: float = 300.0
    caches: bool = True
    long_lives: bool = False  # the provider can cache for an hour
    binds: bool = False
    safeguards: bool = False
    system_needs_reply: bool = False
    scale: float = 1.0  # the provider's tokens to one of ours
    tools_tokens: int = 0  # what declaring the context tools adds to each prompt

    @cached_property
    def extracts(self) -> Extracts:
        return Extracts.around(self.texts)

    @cached_property
    def said(self) -> list[dialogue.Entry]:
        found = dialogue.entries(self.history, self.history, self.extracts)
        return [entry for entry in found if entry.said.proven and entry.said.speaker in ("user", "agent")]

    @cached_property
    def needs(self) -> Needs:
        return Needs(self.history, self.extracts, self.system)


class SimulatedStep(Struct, frozen=True):
    """One request. Tokens are on the provider's scale."""

    seq: int  # of the reply
    branch: int
    at: float
    prompt: int
    baseline: int  # the prompt without foldctl, compacted where the client would have compacted it
    cost: float
    baseline_cost: float
    cold: bool  # the pause before it outlasted the cache


class Revised(Struct, frozen=True):
    step: int  # the place in `Outcome.steps` of the first request that carried it
    seq: int
    cause: Cause
    before: int
    after: int


class BlindStep(Struct, frozen=True):
    step: int
    seq: int
    lacks: list[Lack]


class Outcome(Struct):
    """Bills include output. They are dollars if `priced`, and otherwise good only for comparing."""

    steps: list[SimulatedStep]
    revisions: list[Revised]
    blind: list[BlindStep]
    priced: bool
    dialogue: int = 0  # tokens of what the user and the agent said
    dialogue_kept: int = 0  # of those, in messages that the last prompt holds whole

    @property
    def bill(self) -> float:
        return sum(step.cost for step in self.steps)

    @property
    def baseline_bill(self) -> float:
        return sum(step.baseline_cost for step in self.steps)

    @property
    def mean_prompt(self) -> int:
        return round(sum(step.prompt for step in self.steps) / (len(self.steps) or 1))

    @property
    def peak_prompt(self) -> int:
        return max((step.prompt for step in self.steps), default=0)


def simulate(recordings: Sequence[Recording], resolved: Resolved) -> Outcome:
    """The conversations of a session, one after another.

    The replies are the recorded ones: the model never reacts, expands or releases, and nobody rejects a revision.
    """
    billed = [recording for recording in recordings if recording.prices.known]
    whole = Outcome([], [], [], priced=bool(billed))
    for recording in recordings:
        part = Replay(recording, resolved).run()
        before = len(whole.steps)
        # Bare ratios must not be added to dollars.
        free = billed and not part.priced
        whole.steps.extend(replace(step, cost=0, baseline_cost=0) if free else step for step in part.steps)
        whole.revisions.extend(replace(revised, step=revised.step + before) for revised in part.revisions)
        whole.blind.extend(replace(blind, step=blind.step + before) for blind in part.blind)
        whole.dialogue += part.dialogue
        whole.dialogue_kept += part.dialogue_kept
    return whole


class Replay:
    def __init__(self, recording: Recording, resolved: Resolved) -> None:
        self.recording = recording
        self.policy = resolved.policy
        if self.policy.mode == "review":  # the reviewer is taken to approve at once
            self.policy = replace(self.policy, mode="auto")
        self.thresholds = thresholds_for(resolved, recording.bounds)
        own_tools = any(message.paired for message in recording.history)
        declared = self.policy.offers_tools(own_tools)
        ledger = Ledger((), [Tools({}, recording.tools_tokens)] if declared else [])
        self.surface = Surface(ledger, recording.head, recording.binds)
        self.sent = self.surface  # as of the last request
        self.sent_lasting = 0
        self.meter = Meter(scale=recording.scale, ttl=recording.ttl, long_lives=recording.long_lives)
        self.waiting: schedule.Waiting | None = None
        self.change = Change()  # that it would make
        self.now = 0.0
        self.kept_long = 0  # tokens of the last prompt that are cached for an hour
        self.outcome = Outcome([], [], [], recording.prices.known)

    def run(self) -> Outcome:
        for is_reply, group in groupby(self.recording.history, lambda message: message.role == "assistant"):
            messages = list(group)
            if is_reply and self.surface.history and messages[0].slot not in self.recording.inherited:
                self._request(messages)
            else:
                self.now = max(self.now, messages[-1].at)  # a log's clock can run backwards
                self._wait()
                self.surface.extend(messages)
        self._weigh_dialogue()
        return self.outcome

    def _weigh_dialogue(self) -> None:
        ledger = self.surface.ledger
        quoted = fenced("\n".join(section.text for section in ledger.sections))
        for entry in self.recording.said:
            self.outcome.dialogue += entry.tokens
            if entry.message.slot not in ledger.covered or fence(entry.text) in quoted:
                self.outcome.dialogue_kept += entry.tokens

    def situation(self, now: float) -> Situation:
        recording = self.recording
        return Situation(
            surface=self.surface, policy=self.policy, bounds=recording.bounds, thresholds=self.thresholds,
            meter=self.meter, prices=recording.prices, now=now, safeguards=recording.safeguards,
            system_needs_reply=recording.system_needs_reply,
        )  # fmt: skip

    def _wait(self) -> None:
        """What the worker would have prepared between the last reply and the next request."""
        if not self.outcome.steps:
            return
        replied = min(max(self.meter.at, self.surface.history[-1].at), self.now)
        situation = self.situation(replied)
        following = schedule.after_reply(situation, self.waiting)
        if cause := following.decision.cause:
            self._prepare(situation, cause)
        elif following.idle_delay is not None and replied + following.idle_delay <= self.now:
            self._prepare(situation, "cold")

    def _prepare(self, situation: Situation, cause: Cause) -> bool:
        plan = planner.plan(situation, cause, self.recording.extracts)
        if isinstance(plan, Plan):
            self.change = plan.change
            self.waiting = schedule.Waiting(cause, approved=True, automatic=True)
        return isinstance(plan, Plan)

    def _request(self, reply: list[Message]) -> None:
        self.revise(reply[0].seq)
        situation = self.situation(self.now)
        outcome = self.outcome
        prices = self.recording.prices
        usage = self._usage(situation, reply)
        cold = bool(outcome.steps) and situation.cold
        baseline = observe(situation, "", usage, self.recording.ttl).baseline
        if outcome.revisions and (lacks := self.recording.needs.lacking(reply, self.surface)):
            outcome.blind.append(BlindStep(len(outcome.steps), reply[0].seq, lacks))
        costs = prices.cost(usage), sum(map(prices.cost, baseline))
        prompts = usage.prompt, baseline[-1].prompt
        outcome.steps.append(SimulatedStep(reply[0].seq, self.recording.branch, self.now, *prompts, *costs, cold))
        for message in reply:
            self.surface.extend([replace(message, made_on=self.surface.chain)])
        count_step(self.meter, reply)
        self.sent = self.surface
        self.sent_lasting = self.surface.lasting

    def revise(self, seq: int) -> None:
        """Take up the waiting revision if its moment has come, and fold inline if the request would not fit."""
        if self.waiting and schedule.before_request(self.situation(self.now), self.waiting) == "apply":
            self.apply(self.change, self.waiting.cause, seq)
        situation = self.situation(self.now)
        if schedule.must_force(situation) and self._prepare(situation, "limit"):
            self.apply(self.change, "limit", seq)

    def apply(self, change: Change, cause: Cause, seq: int) -> None:
        ledger = self.surface.ledger
        before = self.meter.estimate(self.surface.tokens)
        ledger.add(Applied(ledger.version, change))
        self.surface = self.surface.under(ledger)
        self.waiting = None
        reset_waste(self.meter)
        after = self.meter.estimate(self.surface.tokens)
        self.outcome.revisions.append(Revised(len(self.outcome.steps), seq, cause, before, after))

    def _usage(self, situation: Situation, reply: list[Message]) -> Usage:
        recording = self.recording
        prompt = round(self.surface.tokens * recording.scale)
        output = round(sum(message.tokens for message in reply) * recording.scale)
        if not recording.caches:
            return Usage(prompt, output=output)
        read = self._cached() if self.outcome.steps else 0
        if situation.cold:
            outlived = situation.now - self.meter.at > self.meter.ttl * LONG_LIFE
            read = 0 if outlived else min(read, self.kept_long)
        marked = self.surface.lasting if self.outcome.steps and timing.long_cache_pays(situation) else 0
        long_write = max(0, marked - read)
        # What is only read keeps the life that it had.
        self.kept_long = marked if long_write else min(self.kept_long, read)
        cached = round(read * recording.scale)
        return Usage(prompt, cached, prompt - cached, output, round(long_write * recording.scale) or None)

    def _cached(self) -> int:
        """What a warm cache holds of this prompt."""
        surface = self.surface
        prices = self.recording.prices
        if self.meter.version == surface.ledger.version:
            return self.meter.local
        chains = [piece.chain for piece in self.sent.pieces]
        sent = set(chains[: chains.index(self.meter.chain) + 1])
        shared = surface.fixed + sum(piece.tokens for piece in surface.pieces if piece.chain in sent)
        if prices.cache_write <= prices.input:
            return shared
        # Such a provider caches only up to a mark. One follows the head, and one the folded history.
        return self.sent_lasting if shared >= self.sent_lasting else surface.fixed
