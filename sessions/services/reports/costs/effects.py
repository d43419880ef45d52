"""Is folding hurting? For one revision, one session, or all of a person's."""

import math
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from heapq import nlargest

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, QuerySet
from more_itertools import flatten, map_reduce
from msgspec import Struct, structs

from sessions.engine.history import ranges
from sessions.engine.history.ledger import Applied
from sessions.engine.history.messages import Message
from sessions.engine.insights import rates
from sessions.engine.insights.effects import (
    COMPARED,
    KINDS,
    LATEST_STEPS,
    Incident,
    IncidentTally,
    Kind,
    RevisionPeriod,
    Scan,
)
from sessions.engine.insights.playback import Bill
from sessions.engine.insights.rates import Count, Verdict
from sessions.errors import Refused
from sessions.models import Request, Revision, Session
from sessions.services.accounts import callers
from sessions.services.accounts.callers import Caller
from sessions.services.archive import fold_files, snapshots, store
from sessions.services.archive.branches import BranchState
from sessions.services.policy import catalog, policies
from sessions.services.reports.activity import overviews
from sessions.services.reports.costs import measurements, tallies
from sessions.services.reports.costs.measurements import Measure
from sessions.services.reports.editor import policy_editor
from sessions.services.reports.editor.policy_editor import PolicyScope

VERDICTS: tuple[Verdict, ...] = ("excess", "usual", "few", "none")  # the gravest first
MORE_CAUTIOUS = {"thrifty": "balanced", "balanced": "cautious"}
AT_WORK = 8  # sessions that a page over many measures itself; others wait for the worker
WORST = 3  # sessions named in a report, few enough to look into each
_scanning = threading.Lock()


class Effects(Struct):
    """What the agent went back for under some revisions, taken together."""

    counts: dict[Kind, Count]
    revisions: int
    oldest: float = 0.0  # the earliest time at which one of them was last in force
    newest: float = 0.0  # the latest at which one came into force
    latest: list[tuple[float, int]] = []  # as in `RevisionPeriod`

    @classmethod
    def of(cls, periods: Sequence[RevisionPeriod]) -> "Effects":
        counts = {kind: rates.total(period.counts[kind] for period in periods) for kind in KINDS}
        oldest = min((period.until for period in periods), default=0.0)
        newest = max((period.since for period in periods), default=0.0)
        latest = nlargest(LATEST_STEPS, flatten(period.latest for period in periods))
        return cls(counts, sum(1 for period in periods if period.revision), oldest, newest, latest)

    @property
    def times(self) -> int:
        return sum(count.times for count in self.counts.values())

    @property
    def verdict(self) -> Verdict:
        gravest = min((self.counts[kind].verdict for kind in COMPARED), key=VERDICTS.index)
        return "eased" if gravest == "excess" and self.has_stopped else gravest

    @property
    def has_stopped(self) -> bool:
        """Whether the latest steps had at most one case, which agents have without folds too."""
        return len(self.latest) == LATEST_STEPS and sum(cases for _, cases in self.latest) <= 1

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


class EffectDetail(Struct):
    periods: list[RevisionPeriod] = []
    incidents: list[Incident] = []


class Refetched(Struct):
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
    subjects: list[Refetched]


class SessionEffects(Struct):
    session: Session
    effects: Effects
    subject: Refetched  # its dearest


class Overall(Struct):
    effects: Effects
    excess: Count
    sessions: int
    unmeasured: int
    worst: list[SessionEffects]

    @property
    def verdict(self) -> Verdict:
        if not self.excess.times:
            return self.effects.verdict
        return "eased" if self.effects.has_stopped else "excess"


def of_session(session: Session) -> Effects | None:
    """Returns the effects of all the session's revisions, or None if none has been applied."""
    effects = measurements.summaries(EFFECTS, _revised([session.pk])).get(session.pk)
    return effects if effects and effects.revisions else None


def subjects(session: Session) -> list[Refetched]:
    return _by_subject(_detail(session).incidents)


def after_each(session: Session, revisions: Iterable[int | None]) -> dict[int, After]:
    """Returns what followed each of these revisions, by number. One under which no step was made is left out."""
    wanted = set(filter(None, revisions))
    detail = _detail(session) if wanted else EffectDetail()
    incidents = map_reduce(detail.incidents, lambda incident: incident.revision)
    return {
        period.revision: After(period.steps, Effects.of([period]), _by_subject(incidents.get(period.revision, [])))
        for period in detail.periods
        if period.revision in wanted
    }


def overall(user: User, since: datetime) -> Overall | None:
    """Returns the effects of the revisions in force since then, in the sessions that "Saved" counts."""
    return among(overviews.counted(user, since).values_list("pk", flat=True), since.timestamp())


def among(session_ids: Iterable[int], start: float, end: float = math.inf) -> Overall | None:
    """Returns the effects of these sessions' revisions that were in force between `start` and `end`."""
    sessions = _revised(session_ids)
    waiting = list(EFFECTS.outdated(sessions).order_by("-active_at").values_list("pk", flat=True)[AT_WORK:])
    recent = measurements.summaries(EFFECTS, sessions.exclude(pk__in=waiting))
    straddling = [pk for pk, effects in recent.items() if effects.oldest < start or effects.newest >= end]
    for pk, detail in measurements.details(EFFECTS, sessions.filter(pk__in=straddling)).items():
        recent[pk] = Effects.of([period for period in detail.periods if period.until >= start and period.since < end])
    found = {pk: effects for pk, effects in recent.items() if effects.revisions}
    if not found:
        return None
    counts = {kind: rates.total(each.counts[kind] for each in found.values()) for kind in KINDS}
    latest = nlargest(LATEST_STEPS, flatten(each.latest for each in found.values()))
    together = Effects(counts, sum(each.revisions for each in found.values()), latest=latest)
    # One session's trouble can be lost among many, and a little in each can show only together.
    hurt = {pk: each for pk, each in found.items() if each.excess.times}
    excess = max(together.excess, rates.total(each.excess for each in hurt.values()), key=lambda count: count.times)
    return Overall(together, excess, len(found), len(waiting), _worst(hurt or found))


def _worst(found: dict[int, Effects]) -> list[SessionEffects]:
    """The sessions that went back for most."""
    ranked = nlargest(WORST, found, key=lambda pk: found[pk].times)
    sessions = Session.objects.in_bulk([pk for pk in ranked if found[pk].times])
    dearest = ((pk, subjects(sessions[pk])) for pk in ranked if pk in sessions)
    return [SessionEffects(sessions[pk], found[pk], each[0]) for pk, each in dearest if each]


def more_cautious(owner_id: int, session: Session | None = None) -> str | None:
    """The next preset for this session, or for the person's own layer. The plugins' presets have none."""
    caller = callers.caller(owner_id)
    resolved = policies.resolved(caller, session.model, session.pk) if session else policies.resolved(caller)
    return MORE_CAUTIOUS.get(resolved.policy.preset)


def use_preset(scope: PolicyScope, preset: str) -> None:
    """Set a more cautious preset in the scope's layer, and keep its other settings."""
    if preset not in MORE_CAUTIOUS.values():
        raise Refused("That is not one of the more cautious presets.")
    policy_editor.edit(scope, lambda layer: layer | {"preset": preset})


def _revised(ids: Iterable[int]) -> QuerySet[Session]:
    applied = Revision.objects.filter(session=OuterRef("pk"), entry__isnull=False)
    return Session.objects.filter(Exists(applied), pk__in=ids, live=True)


def _detail(session: Session) -> EffectDetail:
    return measurements.details(EFFECTS, _revised([session.pk])).get(session.pk, EffectDetail())


def _by_subject(incidents: Iterable[Incident]) -> list[Refetched]:
    """Returns the incidents grouped by subject, the costliest subject first."""
    grouped = map_reduce(sorted(incidents, key=lambda each: each.seq), lambda each: (each.kind, each.subject))
    found = [Refetched(kind, name, each) for (kind, name), each in grouped.items()]
    return sorted(found, key=lambda subject: (subject.cost, subject.billed), reverse=True)


def _as_first_sent(branch: BranchState) -> list[Message]:
    """Returns the branch's messages before any edit, with the hidden rounds in place of what the client was shown."""
    ledger = branch.ledger
    return [ledger.archive[seq] for slot in ranges.unpack(branch.path) for seq in ledger.rounds.get(slot, (slot,))]


def take(session_id: int) -> tuple[Effects, EffectDetail]:
    if not _revised([session_id]).exists():
        return Effects.of([]), EffectDetail()
    with store.reading(session_id) as state:
        archive = state.messages[:]
        entries = state.entries[:]
        # Copies, so that the session's requests need not wait for the measuring.
        branches = [BranchState(branch.row(), archive, entries) for _, branch in sorted(state.branches.items())]
        texts = state.archive
        epoch = state.epoch
        owner_id = state.owner_id
    revised = {each.thread for each in branches if any(isinstance(entry, Applied) for entry in each.ledger.entries)}
    shown = {branch: _as_first_sent(branch) for branch in branches if branch.thread in revised}
    steps = _steps(session_id, callers.caller(owner_id), {branch.id: branch for branch in shown})
    tally = IncidentTally(archive)
    with _scanning:
        scans = _scans(session_id, epoch)
        for thread in revised:
            seqs = {message.seq for branch, line in shown.items() if branch.thread == thread for message in line}
            scan = scans.setdefault(thread, Scan(str(fold_files.folder())))
            scan.extend([archive[seq] for seq in sorted(seqs)], texts)
        for branch, line in shown.items():
            if branch.id in steps:
                tally.add(line, branch.ledger.entries, steps[branch.id], scans[branch.thread], branch.meter.scale)
    detail = EffectDetail(*tally.finish())
    return Effects.of(detail.periods), detail


@lru_cache(maxsize=AT_WORK)
def _scans(session_id: int, epoch: int) -> dict[str, Scan]:
    """Returns the session's scans by thread. They are kept so that measuring it again reads only new messages."""
    return {}


def _steps(session_id: int, caller: Caller, branches: dict[int, BranchState]) -> dict[int, list[Bill]]:
    """Returns each branch's live requests, oldest first. Those to a model without prices cost nothing."""
    requests = Request.objects.filter(session=session_id, branch__in=branches, status=200, imported=False)
    requests = requests.filter(purpose__in=(Request.Purpose.STEP, Request.Purpose.ROUND)).order_by("at", "pk")
    steps: dict[int, list[Bill]] = {}
    for bill in tallies.bills_of(requests):
        branch = branches[bill.branch_id]
        model = snapshots.model_of(caller, structs.replace(branch.route, model=bill.model))
        policy = policies.resolved(caller, bill.model, session_id).policy
        prices = catalog.prices(model, policy, bill.prompt, bill.at, branch.meter.ttl, bill.tier)
        if not bill.cache_read and not bill.cache_write:
            prices = structs.replace(prices, cache_read=prices.input, cache_write=prices.input)
        if not prices.known:
            prices = prices.times(0)
        steps.setdefault(branch.id, []).append(structs.replace(bill, prices=prices))
    return steps


EFFECTS = Measure("effects", 3, take, Effects, EffectDetail, live=True)
