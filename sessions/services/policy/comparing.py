"""A simulation as a job: several policies over one session or all of a user's, and the report that it leaves."""

import msgspec
from django.contrib.auth.models import User
from django.db.models import QuerySet
from msgspec import Struct, structs

from sessions.engine.messages import clean
from sessions.engine.simulate import BlindStep, Outcome, Step
from sessions.errors import NotFound, Refused
from sessions.models import Job, Session
from sessions.services import jobs
from sessions.services.policy import policies, simulating
from sessions.services.policy.simulating import Policies
from sessions.services.users import access

MOST_POLICIES, LONGEST_LABEL = 6, 60
LISTED_STEPS, LISTED_LACKS, LACK_CHARS = 100, 3, 120
SLOWEST_REPLAY = 600  # seconds, before the job's lease ends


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
            sent=sum(result.sent for result in results),
            peak_prompt=max((result.peak_prompt for result in results), default=0),
            revisions=sum(result.revisions for result in results),
            lacking=sum(result.lacking for result in results),
            dialogue=sum(result.dialogue for result in results),
            dialogue_kept=sum(result.dialogue_kept for result in results),
        )


def start(user: User, session: Session | None, candidates: Policies) -> Job:
    """`candidates` are settings by label; None stands for the policy that each session has now."""
    if not 0 < len(candidates) <= MOST_POLICIES:
        raise Refused("Choose from 1 to {limit} policies to compare.", limit=MOST_POLICIES)
    if not all(0 < len(label) <= LONGEST_LABEL and label.isprintable() for label in candidates):
        raise Refused("A policy's label is from 1 to {limit} printable characters.", limit=LONGEST_LABEL)
    if not session and not _sessions(user).exists():
        raise Refused("There are no sessions to simulate yet. Import your agents' logs first.")
    checked = [[label, each if each is None else policies.validate(each)] for label, each in candidates.items()]
    return jobs.named(
        jobs.enqueue(Job.Kind.SIMULATE, user.pk, session.pk if session else None, max_attempts=1, candidates=checked)
    )


def runs(user: User) -> QuerySet[Job]:
    """Newest first."""
    return access.jobs_for(user).filter(kind=Job.Kind.SIMULATE).order_by("-pk")


def run_for(user: User, job_id: int) -> Job:
    if job := runs(user).filter(pk=job_id).first():
        return job
    raise NotFound("There is no simulation {job}. Results are kept for two weeks.", job=job_id)


def candidates_of(job: Job) -> dict[str, dict[str, object] | None]:
    return dict(job.arguments["candidates"])


def report_of(job: Job) -> Report | None:
    return msgspec.convert(job.result, Report) if job.result else None


def compare(job: Job, candidates: list[tuple[str, dict[str, object] | None]]) -> object:
    sessions = [access.session_for(job.owner, job.session_id)] if job.session_id else list(_sessions(job.owner))
    report, done, total = Report([label for label, _ in candidates], []), 0, sum(each.calls for each in sessions)
    for session in sessions:
        jobs.progress(job, done, total, SLOWEST_REPLAY)
        done += session.calls
        try:
            outcomes = list(simulating.simulate_session(session, dict(candidates)).outcomes.values())
        except NotFound:  # deleted meanwhile
            continue
        if outcomes[0].steps:
            report.sessions.append(replayed(session, outcomes, detailed=job.session is not None))
    jobs.progress(job, total, total)
    return msgspec.to_builtins(report)


def _sessions(user: User) -> QuerySet[Session]:
    return access.sessions_for(user, "own").order_by("pk")


def replayed(session: Session, outcomes: list[Outcome], detailed: bool = False) -> Replayed:
    first: list[Step] = outcomes[0].steps

    def result(bill: float, prompts: list[int]) -> Result:
        return Result(bill=bill, sent=sum(prompts), peak_prompt=max(prompts, default=0), prompts=prompts * detailed)

    def under_policy(outcome: Outcome) -> Result:
        return structs.replace(
            result(outcome.bill, [step.prompt for step in outcome.steps]),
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
