"""Is folding hurting? For one revision, one session, or all of a person's."""

import math
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from heapq import nlargest

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, QuerySet
from more_itertools import map_reduce
from msgspec import Struct, structs

from sessions.engine.history import ranges
from sessions.engine.history.ledger import Applied, Entry, Ledger
from sessions.engine.history.messages import Message
from sessions.engine.insights import rates
from sessions.engine.insights.effects import COMPARED, KINDS, Incident, Kind, Period, Scan, Step, Tally
from sessions.engine.insights.rates import Count, Verdict
from sessions.errors import Refused
from sessions.models import Request, Revision, Session
from sessions.services.accounts import callers
from sessions.services.accounts.callers import Caller
from sessions.services.archive import fold_files, snapshots, store
from sessions.services.archive.branches import BranchState, Route
from sessions.services.policy import catalog, policies
from sessions.services.reports.activity import overviews
from sessions.services.reports.costs import measurements
from sessions.services.reports.costs.measurements import Measure
from sessions.services.reports.editor import policy_editor
from sessions.services.reports.editor.policy_editor import Scope

VERDICTS: tuple[Verdict, ...] = ("excess", "usual", "few", "none")  # the gravest first
MORE_CAUTIOUS = {"thrifty": "balanced", "balanced": "cautious"}
AT_WORK = 8  # sessions that a page over many measures itself; others wait for the worker
WORST = 3
_scanning = threading.Lock()


class Effects(Struct):
    """Of some revisions, taken together."""

    counts: dict[Kind, Count]
    revisions: int
    oldest: float = 0.0  # the earliest time at which one of them was last in force
    newest: float = 0.0  # the latest at which one came into force

    @classmethod
    def of(cls, periods: Sequence[Period]) -> "Effects":
        counts = {kind: rates.total(period.counts[kind] for period in periods) for kind in KINDS}
        oldest = min((period.until for period in periods), default=0.0)
        newest = max((period.since for period in periods), default=0.0)
        return cls(counts, sum(1 for period in periods if period.revision), oldest, newest)

    @property
    def times(self) -> int:
        return sum(count.times for count in self.counts.values())

    @property
    def verdict(self) -> Verdict:
        return min((self.counts[kind].verdict for kind in COMPARED), key=VERDICTS.index)

    @property
    def excess(self) -> Count:
        """What is put down to the revisions. Hidden rounds are left out, since "Saved" is net of them already."""
        counts = [self.counts[kind] for kind in COMPARED]
        return Count(
            times=round(sum(count.excess * count.times for count in counts)),
            tokens=round(sum(count.excess * count.tokens for count in counts)),
            billed=round(sum(count.excess * count.billed for count in counts)),
            cost=sum(count.excess * count.cost for count in counts),
        )


class Detail(Struct):
    periods: list[Period] = []
    incidents: list[Incident] = []


class Subject(Struct):
    """One file, command or search, and each time that the agent went back for it."""

    kind: Kind
    name: str
    incidents: list[Incident]

    @property
    def cost(self) -> float:
        return sum(incident.cost for incident in self.incidents)

    @property
    def billed(self) -> int:
        return sum(incident.billed for incident in self.incidents)

    @property
    def item(self) -> int:
        """The latest copy of what the agent wanted, which is the one to pin."""
        latest = self.incidents[-1]
        return latest.source if self.kind == "edit" else latest.item


class After(Struct):
    """What followed one revision, until the next."""

    steps: int
    effects: Effects
    subjects: list[Subject]


class Listed(Struct):
    session: Session
    effects: Effects
    subject: Subject  # its dearest


class Overall(Struct):
    effects: Effects
    excess: Count
    sessions: int
    unmeasured: int
    worst: list[Listed]

    @property
    def verdict(self) -> Verdict:
        return "excess" if self.excess.times else self.effects.verdict


def of_session(session: Session) -> Effects | None:
    """None until a revision has been applied."""
    effects = measurements.summaries(EFFECTS, _revised([session.pk])).get(session.pk)
    return effects if effects and effects.revisions else None


def subjects(session: Session) -> list[Subject]:
    return _by_subject(_detail(session).incidents)


def after_each(session: Session, revisions: Iterable[int | None]) -> dict[int, After]:
    """By number, for those of these revisions under which a step was made."""
    wanted = set(filter(None, revisions))
    detail = _detail(session) if wanted else Detail()
    incidents = map_reduce(detail.incidents, lambda incident: incident.revision)
    return {
        period.revision: After(period.steps, Effects.of([period]), _by_subject(incidents.get(period.revision, [])))
        for period in detail.periods
        if period.revision in wanted
    }


def overall(user: User, since: datetime) -> Overall | None:
    """Of the revisions that have been in force since then, in the sessions that "Saved" counts."""
    return among(overviews.counted(user, since).values_list("pk", flat=True), since.timestamp())


def among(session_ids: Iterable[int], start: float, end: float = math.inf) -> Overall | None:
    """Of their revisions that were in force at some time between these."""
    sessions = _revised(session_ids)
    waiting = list(EFFECTS.outdated(sessions).order_by("-active_at").values_list("pk", flat=True)[AT_WORK:])
    recent = measurements.summaries(EFFECTS, sessions.exclude(pk__in=waiting))
    straddling = [pk for pk, effects in recent.items() if effects.oldest < start or effects.newest >= end]
    for pk, detail in measurements.details(EFFECTS, sessions.filter(pk__in=straddling)).items():
        recent[pk] = Effects.of([period for period in detail.periods if period.until >= start and period.since < end])
    found = {pk: effects for pk, effects in recent.items() if effects.revisions}
    if not found:
        return None
    counts = {kind: rates.total((each.counts[kind] for each in found.values()), independent=True) for kind in KINDS}
    together = Effects(counts, sum(each.revisions for each in found.values()))
    # One session's trouble can be lost among many, and a little in each can show only together.
    hurt = {pk: each for pk, each in found.items() if each.verdict == "excess"}
    excess = max(together.excess, rates.total(each.excess for each in hurt.values()), key=lambda count: count.times)
    return Overall(together, excess, len(found), len(waiting), _worst(hurt or found))


def _worst(found: dict[int, Effects]) -> list[Listed]:
    """The sessions that went back for most."""
    ranked = nlargest(WORST, found, key=lambda pk: found[pk].times)
    sessions = Session.objects.in_bulk([pk for pk in ranked if found[pk].times])
    dearest = ((pk, subjects(sessions[pk])) for pk in ranked if pk in sessions)
    return [Listed(sessions[pk], found[pk], each[0]) for pk, each in dearest if each]


def more_cautious(owner_id: int, session: Session | None = None) -> str | None:
    """The next preset for this session, or for the person's own layer. The plugins' presets have none."""
    caller = callers.caller(owner_id)
    resolved = policies.resolved(caller, session.model, session.pk) if session else policies.resolved(caller)
    return MORE_CAUTIOUS.get(resolved.policy.preset)


def use_preset(scope: Scope, preset: str) -> None:
    """The layer's other settings stay."""
    if preset not in MORE_CAUTIOUS.values():
        raise Refused("That is not one of the more cautious presets.")
    policy_editor.edit(scope, lambda layer: layer | {"preset": preset})


def _revised(ids: Iterable[int]) -> QuerySet[Session]:
    applied = Revision.objects.filter(session=OuterRef("pk"), entry__isnull=False)
    return Session.objects.filter(Exists(applied), pk__in=ids, live=True)


def _detail(session: Session) -> Detail:
    return measurements.details(EFFECTS, _revised([session.pk])).get(session.pk, Detail())


def _by_subject(incidents: Iterable[Incident]) -> list[Subject]:
    """The dearest first."""
    grouped = map_reduce(sorted(incidents, key=lambda each: each.seq), lambda each: (each.kind, each.subject))
    found = [Subject(kind, name, each) for (kind, name), each in grouped.items()]
    return sorted(found, key=lambda subject: (subject.cost, subject.billed), reverse=True)


class Line(Struct):
    """A branch, taken out from under its session's lock."""

    id: int
    thread: str
    route: Route
    slots: list[int]
    entries: list[Entry]
    scale: float
    ttl: float
    tier: str

    @classmethod
    def of(cls, branch: BranchState, entries: Sequence[Entry]) -> "Line":
        meter = branch.meter
        own = [entries[seq] for seq in ranges.unpack(branch.entry_seqs)]
        slots = ranges.unpack(branch.path)
        return cls(branch.id, branch.thread, branch.route, slots, own, meter.scale, meter.ttl, meter.tier)

    def messages(self, archive: Sequence[Message]) -> list[Message]:
        """As first sent, with the hidden rounds in place of what the client was shown."""
        rounds = Ledger(archive, self.entries).rounds
        return [archive[seq] for slot in self.slots for seq in rounds.get(slot, (slot,))]


def take(session_id: int) -> tuple[Effects, Detail]:
    if not _revised([session_id]).exists():
        return Effects.of([]), Detail()
    with store.reading(session_id) as state:
        lines = [Line.of(branch, state.entries) for _, branch in sorted(state.branches.items())]
        archive = state.messages[:]
        texts = state.archive
        epoch = state.epoch
        owner_id = state.owner_id
    revised = {line.thread for line in lines if any(isinstance(entry, Applied) for entry in line.entries)}
    shown = [(line, line.messages(archive)) for line in lines if line.thread in revised]
    steps = _steps(session_id, callers.caller(owner_id), {line.id: line for line, _ in shown})
    tally = Tally(archive)
    with _scanning:
        scans = _scans(session_id, epoch)
        for thread in revised:
            seqs = {message.seq for line, messages in shown if line.thread == thread for message in messages}
            scan = scans.setdefault(thread, Scan(str(fold_files.folder())))
            scan.extend([archive[seq] for seq in sorted(seqs)], texts)
        for line, messages in shown:
            if line.id in steps:
                tally.add(messages, line.entries, steps[line.id], scans[line.thread], line.scale)
    detail = Detail(*tally.finish())
    return Effects.of(detail.periods), detail


@lru_cache(maxsize=AT_WORK)
def _scans(session_id: int, epoch: int) -> dict[str, Scan]:
    """By conversation. A session at work is measured again at each request, and only its new messages are read."""
    return {}


def _steps(session_id: int, caller: Caller, lines: dict[int, Line]) -> dict[int, list[Step]]:
    """By branch. For a model without prices, each is nothing."""
    requests = Request.objects.filter(session=session_id, branch__in=lines, status=200, imported=False)
    requests = requests.filter(purpose__in=(Request.Purpose.STEP, Request.Purpose.ROUND)).order_by("at", "pk")
    columns = ("branch_id", "at", "entries", "model", "prompt", "output", "cache_read", "cache_write")
    steps: dict[int, list[Step]] = {}
    for branch, at, entries, name, prompt, output, read, written in requests.values_list(*columns):
        line = lines[branch]
        model = snapshots.model_of(caller, structs.replace(line.route, model=name))
        policy = policies.resolved(caller, name, session_id).policy
        prices = catalog.prices(model, policy, prompt, at.timestamp(), line.ttl, line.tier)
        if not read and not written:
            prices = structs.replace(prices, cache_read=prices.input, cache_write=prices.input)
        paid = prices if prices.known else prices.times(0)
        steps.setdefault(branch, []).append(Step(at.timestamp(), entries, prompt, output, paid))
    return steps


EFFECTS = Measure("effects", 2, take, Effects, Detail, live_only=True)
