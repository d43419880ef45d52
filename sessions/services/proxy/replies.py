"""Recording what the provider answered: the reply's messages, its usage and its price."""

import copy
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, structs, to_builtins

from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import price_reasoning
from sessions.engine.history.messages import Message, Parsed, label
from sessions.engine.insights.profile import tokens_by_kind
from sessions.engine.planning import summaries
from sessions.engine.planning.observations import count_step, observe
from sessions.models import Request, Session
from sessions.protocols import usages
from sessions.protocols.complaints import Complaint
from sessions.protocols.wire import Reply
from sessions.services import database
from sessions.services.archive import events, scope, snapshots, store
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.contents import NewMessage
from sessions.services.archive.state import SessionState
from sessions.services.policy import catalog
from sessions.services.proxy import obstacles, placement
from sessions.services.proxy.requests import Sent
from sessions.services.revisions import plans
from sessions.services.revisions.plans import IdleTimer
from sessions.services.tools import served_calls


class Recorded(Struct, frozen=True):
    sent: Sent  # with the branch that the reply is on
    messages: list[Message]
    idle_timer: IdleTimer | None = None


def record(sent: Sent, reply: Reply, parsed: Sequence[Parsed], now: float, shown: bool = True) -> Recorded:
    """Commit a whole reply. Unless the client is `shown` it as it is, it joins no history: it is a hidden round."""
    fresh = [NewMessage.of(sent.protocol, raw, each) for raw, each in zip(reply.messages, parsed, strict=True)]
    with store.editing(sent.session_id) as state:
        branch = branch_of(state, sent)
        messages = _take_reply(state, branch, sent, reply, fresh, now)
        sent = structs.replace(sent, branch=branch.number)
        if not shown:
            return Recorded(sent, messages)
        state.extend(branch, messages)
        if branch.route.has_mcp_tools:
            served_calls.expect(state, branch, messages)
        return Recorded(sent, messages, plan_next(state, branch, sent, now))


def record_late(sent: Sent, reply: Reply, now: float) -> None:
    """Account for a reply that a later request has already brought."""
    with store.editing(sent.session_id) as state:
        branch = state.touch(state.branch(sent.branch))
        meter = copy.deepcopy(branch.meter)
        _take_reply(state, branch, sent, reply, (), now)
        if meter.at > sent.situation.now:  # a newer request's figures stand
            branch.meter = meter
            state.changes = {}
        else:
            plan_next(state, branch, sent, now)


def record_failure(sent: Sent, status: int, now: float) -> None:
    with database.writing():
        login = _login(sent) if sent.subscription else {}
        database.update(Session, sent.session_id, {"version": 1}, **login)  # open pages watch the version
        database.update(Request, sent.request_id, status=status, milliseconds=round((now - sent.situation.now) * 1000))


def record_complaint(sent: Sent, complaint: Complaint, now: float) -> None:
    """Record an error that the client gets. The refusals that foldctl answers with another try are not among them."""
    with store.editing(sent.session_id) as state:
        branch = state.branch(sent.branch)
        events.log(state, branch.number, "request-failed", complaint.code, status=complaint.status, said=complaint.said)
        obstacles.note_failure(state, branch, complaint.code)
        state.changes["active_at"] = datetime.fromtimestamp(now, UTC)


def _login(sent: Sent) -> dict[str, Any]:
    """The session's columns that say how it is paid for."""
    return {"subscription": sent.subscription} | ({"quota": to_builtins(sent.quota)} if sent.quota else {})


def branch_of(state: SessionState, sent: Sent) -> BranchState:
    if sent.purpose == Request.Purpose.UNFOLDED:
        return state.touch(state.branch(sent.branch))
    return placement.branch_at(state, sent.branch, sent.situation.surface.history)


def _take_reply(
    state: SessionState, branch: BranchState, sent: Sent, reply: Reply, fresh: Sequence[NewMessage], now: float
) -> list[Message]:
    """Store the reply's messages, in no branch yet, and account for the call."""
    _account(state, branch, sent, reply, now)
    price_reasoning([part for each in fresh for part in each.parts], round(reply.usage.output / branch.meter.scale))
    surface = sent.situation.surface
    messages = list[Message]()
    for each in fresh:
        messages.append(state.add_message(each, now, surface.line, made_on=surface.chain))
    count_step(branch.meter, messages)
    return messages


def plan_next(state: SessionState, branch: BranchState, sent: Sent, now: float) -> IdleTimer | None:
    """Call this once the reply is on the branch."""
    if sent.compacting:
        return None
    if sent.purpose == Request.Purpose.UNFOLDED:
        obstacles.note_unfolded(state, branch)
        return None
    caller = sent.caller
    situation = snapshots.situate(state, branch, caller, now)
    reason, delay = plans.after_reply(state, branch, situation)
    obstacles.note(state, branch, situation, reason)
    if situation.policy.profile:
        asked = sent.situation
        kinds = tokens_by_kind(asked.surface, branch.meter.scale)
        events.log(state, branch.number, "profile", reason, asked, request=sent.request_id, by_kind=kinds)
    return (
        None if delay is None else IdleTimer(delay, caller.user_id, state.id, branch.number, branch.ledger.version, now)
    )


def _account(state: SessionState, branch: BranchState, sent: Sent, reply: Reply, now: float) -> None:
    situation = structs.replace(sent.situation, meter=branch.meter)
    usage = usages.at_tier(reply.usage, sent.tier)
    held = sent.purpose == Request.Purpose.UNFOLDED
    if not usage.prompt:
        usage = structs.replace(usage, prompt=situation.size, cache_read=0, cache_write=0, long_write=None)
    first = usage.first
    if summaries.verify(situation, sent.model, reply.usage.first):
        verdict = branch.meter.verifying
        events.log(
            state, branch.number, "verified", verdict.effect, expected=verdict.expected, observed=verdict.observed
        )
    miss = ""
    baseline = [first]
    if not held:
        miss, baseline = structs.astuple(
            observe(
                situation, sent.model, first, sent.cache_ttl, sent.purpose == Request.Purpose.ROUND, sent.compacting
            )
        )
    cost = _dollars(situation, sent, [usage])
    baseline_cost = _dollars(situation, sent, _with_other_passes(baseline, usage))
    unfolded = usage.prompt if held else round(situation.surface.unfolded * branch.meter.scale)
    would_send = sum(call.prompt for call in baseline)
    if baseline:
        would_send += usage.prompt - first.prompt
    database.update(
        Request, sent.request_id, status=200, milliseconds=round((now - situation.now) * 1000),
        response_id=label(reply.id), estimated=not reply.usage.prompt, unfolded=unfolded, baseline=would_send,
        cost=cost, baseline_cost=baseline_cost, miss=miss, **Request.usage_columns(usage),
    )  # fmt: skip
    sums = {"sent": usage.prompt, "baseline_sent": would_send, "cost": cost or 0, "baseline_cost": baseline_cost or 0}
    state.sums = {"calls": 1} | sums
    state.changes["active_at"] = datetime.fromtimestamp(now, UTC)
    obstacles.note_answer(state, branch)
    if state.branch() is branch or not branch.aside:
        state.changes |= _login(sent)
        state.changes |= {
            "model": sent.model,
            "prompt": usage.prompt,
            "unfolded": unfolded + scope.compacted_tokens(state, branch),
            "limit": situation.thresholds.limit,
        }


def _with_other_passes(baseline: list[Usage], usage: Usage) -> list[Usage]:
    """The baseline stands for the first pass. The provider would have made the others without us too."""
    if not baseline or not usage.passes:
        return baseline
    first = usage.first
    if first is usage:  # the provider only compacted
        return [usage]
    return [*baseline, *(each for each in usage.passes if each is not first)]


def _dollars(situation: Situation, sent: Sent, calls: list[Usage]) -> float | None:
    if not situation.prices.known:
        return None
    model = snapshots.model_of(sent.caller, Route(sent.model, sent.upstream))
    return sum(catalog.cost(model, situation.policy, call, situation.now, sent.cache_ttl) or 0 for call in calls)
