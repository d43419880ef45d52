"""Replaying stored sessions under several policies, at once or as a job. Nothing in a session is written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import QuerySet
from msgspec import Struct, structs

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import HIGHEST_SCALE, LOWEST_SCALE
from sessions.engine.conditions.policy import Policy, resolve
from sessions.engine.history.messages import Head, Message, clean
from sessions.engine.index.part_texts import Extracts
from sessions.engine.insights.playback import Bill
from sessions.engine.insights.simulation import BlindStep, Outcome, Recording, simulate
from sessions.errors import NotFound, Refused
from sessions.models import Branch, Job, Request, Session
from sessions.services import jobs
from sessions.services.accounts import callers, permissions
from sessions.services.archive import contents, snapshots, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.policy import catalog, policies
from sessions.services.policy.providers import Model
from sessions.services.proxy import requests
from sessions.services.reports.costs import tallies
from sessions.services.reports.editor import policy_editor
from sessions.services.reports.editor.policy_editor import PolicyDraft

Policies = Mapping[str, Mapping[str, object] | None]  # settings by label; None is the policy that the session has now
LEAST_GROWTH = 5_000  # tokens; over less, two requests say little about the provider's scale
PRICES = ("price_input", "price_output", "price_cache_read", "price_cache_write")
MOST_POLICIES = 6
LONGEST_LABEL = 60
LISTED_STEPS = 100
LISTED_LACKS = 3
LACK_CHARS = 120
SLOWEST_REPLAY = 600  # seconds, before the job's lease ends


def simulate_session(session: Session, candidates: Policies, draft: PolicyDraft | None = None) -> dict[str, Outcome]:
    """Returns the outcome of each policy, or raises InvalidPolicy. A draft's prices hold for all of them."""
    current = policies.resolved(callers.caller(session.user_id), session.model, session.pk)
    resolved = {
        label: current if values is None else resolve([("simulation", policies.validate(values))])
        for label, values in candidates.items()
    }
    lines, bills = recordings(session, draft)
    others = _within_todays_bounds(session, lines) if draft else lines
    return {
        label: simulate(lines if label == policy_editor.DRAFT_LABEL else others, policy, bills)
        for label, policy in resolved.items()
    }


def _within_todays_bounds(session: Session, lines: list[Recording]) -> list[Recording]:
    bounds = {line.branch: line.bounds for line in recordings(session)[0]}
    return [structs.replace(line, bounds=bounds.get(line.branch, line.bounds)) for line in lines]


def recordings(session: Session, draft: PolicyDraft | None = None) -> tuple[list[Recording], list[Bill]]:
    """Returns the lines to replay, and the calls that the session's logs recorded.

    The main conversation comes first, through the client's own compactions, and then each sub-agent's.
    """
    caller = callers.caller(session.user_id)
    answered = session.requests.filter(status=200)
    used = set(answered.values_list("branch__number", flat=True))
    logged = list(tallies.bills_of(session.requests.filter(imported=True).order_by("-status", "pk")))
    with store.reading(session.pk) as state:
        branches = {branch.id: branch for branch in state.branches.values()}
        replies = {bill.pk: branches[bill.branch_id].history[bill.length : bill.length + 1] for bill in logged}
        extracts = Extracts(state.archive)
        numbers = list(_lines(state, used))
        lines = [(snapshots.freeze(state, state.branch(n), caller), state.branch(n).head_id) for n in numbers]
    sizes: dict[int, list[tuple[int, int, int]]] = {}
    counted = answered.filter(estimated=False, purpose=Request.Purpose.STEP).order_by("length")
    for branch, length, unfolded, prompt in counted.values_list("branch__number", "length", "unfolded", "prompt"):
        sizes.setdefault(branch, []).append((length, unfolded, prompt))
    prices_at = _pricing(session, draft, branches)
    bills = [structs.replace(bill, prices=prices_at(bill, bill.prompt)) for bill in logged]
    if draft and not draft.settings.keys().isdisjoint(PRICES):
        bills = [structs.replace(bill, cost=None) for bill in bills]
    steps = [bill for bill in bills if bill.prompt and bill.purpose not in Request.OUTSIDE_HISTORY]
    by_reply = {reply.slot: bill for bill in steps for reply in replies[bill.pk]}
    found = []
    replayed = set[int]()
    for snapshot, head_id in lines:
        situation = snapshot.situation
        route = snapshot.route
        history = snapshot.surface.history
        meter = situation.meter
        known = sizes.get(snapshot.branch, [])
        # A live request brought its head, and the meter has its scale.
        head, scale = _calibrated(route.head, history, [] if route.live else known, meter.scale)
        ttl = settings.FOLDCTL_CACHE_TTL or meter.ttl
        slots = {message.slot for message in history}
        model = snapshots.model_of(caller, route)
        policy = policy_editor.resolve_draft(draft, session, route.model).policy if draft else situation.policy
        bounds = snapshots.bounds_for(caller, snapshot.protocol, route, policy)
        found.append(
            Recording(
                history=history,
                texts=extracts,
                branch=snapshot.branch,
                inherited=frozenset(slots & replayed),
                head=head,
                system=contents.head_text(head_id),
                bounds=snapshots.as_shown(bounds, max((prompt for _, _, prompt in known), default=0)),
                prices=catalog.prices(model, policy, 0, session.active_at.timestamp(), ttl),
                ttl=ttl,
                caches=meter.caches or not known,
                long_lives=meter.long_lives or route.model.startswith("claude-"),
                binds=route.binds,
                safeguards=situation.safeguards,
                system_needs_reply=situation.system_needs_reply,
                scale=scale,
                tools_tokens=requests.context_tools(snapshot.protocol).tokens,
                bills={slot: by_reply[slot] for slot in slots & by_reply.keys()},
                only_bills=not session.live,
                prices_at=prices_at,
            )
        )
        replayed |= slots
    return found, bills


def _pricing(
    session: Session, draft: PolicyDraft | None, branches: Mapping[int, BranchState]
) -> Callable[[Bill, int], Prices]:
    caller = callers.caller(session.user_id)

    @cache
    def listed_as(branch_id: int, name: str) -> tuple[Model, Policy]:
        resolved = (
            policy_editor.resolve_draft(draft, session, name) if draft else policies.resolved(caller, name, session.pk)
        )
        return snapshots.model_of(caller, branches[branch_id].route)._replace(name=name), resolved.policy

    def prices_at(bill: Bill, prompt: int) -> Prices:
        ttl = branches[bill.branch_id].meter.ttl
        return catalog.prices(*listed_as(bill.branch_id, bill.model), prompt, bill.at, ttl, bill.tier)

    return prices_at


def _lines(state: SessionState, used: set[int]) -> Iterator[int]:
    """Of a branch and a retry or rewind of it, only the one that the agent went on with."""
    branches = [branch for branch in state.branches.values() if branch.number in used]
    dropped = set[int]()
    for child in branches:
        if child.parent is not None and child.kind in (Branch.Kind.RETRY, Branch.Kind.REWIND):
            dropped.add(min(state.branch(child.parent), child, key=lambda branch: branch.active_at).number)
    for branch in sorted(branches, key=lambda branch: (branch.aside, branch.number)):
        if branch.number not in dropped:
            yield branch.number


def _calibrated(
    head: Head, history: Sequence[Message], sizes: list[tuple[int, int, int]], scale: float
) -> tuple[Head, float]:
    """Most logs leave out the system prompt and tools. Recorded usage shows their size, and the provider's scale."""
    if not sizes:
        return head, scale
    (start, first, _) = sizes[0]
    (end, last, _) = sizes[-1]
    before, growth = (sum(message.tokens for message in part) for part in (history[:start], history[start:end]))
    scale = min(max((last - first) / growth, LOWEST_SCALE), HIGHEST_SCALE) if growth >= LEAST_GROWTH else 1.0
    return structs.replace(head, tokens=max(head.tokens, round(first / scale) - before)), scale


class Lacking(Struct):
    """A step that used something which the policy had taken out of the prompt. Numbers are messages' seqs."""

    seq: int
    lacks: list[tuple[str, str, int]]  # name or line, its text, and the message that held it
    more: int


class Result(Struct, kw_only=True):
    """One policy on one session. Bills are dollars if the session is `priced`, and otherwise only ratios."""

    bill: float
    sent: int
    peak_prompt: int
    hour_saving: float = 0  # the part of the saving that comes from the one-hour cache
    revisions: int = 0
    lacking: int = 0
    dialogue: int = 0  # tokens of what the user and the agent said
    dialogue_kept: int = 0  # whole, in the last prompt
    # Only when a single session is simulated:
    prompts: list[int] = []
    listed: list[Lacking] = []

    @property
    def dialogue_share(self) -> float | None:
        return self.dialogue_kept / self.dialogue if self.dialogue else None

    def saved(self, baseline: "Result") -> float | None:
        return 1 - self.bill / baseline.bill if baseline.bill else None


class Replayed(Struct, kw_only=True):
    session: int
    priced: bool
    steps: int
    seqs: list[int] = []  # of each step's reply
    baseline: Result
    results: list[Result]


class Report(Struct):
    labels: list[str]
    sessions: list[Replayed]

    @property
    def priced(self) -> bool:
        return any(each.priced for each in self.sessions)

    @property
    def unpriced(self) -> int:
        return sum(not each.priced for each in self.sessions)

    @property
    def steps(self) -> int:
        return sum(each.steps for each in self.sessions)

    def total(self, place: int | None = None) -> Result:
        """Of one policy, or of the baseline. Sessions without prices are billed only if there are no others."""
        results = [each.baseline if place is None else each.results[place] for each in self.sessions]
        priced = self.priced
        return Result(
            bill=sum(r.bill for r, each in zip(results, self.sessions, strict=True) if each.priced == priced),
            hour_saving=sum(r.hour_saving for r, each in zip(results, self.sessions, strict=True) if each.priced),
            sent=sum(result.sent for result in results),
            peak_prompt=max((result.peak_prompt for result in results), default=0),
            revisions=sum(result.revisions for result in results),
            lacking=sum(result.lacking for result in results),
            dialogue=sum(result.dialogue for result in results),
            dialogue_kept=sum(result.dialogue_kept for result in results),
        )


def start(user: User, session: Session | None, candidates: Policies, draft: PolicyDraft | None = None) -> Job:
    """`candidates` are settings by label; None stands for the policy that each session has now.

    A `draft` is replayed beside them, and only on the sessions that its layer is for.
    """
    if draft:
        candidates = {**candidates, policy_editor.DRAFT_LABEL: draft.settings}
    if not 0 < len(candidates) <= MOST_POLICIES:
        raise Refused("Choose from 1 to {limit} policies to compare.", limit=MOST_POLICIES)
    if not all(0 < len(label) <= LONGEST_LABEL and label.isprintable() for label in candidates):
        raise Refused("A policy's label is from 1 to {limit} printable characters.", limit=LONGEST_LABEL)
    if not session and not _sessions(user).exists():
        raise Refused("There are no sessions to simulate yet. Import your agents' logs first.")
    if draft and draft.model and not session and not _covered(user, draft):
        raise Refused(
            "No session has a model that matches {pattern}, so there is nothing to replay.", pattern=draft.model
        )
    checked = [[label, each if each is None else policies.validate(each)] for label, each in candidates.items()]
    arguments: dict[str, Any] = {"candidates": checked, "draft": msgspec.to_builtins(draft)}
    session_id = session.pk if session else None
    return jobs.named(jobs.enqueue(Job.Kind.SIMULATE, user.pk, session_id, max_attempts=1, **arguments))


def runs(user: User) -> QuerySet[Job]:
    """Newest first."""
    return permissions.jobs_for(user).filter(kind=Job.Kind.SIMULATE).order_by("-pk")


def run_for(user: User, job_id: int) -> Job:
    if job := runs(user).filter(pk=job_id).first():
        return job
    raise NotFound("There is no simulation {job}. Results are kept for two weeks.", job=job_id)


def candidates_of(job: Job) -> dict[str, dict[str, object] | None]:
    return dict(job.arguments["candidates"])


def draft_of(job: Job) -> PolicyDraft | None:
    return msgspec.convert(job.arguments["draft"], PolicyDraft) if job.arguments.get("draft") else None


def report_of(job: Job) -> Report | None:
    return msgspec.convert(job.result, Report) if job.result else None


def compare(job: Job, candidates: list[tuple[str, dict[str, object] | None]], **_: object) -> object:
    draft = draft_of(job)
    sessions = [permissions.session_for(job.owner, job.session_id)] if job.session_id else _covered(job.owner, draft)
    report = Report([label for label, _ in candidates], [])
    done = 0
    total = sum(each.calls for each in sessions)
    for session in sessions:
        jobs.progress(job, done, total, SLOWEST_REPLAY)
        done += session.calls
        drafted = {policy_editor.DRAFT_LABEL: policy_editor.draft_in_session(draft, session)} if draft else {}
        try:
            outcomes = list(simulate_session(session, dict(candidates) | drafted, draft).values())
        except NotFound:  # deleted meanwhile
            continue
        if outcomes[0].steps:
            report.sessions.append(replayed(session, outcomes, detailed=job.session is not None))
    jobs.progress(job, total, total)
    return msgspec.to_builtins(report)


def _covered(user: User, draft: PolicyDraft | None) -> list[Session]:
    return [session for session in _sessions(user) if not draft or policy_editor.draft_covers(draft, session)]


def _sessions(user: User) -> QuerySet[Session]:
    return permissions.sessions_for(user, "own").order_by("pk")


def replayed(session: Session, outcomes: list[Outcome], detailed: bool = False) -> Replayed:
    first = outcomes[0].steps

    def result(bill: float, prompts: list[int]) -> Result:
        return Result(bill=bill, sent=sum(prompts), peak_prompt=max(prompts, default=0), prompts=prompts * detailed)

    def under_policy(outcome: Outcome) -> Result:
        return structs.replace(
            result(outcome.bill, [step.prompt for step in outcome.steps]),
            hour_saving=outcome.hour_saving,
            revisions=len(outcome.revisions),
            lacking=len(outcome.blind),
            dialogue=outcome.dialogue,
            dialogue_kept=outcome.dialogue_kept,
            listed=list(map(_lacking, outcome.blind[:LISTED_STEPS])) if detailed else [],
        )

    return Replayed(
        session=session.pk,
        priced=outcomes[0].priced,
        steps=len(first),
        seqs=[step.seq for step in first] if detailed else [],
        baseline=result(outcomes[0].baseline_bill, [step.baseline for step in first]),
        results=list(map(under_policy, outcomes)),
    )


def _lacking(step: BlindStep) -> Lacking:
    lacks = [(str(lack.kind), clean(lack.text[:LACK_CHARS]), lack.source) for lack in step.lacks[:LISTED_LACKS]]
    return Lacking(step.seq, lacks, len(step.lacks) - len(lacks))
