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
from sessions.engine.insights.playback import Bill, Playback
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
REASON_CHARS = 400  # of an edit's result; a tool gives its reason for failing at the start
QUOTED_LINES = 8  # of one edit, which tell well enough where its quote came from
AT_ONCE = 1e-5  # seconds. A hidden round's request may bear the very time of the reply before it.
LATEST_STEPS = 30  # about the time between two folds, so a fold's aftermath is seldom missed
EDIT_BAND = 0  # edits are compared whatever their distance


class Attempt(Struct, frozen=True, gc=False):
    """A call that may show that the agent needed some earlier text."""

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
    """Finds the attempts in one conversation's content. It grows with the conversation, and ignores folds."""

    def __init__(self, archive_folder: str = "") -> None:
        self.attempts = defaultdict[int, list[Attempt]](list)  # by the seq of the reply
        self._archive_folder = archive_folder  # an agent that reads there is looking something up
        self._repeats = Repeats()
        self._written: dict[int, tuple[Message, Part]] = {}  # for each line, the edit that last wrote it
        self._edited = -1  # the seq of the latest edit
        self._done = -1

    def extend(self, messages: Sequence[Message], texts: Texts) -> None:
        """Read what is new among `messages`, the whole conversation. A last reply without results is left for later."""
        answered = next((message.seq for message in reversed(messages) if message.role != "assistant"), -1)
        for call, result in results([message for message in messages if self._done < message.seq <= answered], texts):
            if attempt := self._attempt(call, result):
                self.attempts[call.message.seq].append(attempt)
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
        """Whether this is a test or a build run again after an edit, which is informative even if its output is not."""
        edited_since = any(copies[0].call.seq < self._edited for copies in output.sources)
        return output.kind == "command" and edited_since and bool(CHECKS.search(output.subject))

    def _edit(self, call: Extract, result: Extract) -> Attempt | None:
        edits = call.action.edits
        # Not every protocol flags an error, and a success may go on to show the file's own lines.
        said = result.text[:REASON_CHARS]
        failed = bool(MISQUOTED.search(said if result.failed else said.partition("\n")[0]))
        attempt = None
        if quoting := first_true(edits, pred=lambda edit: edit.old.strip()):
            path = quoting.path
            quote = list(islice(_stripped(quoting.old), QUOTED_LINES))
            if source := self._source(path, quote):
                attempt = Attempt("edit", path, call.message, result.message, result.part, source, quote, failed)
        if not failed and not result.failed:
            self._edited = call.message.seq
            lines = (line for edit in edits for line in _stripped(edit.new))
            self._written.update(dict.fromkeys(map(hash, lines), (call.message, call.part)))
        return attempt

    def _source(self, path: str, quote: list[str]) -> tuple[Message, Part] | None:
        sources = []
        if read := self._repeats.file(path).last_to_hold(quote):
            sources.append((read.message, read.part))
        if written := self._written.get(hash(max(quote, key=len))):
            sources.append(written)
        return max(sources, key=lambda source: source[0].seq, default=None)


class Incident(Struct, array_like=True, gc=False):
    """A call that went back for text which a revision had removed."""

    kind: Kind
    revision: int  # the latest in force
    subject: str
    item: int
    seq: int  # of the reply that made the call
    source: int  # the item that had left the prompt; 0 for a lookup
    tokens: int
    billed: int = 0
    cost: float = 0.0


class RevisionPeriod(Struct, array_like=True):
    """The steps that were made while one revision was the latest. Revision 0 stands for none."""

    revision: int
    since: float
    until: float = 0.0
    steps: int = 0
    counts: dict[Kind, Count] = field(default_factory=lambda: {kind: Count() for kind in KINDS})
    latest: list[tuple[float, int]] = []  # the time of each of its last steps, and how many cases that had


class Carried(Struct, gc=False):
    """An incident's result, which each later request pays for while it is in the prompt."""

    incident: Incident
    attempt: Attempt
    written: bool = False


class IncidentTally:
    """Counts a session's incidents and what they cost. Add its branches in order, then call `finish`."""

    def __init__(self, archive: Sequence[Message]) -> None:
        self.archive = archive
        self.periods: dict[int, RevisionPeriod] = {}
        self.carried: list[Carried] = []
        self.rates = {kind: Rates() for kind in COMPARED}
        self.chances = defaultdict[tuple[int, Kind], Counter[int]](Counter)  # of removed text, by revision and band

    def add(
        self, line: Sequence[Message], entries: Sequence[Entry], steps: Sequence[Bill], scan: Scan, scale: float
    ) -> None:
        """Count one branch. `steps` are its own requests, oldest first; the replies that it inherited have none."""
        branch = BranchTally(self, line, scan, scale)
        playback = Playback(self.archive, entries)
        times = [step.at for step in steps]
        answered = -1
        for number, reply in enumerate(branch.replies):
            if (place := bisect_right(times, reply[0].at - AT_ONCE) - 1) > answered:
                answered = place
                playback.enter(steps[place].entries)
                branch.take(number, steps[place], playback.ledger)

    def finish(self) -> tuple[list[RevisionPeriod], list[Incident]]:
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
        by_band = rates.expect(sum(chances.values(), Counter[int]()))
        for revision, own in chances.items():
            count = self.periods[revision].counts[kind]
            count.expected = sum(number * by_band[band] for band, number in own.items() if number)


class BranchTally:
    """Judges one branch's attempts, each under the ledger that its request was sent with."""

    def __init__(self, tally: IncidentTally, line: Sequence[Message], scan: Scan, scale: float) -> None:
        self.tally = tally
        self.ledger = Ledger(tally.archive)
        self.scale = scale
        groups = groupby(line, lambda message: message.role == "assistant")
        self.replies = [list(messages) for is_reply, messages in groups if is_reply]
        self.steps = {message.seq: number for number, reply in enumerate(self.replies) for message in reply}
        self.seqs = {message.seq for message in line}
        found = ([each for message in reply for each in scan.attempts.get(message.seq, ())] for reply in self.replies)
        self.attempts = [[each for each in attempts if each.message.seq in self.seqs] for attempts in found]
        self._sorted_at: tuple[int, int] | None = None
        self._outputs: dict[tuple[Kind, Fate], list[int]] = {}  # the step of each
        self._carried: list[Carried] = []

    def take(self, number: int, step: Bill, ledger: Ledger) -> None:
        self.ledger = ledger
        if self._sorted_at != (ledger.version, len(ledger.edits)):
            self._sorted_at = ledger.version, len(ledger.edits)
            self._sort(number)
        revision = ledger.revisions[-1].revision if ledger.revisions else 0
        period = self.tally.periods.setdefault(revision, RevisionPeriod(revision, step.at))
        period.steps += 1
        period.since = min(period.since, step.at)
        period.until = max(period.until, step.at)
        self._charge_carried(step.prices)
        self._count_chances(number, revision)
        made = [each for attempt in self.attempts[number] if (each := self._judge(attempt, number, period))]
        for each in made:
            period.counts[each.incident.kind].times += 1
        cases = sum(each.incident.kind in COMPARED for each in made)
        period.latest = sorted([*period.latest, (step.at, cases)])[-LATEST_STEPS:]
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
        if released or message.slot in ledger.covered:
            return "removed"
        return "kept"

    def _sort(self, number: int) -> None:
        """Group the outputs by fate. Only a revision or a client's edit changes the groups."""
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
        if fate == "kept":
            return self.tally.rates[kind].chances
        return self.tally.chances[revision, kind]

    def _judge(self, attempt: Attempt, number: int, period: RevisionPeriod) -> Carried | None:
        """Returns an incident if we had removed the text. An attempt on text still in the prompt is only counted."""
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
        """Returns the latest copy that this branch had before the step, preferring one that is still in the prompt."""
        own = (each for each in copies if each.message.seq in self.seqs)
        earlier = [each for each in own if self.steps.get(each.call.seq, number) < number]
        return first_true(earlier, first(earlier, None), lambda each: self._fate(each.message, each.part) == "kept")

    def _judge_edit(self, attempt: Attempt, period: RevisionPeriod) -> Carried | None:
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

    def _count_kept(self, kind: Kind, band: int, period: RevisionPeriod) -> None:
        self.tally.rates[kind].taken[band] += 1
        period.counts[kind].kept += 1

    def _incident(self, attempt: Attempt, period: RevisionPeriod, source: int) -> Carried:
        tokens = round(attempt.part.tokens * self.scale)
        subject = label(attempt.subject)
        incident = Incident(attempt.kind, period.revision, subject, attempt.part.item, attempt.call.seq, source, tokens)
        return Carried(incident, attempt)

    def _charge_step(self, made: list[Carried], reply: list[Message], step: Bill) -> None:
        """Charge each incident its share of the step's cached prompt and output. Writes would be paid anyway."""
        calls = sum(part.kind == "call" for message in reply for part in message.parts)
        whole = step.prompt * step.prices.cache_read + step.output * step.prices.output
        for each in made:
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
