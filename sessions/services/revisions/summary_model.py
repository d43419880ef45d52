"""Having the operator's summary model write a revision's text."""

import time
from collections.abc import Callable

from django.conf import settings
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
from sessions.protocols.jsonbytes import Malformed
from sessions.protocols.wire import Expected, Reply
from sessions.services.archive import contents, events, store
from sessions.services.archive.snapshots import Snapshot
from sessions.services.policy import catalog, upstreams
from sessions.services.policy.providers import Model

WINDOW_SHARE = 0.55  # the summary model may count far more tokens than we do


class SummaryFailed(ReadableError):
    def __init__(self, reason: str, message: str, /, **params: object) -> None:
        super().__init__(message, **params)
        self.reason = reason


def summarize(snapshot: Snapshot, cause: Cause, files: Files | None, renew: Callable[[], None]) -> Plan | None:
    """None if there is nothing to summarise or the model failed; the caller then folds."""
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
            break
        if best.figures.after < situation.thresholds.trigger:
            break
    return best


def _model() -> Model:
    upstream = settings.FOLDCTL_SUMMARY_UPSTREAM
    return Model(settings.FOLDCTL_SUMMARY_MODEL, upstream, settings.FOLDCTL_UPSTREAMS.get(upstream, ""))


def _attempt(snapshot: Snapshot, cause: Cause, selection: Selection, files: Files | None) -> Plan:
    situation = snapshot.situation
    texts = snapshot.archive
    model = settings.FOLDCTL_SUMMARY_MODEL
    window = catalog.window(_model())
    room = int((window - min(situation.policy.summary_max_tokens, window // 2)) * WINDOW_SHARE) if window else None
    summary = _ask(snapshot, evidence(situation, selection, texts, room, catalog.takes_images(model, Policy())))
    fold = make_fold(selection, summary_body(summary, selection), situation.surface.ledger, texts, files, summary=True)
    replaced = selection.tokens + situation.surface.ledger.fold_tokens
    plan = planner.revise(situation, cause, texts, selection, fold) if fold.tokens < replaced else None
    if not isinstance(plan, Plan):
        raise SummaryFailed("longer_than_input", "The summary was no shorter than what it would replace.")
    return plan


def _ask(snapshot: Snapshot, blocks: list[Block]) -> str:
    wire = WIRES.get(settings.FOLDCTL_SUMMARY_PROTOCOL)
    base = settings.FOLDCTL_UPSTREAMS.get(settings.FOLDCTL_SUMMARY_UPSTREAM)
    if wire is None or base is None:
        raise SummaryFailed("no_route", "FOLDCTL_SUMMARY_UPSTREAM or FOLDCTL_SUMMARY_PROTOCOL names nothing known.")
    most = snapshot.situation.policy.summary_max_tokens
    question = wire.ask(settings.FOLDCTL_SUMMARY_MODEL, settings.FOLDCTL_SUMMARY_KEY, INSTRUCTIONS, blocks, most)
    relay = wire.relay(Expected(most), ())
    start = time.monotonic()
    try:
        relay.take(
            upstreams.post(base + question.path, question.headers, question.body, settings.FOLDCTL_SUMMARY_TIMEOUT)
        )
        reply = relay.end_round()
    except upstreams.CallFailed as failure:
        raise SummaryFailed("call_failed", "The summary model gave no summary: {failure}.", failure=failure) from None
    except (Malformed, LookupError, TypeError):
        raise SummaryFailed("call_failed", "The summary model's answer was not in its protocol's format.") from None
    _bill(snapshot, reply, time.monotonic() - start)
    said = [block for raw in reply.messages for block in contents.parse(wire.NAME, raw).blocks if block.kind == "text"]
    if reply.cut_short:
        raise SummaryFailed("cut_short", "The summary was cut short. Raise summary_max_tokens.")
    if not (text := "\n".join(block.text for block in said).strip()):
        raise SummaryFailed("empty", "The summary was empty.")
    return text


def _bill(snapshot: Snapshot, reply: Reply, seconds: float) -> None:
    """Our own calls count against what we save."""
    model = settings.FOLDCTL_SUMMARY_MODEL
    usage = reply.usage
    cost = catalog.cost(_model(), Policy(), usage, time.time())
    with store.editing(snapshot.session_id) as state:
        Request.objects.create(
            session_id=state.id, branch_id=state.branch(snapshot.branch).id, purpose="summary", model=model,
            at=timezone.now(), status=200, milliseconds=round(seconds * 1000), length=len(snapshot.surface.history),
            estimated=not usage.prompt, prompt=usage.prompt, cache_read=usage.cache_read,
            cache_write=usage.cache_write, output=usage.output, cost=cost, baseline_cost=None if cost is None else 0,
        )  # fmt: skip
        state.sums = {"sent": usage.prompt, "cost": cost or 0}
