"""Replaying a history under a policy, through the calls that the live path makes.

A step that a log recorded keeps its real bill as the baseline, and only the policy's difference to it is estimated. Any
other step is billed, with and without foldctl, by a model of the cache.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from more_itertools import split_when
from msgspec import Struct
from msgspec.structs import replace

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import LONG_LIFE, Meter, Usage
from sessions.engine.conditions.policy import Resolved
from sessions.engine.conditions.situation import Cause, Plan, Situation
from sessions.engine.conditions.thresholds import Bounds, thresholds_for
from sessions.engine.history import ranges
from sessions.engine.history.ledger import Applied, Change, Ledger, Tools
from sessions.engine.history.messages import Head, Message, Texts
from sessions.engine.history.quotes import fence, fenced
from sessions.engine.history.surface import Surface
from sessions.engine.index import dialogue, lookback
from sessions.engine.index.part_texts import Extracts
from sessions.engine.insights.needs import Lack, Needs
from sessions.engine.insights.playback import Bill
from sessions.engine.planning import planner, pricing, schedule, timing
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
    bills: Mapping[int, Bill] = {}  # of the calls that a log recorded, by the slot of the reply
    only_bills: bool = False  # a reply without one was not paid for in this session
    prices_at: Callable[[Bill, int], Prices] = lambda bill, prompt: bill.prices  # long prompts may cost more a token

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
    priced: bool  # in dollars, and not only in ratios
    hour_saving: float  # what our one-hour cache mark took off the cost; negative where it was written
    request: int = 0  # the id of the recorded call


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
    unplayed: list[SimulatedStep]  # recorded calls that no policy changes: compactions, retries, abandoned steps
    dialogue: int = 0  # tokens of what the user and the agent said
    dialogue_kept: int = 0  # of those, in messages that the last prompt holds whole

    @property
    def priced(self) -> bool:
        return any(step.priced for step in (*self.steps, *self.unplayed))

    @property
    def billed(self) -> list[SimulatedStep]:
        """The calls that the bills add up. Bare ratios are never added to dollars."""
        priced = self.priced
        return [step for step in (*self.steps, *self.unplayed) if step.priced == priced]

    @property
    def bill(self) -> float:
        return sum(step.cost for step in self.billed)

    @property
    def baseline_bill(self) -> float:
        return sum(step.baseline_cost for step in self.billed)

    @property
    def hour_saving(self) -> float:
        return sum(step.hour_saving for step in self.billed)

    @property
    def mean_prompt(self) -> int:
        return round(sum(step.prompt for step in self.steps) / (len(self.steps) or 1))

    @property
    def peak_prompt(self) -> int:
        return max((step.prompt for step in self.steps), default=0)


def simulate(
    recordings: Sequence[Recording], resolved: Resolved, bills: Sequence[Bill] = (), lacks: bool = True
) -> Outcome:
    """Replays the conversations of a session, one after another. `bills` are all the calls that its logs recorded.

    The replies are the recorded ones: the model never reacts, expands or releases, and nobody rejects a revision.
    """
    whole = Outcome([], [], [], [])
    for recording in recordings:
        part = Replay(recording, resolved, lacks).run()
        before = len(whole.steps)
        whole.steps += part.steps
        whole.revisions.extend(replace(revised, step=revised.step + before) for revised in part.revisions)
        whole.blind.extend(replace(blind, step=blind.step + before) for blind in part.blind)
        whole.dialogue += part.dialogue
        whole.dialogue_kept += part.dialogue_kept
    played = {step.request for step in whole.steps}
    whole.unplayed = [_as_recorded(bill) for bill in bills if bill.pk not in played]
    return whole


def _as_recorded(bill: Bill) -> SimulatedStep:
    cost = bill.prices.cost(bill.usage) if bill.cost is None else bill.cost
    priced = bill.cost is not None or bill.prices.known
    return SimulatedStep(0, 0, bill.at, bill.prompt, bill.prompt, cost, cost, False, priced, 0, bill.pk)


class Replay:
    def __init__(self, recording: Recording, resolved: Resolved, lacks: bool = True) -> None:
        self.recording = recording
        self.finds_lacks = lacks
        self.policy = resolved.policy
        if self.policy.mode == "review":  # the reviewer is taken to approve at once
            self.policy = replace(self.policy, mode="auto")
        self.thresholds = thresholds_for(resolved, recording.bounds)
        own_tools = any(message.paired for message in recording.history)
        declared = self.policy.offers_tools(own_tools)
        ledger = Ledger((), [Tools({}, recording.tools_tokens)] if declared else [])
        self.surface = Surface(ledger, recording.head, recording.binds)
        self.cached = 0  # tokens of the surface that a warm cache holds
        self.meter = Meter(scale=recording.scale, ttl=recording.ttl, long_lives=recording.long_lives)
        self.waiting: schedule.Waiting | None = None
        self.change = Change()  # that it would make
        self.now = 0.0
        self.kept_long = 0  # tokens of the last prompt that are cached for an hour
        self.outcome = Outcome([], [], [], [])

    def run(self) -> Outcome:
        for messages in split_when(self.recording.history, self._are_apart):
            if self._is_billed(messages[0]):
                self._request(messages)
            else:
                self.now = max(self.now, messages[-1].at)  # a log's clock can run backwards
                self._wait()
                self.surface.extend(messages)
        self._weigh_dialogue()
        return self.outcome

    def _are_apart(self, earlier: Message, later: Message) -> bool:
        """Whether a reply begins or ends between two messages."""
        return (earlier.role == "assistant") != (later.role == "assistant") or later.slot in self.recording.bills

    def _is_billed(self, message: Message) -> bool:
        recording = self.recording
        if message.role != "assistant" or not self.surface.history or message.slot in recording.inherited:
            return False
        return message.slot in recording.bills or not recording.only_bills

    def _weigh_dialogue(self) -> None:
        ledger = self.surface.ledger
        quoted = fenced("\n".join(section.text for section in ledger.sections))
        gone = ledger.covered | ledger.omitted
        for entry in self.recording.said:
            self.outcome.dialogue += entry.tokens
            if entry.message.slot not in gone or fence(entry.text) in quoted:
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
        cold = bool(outcome.steps) and situation.cold
        if bill := self.recording.bills.get(reply[0].slot):
            step = self._recorded_step(situation, bill)
        else:
            step = self._modelled_step(situation, reply)
        if self.finds_lacks and outcome.revisions and (lacks := self.recording.needs.lacking(reply, self.surface)):
            outcome.blind.append(BlindStep(len(outcome.steps), reply[0].seq, lacks))
        outcome.steps.append(replace(step, seq=reply[0].seq, branch=self.recording.branch, cold=cold))
        for message in reply:
            self.surface.extend([replace(message, made_on=self.surface.chain)])
        count_step(self.meter, reply)
        self.cached = self.meter.local

    def revise(self, seq: int) -> None:
        """Take up the waiting revision if its moment has come, and fold inline if the request would not fit."""
        if self.waiting and schedule.before_request(self.situation(self.now), self.waiting) == "apply":
            self.apply(self.change, self.waiting.cause, seq)
        situation = self.situation(self.now)
        if schedule.must_force(situation) and self._prepare(situation, "limit"):
            self.apply(self.change, "limit", seq)

    def apply(self, change: Change, cause: Cause, seq: int) -> None:
        ledger = self.surface.ledger
        situation = self.situation(self.now)
        before = situation.size
        self.surface = self._abridged(ledger.plus(Applied(ledger.version, change)))
        same = pricing.unchanged(situation.surface, self.surface)
        self.cached = min(self.cached, pricing.surely_cached(situation, same, in_place=not change.fold))
        self.waiting = None
        reset_waste(self.meter)
        after = self.meter.estimate(self.surface.tokens)
        self.outcome.revisions.append(Revised(len(self.outcome.steps), seq, cause, before, after))

    def _abridged(self, ledger: Ledger) -> Surface:
        """Returns the surface over a history without the folded messages that no later fold can quote.

        Each fold walks the history, so a replay would otherwise take time by the square of its length.
        """
        history = self.surface.history
        needed = {section.slot for section in ledger.sections}
        needed.update(slot for fold in ledger.folds for slot in ranges.unpack(fold.quotes))
        looked_at = lookback.ages(history, ledger)
        compacted = max(self.meter.direct_compactions, default=math.inf)  # the baseline counts from that item on
        gone = {
            message.slot
            for message in history
            if message.seq not in looked_at
            and message.slot not in needed
            and all(part.item < compacted for part in message.parts)
        }
        ledger.omitted |= gone
        surface = Surface(ledger, self.surface.head, self.surface.binds, (m for m in history if m.slot not in gone))
        surface.unfolded = self.surface.unfolded
        return surface

    def _recorded_step(self, situation: Situation, bill: Bill) -> SimulatedStep:
        """The call as it was billed, less what had left the prompt and plus what foldctl added."""
        real = bill.usage
        scale = real.prompt / max(self.surface.unfolded, 1)
        prompt = round(self.surface.tokens * scale)
        # Both prompts end alike, so the provider would have read as much anew. It keeps a head that it had kept.
        read = max(prompt - (real.prompt - real.cache_read), min(real.cache_read, round(self.surface.fixed * scale)))
        if not real.cache_read:
            read = 0
        elif self.meter.version != self.surface.ledger.version:
            read = min(read, round(self.cached * scale))
        short = _resized(real, prompt, read)
        usage = self._with_hour_mark(situation, short, scale)
        observe(situation, "", usage, self.recording.ttl)
        step = _as_recorded(bill)
        prices = self.recording.prices_at(bill, prompt)
        listed = bill.prices.cost(real)
        paid_share = min(1, step.cost / listed) if listed else 0  # anything above the list was not for these tokens
        cost = step.cost + (prices.cost(usage) - listed) * paid_share
        hour_saving = (prices.cost(short) - prices.cost(usage)) * paid_share
        return replace(step, prompt=prompt, cost=cost, hour_saving=hour_saving)

    def _modelled_step(self, situation: Situation, reply: list[Message]) -> SimulatedStep:
        recording = self.recording
        prompt = round(self.surface.tokens * recording.scale)
        short = Usage(prompt, output=round(sum(message.tokens for message in reply) * recording.scale))
        if recording.caches:
            read = 0 if situation.cold or not self.outcome.steps else round(self.cached * recording.scale)
            bills_writes = recording.prices.cache_write > recording.prices.input
            short = replace(short, cache_read=read, cache_write=(prompt - read) * bills_writes)
        usage = self._with_hour_mark(situation, short, recording.scale)
        direct = observe(situation, "", usage, recording.ttl).baseline
        prices = recording.prices
        return SimulatedStep(
            seq=0, branch=0, at=self.now, prompt=prompt, baseline=direct[-1].prompt, cost=prices.cost(usage),
            baseline_cost=sum(map(prices.cost, direct)), cold=False, priced=prices.known,
            hour_saving=prices.cost(short) - prices.cost(usage),
        )  # fmt: skip

    def _with_hour_mark(self, situation: Situation, usage: Usage, scale: float) -> Usage:
        """Returns the usage with the lasting start of the prompt cached for an hour, if foldctl would ask for it."""
        if not self.outcome.steps or not usage.cache_write or usage.long_write:
            return usage
        read = usage.cache_read
        if situation.cold and situation.now - self.meter.at <= self.meter.ttl * LONG_LIFE:
            read = max(read, round(min(self.cached, self.kept_long) * scale))
        marked = self.surface.lasting if timing.long_cache_pays(situation) else 0
        written = max(0, usage.cache_write - (read - usage.cache_read))
        long_write = min(written, max(0, round(marked * scale) - read))
        # What is only read keeps the life that it had.
        self.kept_long = marked if long_write else min(self.kept_long, round(read / scale))
        return replace(usage, cache_read=read, cache_write=written, long_write=long_write or usage.long_write)


def _resized(real: Usage, prompt: int, read: int) -> Usage:
    """Returns the usage of another prompt, whose uncached part the client writes to the cache as it did this one's."""
    if not real.cache_write:
        return replace(real, prompt=prompt, cache_read=read)
    never_cached = real.prompt - real.cache_read - real.cache_write
    written = max(0, prompt - read - never_cached)
    long_write = real.long_write and round(written * real.long_write / real.cache_write)
    return Usage(prompt, read, written, real.output, long_write)
