"""Having the operator's summary model write a revision's text."""

import time
from collections.abc import Callable

from django.utils import timezone

from sessions.engine.conditions.cuts import Selection
from sessions.engine.conditions.policy import Policy
from sessions.engine.conditions.situation import Cause, Plan
from sessions.engine.history.messages import Block
from sessions.engine.index.frames import Files, make_fold
from sessions.engine.index.summary_input import INSTRUCTIONS, evidence, summary_body
from sessions.engine.planning import planner, summaries
from sessions.errors import ReadableError
from sessions.models import Request
from sessions.protocols import WIRES
from sessions.protocols.wire import Reply
from sessions.services.accounts import callers
from sessions.services.archive import contents, events, store
from sessions.services.archive.snapshots import Snapshot
from sessions.services.policy import catalog
from sessions.services.policy.providers import Model
from sessions.services.upstreams import registry, summarizers
from sessions.services.upstreams.summarizers import Summarizer

WINDOW_SHARE = 0.55  # the summary model may count far more tokens than we do


class SummaryFailed(ReadableError):
    def __init__(self, reason: str, message: str, /, **params: object) -> None:
        super().__init__(message, **params)
        self.reason = reason


def summarize(snapshot: Snapshot, cause: Cause, files: Files | None, renew: Callable[[], None]) -> Plan | None:
    """None if there is nothing to summarise. Then, or on `SummaryFailed`, the caller folds."""
    situation = snapshot.situation
    best = None
    budget = summaries.retain_budget(situation, cause)
    covered = 0
    for attempt in range(situation.policy.summary_retries + 1):
        selection = summaries.select(situation, budget >> attempt)
        if not selection or len(selection.span) <= covered or not summaries.has_business(selection):
            break
        renew()
        try:
            best = _attempt(snapshot, cause, selection, files)
            covered = len(selection.span)
        except SummaryFailed as failure:
            with store.editing(snapshot.session_id) as state:
                meter = state.touch(state.branch(snapshot.branch)).meter
                meter.verifying.failed_step = meter.steps
                events.log(
                    state,
                    snapshot.branch,
                    "summary-failed",
                    failure.reason,
                    situation,
                    error=str(failure),
                    error_source=failure.text.as_json(),
                )
            if best is None:
                raise
            break
        if best.figures.after < situation.thresholds.trigger:
            break
    return best


def _summarizer(snapshot: Snapshot) -> tuple[Summarizer, Model]:
    caller = callers.caller(snapshot.owner_id)
    summarizer = summarizers.current(caller)
    urls = registry.known(caller)
    if summarizer is None or summarizer.upstream not in urls or summarizer.protocol not in WIRES:
        raise SummaryFailed(
            "no_route", "The summary model's upstream or protocol is not known. See foldctl upstream list."
        )
    return summarizer, Model(summarizer.model, summarizer.upstream, urls[summarizer.upstream])


def _attempt(snapshot: Snapshot, cause: Cause, selection: Selection, files: Files | None) -> Plan:
    situation = snapshot.situation
    texts = snapshot.archive
    summarizer, model = _summarizer(snapshot)
    window = catalog.window(model)
    room = int((window - min(situation.policy.summary_max_tokens, window // 2)) * WINDOW_SHARE) if window else None
    blocks = evidence(situation, selection, texts, room, catalog.takes_images(model.name, Policy()))
    summary = _ask(snapshot, summarizer, model, blocks)
    fold = make_fold(
        selection,
        summary_body(summary, selection),
        situation.surface.ledger,
        texts,
        files,
        summary=True,
        own_tools=situation.own_context_tools,
    )
    replaced = selection.tokens + situation.surface.ledger.fold_tokens
    plan = planner.revise(situation, cause, texts, selection, fold) if fold.tokens < replaced else None
    if not isinstance(plan, Plan):
        raise SummaryFailed("longer_than_input", "The summary was no shorter than what it would replace.")
    return plan


def _ask(snapshot: Snapshot, summarizer: Summarizer, model: Model, blocks: list[Block]) -> str:
    most = snapshot.situation.policy.summary_max_tokens
    start = time.monotonic()
    try:
        reply = summarizers.ask(summarizer, model.address, INSTRUCTIONS, blocks, most)
    except registry.CallFailed as failure:
        raise SummaryFailed(
            "call_failed", "The summary model gave no summary: {failure}.", failure=failure.text
        ) from None
    _bill(snapshot, model, reply, time.monotonic() - start)
    parsed = (contents.parse(summarizer.protocol, raw) for raw in reply.messages)
    said = [block for message in parsed for block in message.blocks if block.kind == "text"]
    if reply.cut_short:
        raise SummaryFailed("cut_short", "The summary was cut short. Raise summary_max_tokens.")
    if not (text := "\n".join(block.text for block in said).strip()):
        raise SummaryFailed("empty", "The summary was empty.")
    return text


def _bill(snapshot: Snapshot, model: Model, reply: Reply, seconds: float) -> None:
    """Our own calls count against what we save."""
    usage = reply.usage
    cost = catalog.cost(model, Policy(), usage, time.time())
    with store.editing(snapshot.session_id) as state:
        Request.objects.create(
            session_id=state.id, branch_id=state.branch(snapshot.branch).id, purpose="summary", model=model.name,
            at=timezone.now(), status=200, milliseconds=round(seconds * 1000), length=len(snapshot.surface.history),
            estimated=not usage.prompt, cost=cost, baseline_cost=None if cost is None else 0,
            **Request.usage_columns(usage),
        )  # fmt: skip
        state.sums = {"sent": usage.prompt, "cost": cost or 0}
