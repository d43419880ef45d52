"""What the agent had to get again after each revision, and what that cost."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Literal

from more_itertools import first, first_true
from msgspec import Struct, field

from sessions.engine.conditions.economics import Prices
from sessions.engine.history.ledger import Entry, Ledger
from sessions.engine.history.messages import Message, Part, Texts, label
from sessions.engine.index.part_texts import Extract
from sessions.engine.insights.rates import Count, Rates, band_of
from sessions.engine.insights.repeats import Output, Repeats, results

Kind = Literal["read", "command", "edit", "lookup"]
Fate = Literal["kept", "removed", "pruned"]  # the last is the client's doing, so it tells nothing about us

COMPARED: tuple[Kind, ...] = ("read", "command", "edit")  # nothing is looked up without a revision
KINDS: tuple[Kind, ...] = (*COMPARED, "lookup")
LOOKUP_TOOLS = ("context_search", "context_expand")
MISQUOTED = re.compile(
    r"(?<!file )not found|(?:could not|failed to|cannot) find|no (?:exact )?match|d(?:id|oes) not (?:appear|match)",
    re.IGNORECASE,
)
CHECKS = re.compile(r"test|build|compile|lint|check|format|\b(?:make|tsc|vet|fmt|mypy|ruff|git (?:status|diff))\b")
REASON_CHARS = 400
QUOTED_LINES = 8  # of one edit, which tell well enough where its quote came from
AT_ONCE = 1e-5  # seconds. A hidden round's request may bear the very time of the reply before it.
EDIT_BAND = 0  # edits are compared whatever their distance


class Attempt(Struct, frozen=True, gc=False):
    """A call that may show the want of some earlier text."""

    kind: Kind
    subject: str
    call: Message
    message: Message  # that holds its result
    part: Part
    source: tuple[Message, Part] | None = None  # for an edit, what last held its quote
    quote: Sequence[str] = ()
    failed: bool = False
    sources: Sequence[Sequence[Output]] = ()  # for a read or a command, as in `Output`


class Scan:
    """All that is needed of one conversation's content. It grows with the conversation, and knows no ledger."""

    def __init__(self, archive_folder: str = "") -> None:
        self.attempts = defaultdict[int, list[Attempt]](list)  # by the seq of the reply
        self._archive_folder = archive_folder  # an agent that reads there is looking something up
        self._repeats = Repeats()
        self._written: dict[int, tuple[Message, Part]] = {}  # for each line, the edit that last wrote it
        self._edited = -1  # the seq of the latest edit
        self._done = -1

    def extend(self, messages: Sequence[Message], texts: Texts) -> None:
        """`messages` are all so far, in order of arrival. The last reply waits for its results."""
        answered = next((message.seq for message in reversed(messages) if message.role != "assistant"), -1)
        for each in results([message for message in messages if self._done < message.seq <= answered], texts):
            if attempt := self._attempt(each.call, each.result):
                self.attempts[each.call.message.seq].append(attempt)
        self._done = max(self._done, answered)

    def _attempt(self, call: Extract, result: Extract) -> Attempt | None:
        action = call.action
        if action.edits:
            return self._edit(call, result)
        if call.part.tool.endswith(LOOKUP_TOOLS) or (self._archive_folder and self._archive_folder in action.text):
            return Attempt("lookup", action.brief, call.message, result.message, result.part)
        if not (output := self._repeats.add(call, result)):
            return None
        sources = () if self._is_check(output) else output.sources
        return Attempt(output.kind, output.subject, call.message, result.message, result.part, sources=sources)

    def _is_check(self, output: Output) -> bool:
        """Tests that pass again after an edit do tell the agent something."""
        edited_since = any(copies[0].call.seq < self._edited for copies in output.sources)
        return output.kind == "command" and edited_since and bool(CHECKS.search(output.subject))

    def _edit(self, call: Extract, result: Extract) -> Attempt | None:
        edits = call.action.edits
        # Not every protocol flags an error, and a success may go on to show the file's own lines.
        said = result.text[:REASON_CHARS]
        failed = bool(MISQUOTED.search(said if result.failed else said.partition("\n")[0]))
        quoting = next((edit for edit in edits if edit.old.strip()), None)
        quote = list(islice(_stripped(quoting.old), QUOTED_LINES)) if quoting else []
        source = self._source(quoting.path, quote) if quoting else None
        if not failed and not result.failed:
            self._edited = call.message.seq
            lines = (line for edit in edits for line in _stripped(edit.new))
            self._written.update(dict.fromkeys(map(hash, lines), (call.message, call.part)))
        if not quoting or not source:
            return None
        return Attempt("edit", quoting.path, call.message, result.message, result.part, source, quote, failed)

    def _source(self, path: str, quote: list[str]) -> tuple[Message, Part] | None:
        sources = []
        if read := self._repeats.file(path).last_to_hold(quote):
            sources.append((read.message, read.part))
        if written := self._written.get(hash(max(quote, key=len))):
            sources.append(written)
        return max(sources, key=lambda source: source[0].seq, default=None)


class Step(Struct, frozen=True):
    """A request that passed through us. `prices` are what it paid for old and for new tokens."""

    at: float
    entries: int  # of the ledger
    prompt: int
    output: int
    prices: Prices


class Incident(Struct, array_like=True, gc=False):
    kind: Kind
    revision: int  # the latest in force
    subject: str
    item: int
    seq: int  # of the reply that made the call
    source: int  # the item that had left the prompt; 0 for a lookup
    tokens: int
    billed: int = 0
    cost: float = 0.0


class Period(Struct, array_like=True):
    """The steps under one revision, or with 0, under none."""

    revision: int
    since: float
    until: float = 0.0
    steps: int = 0
    counts: dict[Kind, Count] = field(default_factory=lambda: {kind: Count() for kind in KINDS})


class Carried(Struct, gc=False):
    """An incident's result, which each later request pays for while it is in the prompt."""

    incident: Incident
    attempt: Attempt
    written: bool = False


class Tally:
    """Add a session's branches in order, then `finish`."""

    def __init__(self, archive: Sequence[Message]) -> None:
        self.archive = archive
        self.periods: dict[int, Period] = {}
        self.carried: list[Carried] = []
        self.rates = {kind: Rates() for kind in COMPARED}
        self.chances = defaultdict[tuple[int, Kind], Counter[int]](Counter)  # of removed text, by revision and band

    def add(
        self, line: Sequence[Message], entries: Sequence[Entry], steps: Sequence[Step], scan: Scan, scale: float
    ) -> None:
        """`steps` are the branch's own, oldest first. The replies that it inherited have none."""
        walk = Walk(self, line, scan, scale)
        times = [step.at for step in steps]
        answered = -1
        for number, reply in enumerate(walk.replies):
            if (place := bisect_right(times, reply[0].at - AT_ONCE) - 1) > answered:
                answered = place
                walk.take(number, steps[place], entries)

    def finish(self) -> tuple[list[Period], list[Incident]]:
        incidents = [each.incident for each in self.carried]
        for incident in incidents:
            count = self.periods[incident.revision].counts[incident.kind]
            count.tokens += incident.tokens
            count.billed += incident.billed
            count.cost += incident.cost
        for kind, rates in self.rates.items():
            self._expect(kind, rates)
        return sorted(self.periods.values(), key=lambda period: period.revision), incidents

    def _expect(self, kind: Kind, rates: Rates) -> None:
        chances = {revision: self.chances[revision, kind] for revision in self.periods}
        whole = sum(chances.values(), Counter[int]())
        by_band, doubt = rates.expect(whole)
        for revision, own in chances.items():
            count = self.periods[revision].counts[kind]
            count.expected = sum(number * by_band[band] for band, number in own.items() if number)
            count.doubt = doubt * own.total() / (whole.total() or 1)


class Walk:
    """One branch, step by step, under the ledger as it was at each."""

    def __init__(self, tally: Tally, line: Sequence[Message], scan: Scan, scale: float) -> None:
        self.tally = tally
        self.scale = scale
        groups = groupby(line, lambda message: message.role == "assistant")
        self.replies = [list(messages) for is_reply, messages in groups if is_reply]
        self.steps = {message.seq: number for number, reply in enumerate(self.replies) for message in reply}
        self.seqs = {message.seq for message in line}
        found = ([each for message in reply for each in scan.attempts.get(message.seq, ())] for reply in self.replies)
        self.attempts = [[each for each in attempts if each.message.seq in self.seqs] for attempts in found]
        self.ledger = Ledger(tally.archive)
        self._sorted_at: tuple[int, int] | None = None
        self._outputs: dict[tuple[Kind, Fate], list[int]] = {}  # the step of each
        self._carried: list[Carried] = []

    def take(self, number: int, step: Step, entries: Sequence[Entry]) -> None:
        ledger = self.ledger
        if ledger.entries:
            for entry in entries[len(ledger.entries) : step.entries]:
                ledger.add(entry)
        else:
            ledger = self.ledger = Ledger(self.tally.archive, entries[: step.entries])
        if self._sorted_at != (ledger.version, len(ledger.edits)):
            self._sort(number)
        revision = ledger.revisions[-1].revision if ledger.revisions else 0
        period = self.tally.periods.setdefault(revision, Period(revision, step.at))
        period.steps += 1
        period.since = min(period.since, step.at)
        period.until = max(period.until, step.at)
        self._charge_carried(step.prices)
        self._count_chances(number, revision)
        made = [each for attempt in self.attempts[number] if (each := self._judge(attempt, number, period))]
        for kind, times in Counter(each.incident.kind for each in made).items():
            period.counts[kind].times += times
            period.counts[kind].variance += times**2
        self._charge_step(made, self.replies[number], step)
        self._carried += made
        self.tally.carried += made

    def _fate(self, message: Message, part: Part) -> Fate:
        ledger = self.ledger
        if message.slot in ledger.omitted:
            return "pruned"
        if message.slot in ledger.edits:
            parts = self.tally.archive[ledger.edits[message.slot]].parts
            if 2 * sum(each.tokens for each in parts if each.item == part.item) < part.tokens:
                return "pruned"
        released = part.kind != "call" and part.item in ledger.released
        return "removed" if released or message.slot in ledger.covered else "kept"

    def _sort(self, number: int) -> None:
        """Put each output with those of its fate. Only a revision or a client's edit changes that."""
        self._sorted_at = self.ledger.version, len(self.ledger.edits)
        self._outputs = defaultdict(list)
        for step, attempts in enumerate(self.attempts):
            for each in attempts:
                if each.kind in ("read", "command"):
                    self._outputs[each.kind, self._fate(each.message, each.part)].append(step)
        earlier = (each for each in self.tally.carried if self.steps.get(each.incident.seq, number) < number)
        self._carried = [each for each in earlier if self._fate(each.attempt.message, each.attempt.part) == "kept"]

    def _count_chances(self, number: int, revision: int) -> None:
        for (kind, fate), steps in self._outputs.items():
            if fate != "pruned":
                chances = self._chances(kind, fate, revision)
                nearer = bisect_right(steps, number - 1)
                band = 0
                while nearer:
                    band += 1
                    further = bisect_right(steps, number - 2**band)
                    chances[band] += nearer - further
                    nearer = further

    def _chances(self, kind: Kind, fate: Fate, revision: int) -> Counter[int]:
        return self.tally.rates[kind].chances if fate == "kept" else self.tally.chances[revision, kind]

    def _judge(self, attempt: Attempt, number: int, period: Period) -> Carried | None:
        """Count it for comparison if its text was in the prompt. If we had removed that, it is an incident."""
        if attempt.kind == "lookup":
            return self._incident(attempt, period, 0) if period.revision else None
        if attempt.kind == "edit":
            return self._judge_edit(attempt, period)
        by_fate = defaultdict[Fate, list[Output]](list)
        for copies in attempt.sources:
            if not (copy := self._nearest(copies, number)):
                return None
            by_fate[self._fate(copy.message, copy.part)].append(copy)
        if not by_fate or "pruned" in by_fate:  # the agent would have had to go back without us too
            return None
        if removed := by_fate.get("removed"):
            return self._incident(attempt, period, max(copy.part.item for copy in removed))
        furthest = min(self.steps[copy.call.seq] for copy in by_fate["kept"])
        self._count_kept(attempt.kind, band_of(number - furthest), period)
        return None

    def _nearest(self, copies: Sequence[Output], number: int) -> Output | None:
        """Of those that this branch had before the step, the latest that is in the prompt, or else the latest."""
        own = (each for each in copies if each.message.seq in self.seqs)
        earlier = [each for each in own if self.steps.get(each.call.seq, number) < number]
        return first_true(earlier, first(earlier, None), lambda each: self._fate(each.message, each.part) == "kept")

    def _judge_edit(self, attempt: Attempt, period: Period) -> Carried | None:
        if not attempt.source or attempt.source[0].seq not in self.seqs:
            return None
        fate = self._fate(*attempt.source)
        sections = self.ledger.sections
        if fate == "removed" and all(any(line in each.text for each in sections) for line in attempt.quote):
            fate = "kept"  # the fold's own text quotes it
        if fate != "pruned":
            self._chances("edit", fate, period.revision)[EDIT_BAND] += 1
        if attempt.failed and fate == "kept":
            self._count_kept("edit", EDIT_BAND, period)
        if attempt.failed and fate == "removed":
            return self._incident(attempt, period, attempt.source[1].item)
        return None

    def _count_kept(self, kind: Kind, band: int, period: Period) -> None:
        self.tally.rates[kind].taken[band] += 1
        period.counts[kind].kept += 1

    def _incident(self, attempt: Attempt, period: Period, source: int) -> Carried:
        tokens = round(attempt.part.tokens * self.scale)
        subject = label(attempt.subject)
        incident = Incident(attempt.kind, period.revision, subject, attempt.part.item, attempt.call.seq, source, tokens)
        return Carried(incident, attempt)

    def _charge_step(self, made: list[Carried], reply: list[Message], step: Step) -> None:
        """One more request reads the prompt once more. What it wrote to the cache, the next would have written."""
        calls = sum(part.kind == "call" for message in reply for part in message.parts)
        for each in made:
            whole = step.prompt * step.prices.cache_read + step.output * step.prices.output
            each.incident.cost += whole / calls / 1e6
            each.incident.billed += round((step.prompt + step.output) / calls)

    def _charge_carried(self, prices: Prices) -> None:
        for each in self._carried:
            price = prices.cache_read if each.written else prices.cache_write
            each.incident.cost += each.incident.tokens * price / 1e6
            each.incident.billed += each.incident.tokens
            each.written = True


def _stripped(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, text.split("\n")))
