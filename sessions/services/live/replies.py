"""Recording what the provider answered: the reply's messages, its usage and its price."""

import copy
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct, structs

from sessions.engine import summaries
from sessions.engine.items import price_reasoning
from sessions.engine.messages import Message, Parsed, label
from sessions.engine.meter import Usage
from sessions.engine.observe import count_step, observe
from sessions.engine.profile import tokens_by_kind
from sessions.engine.situation import Situation
from sessions.models import Request
from sessions.protocols.wire import Reply
from sessions.services.archive import events, rows, situations, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.fresh import Fresh
from sessions.services.archive.state import SessionState
from sessions.services.live import placing
from sessions.services.live.requests import Sent
from sessions.services.policy import catalog
from sessions.services.revising import planning
from sessions.services.revising.planning import Wake


class Recorded(Struct, frozen=True):
    sent: Sent  # with the branch that the reply is on
    messages: list[Message]
    wake: Wake | None = None


def record(sent: Sent, reply: Reply, parsed: Sequence[Parsed], now: float, shown: bool = True) -> Recorded:
    """Commit a whole reply. Unless the client is `shown` it as it is, it joins no history: it is a hidden round."""
    fresh = [Fresh.of(sent.protocol, raw, each) for raw, each in zip(reply.messages, parsed, strict=True)]
    with store.editing(sent.session_id) as state:
        branch = branch_of(state, sent)
        messages = _take_reply(state, branch, sent, reply, fresh, now)
        sent = structs.replace(sent, branch=branch.number)
        if not shown:
            return Recorded(sent, messages)
        state.extend(branch, messages)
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
    with rows.writing():
        rows.update(Request, sent.request_id, status=status, milliseconds=round((now - sent.situation.now) * 1000))


def branch_of(state: SessionState, sent: Sent) -> BranchState:
    if sent.purpose == Request.Purpose.UNFOLDED:
        return state.touch(state.branch(sent.branch))
    return placing.branch_at(state, sent.branch, sent.situation.surface.history)


def _take_reply(
    state: SessionState, branch: BranchState, sent: Sent, reply: Reply, fresh: Sequence[Fresh], now: float
) -> list[Message]:
    """Store the reply's messages, in no branch yet, and account for the call."""
    _account(state, branch, sent, reply, now)
    price_reasoning([part for each in fresh for part in each.parts], round(reply.usage.output / branch.meter.scale))
    surface, messages = sent.situation.surface, list[Message]()
    for each in fresh:
        messages.append(state.add_message(each, now, surface.line, made_on=surface.chain))
    count_step(branch.meter, messages)
    return messages


def plan_next(state: SessionState, branch: BranchState, sent: Sent, now: float) -> Wake | None:
    """Call this once the reply is on the branch."""
    if sent.purpose == Request.Purpose.UNFOLDED or sent.compacting:
        return None
    caller = sent.caller
    situation = situations.situate(state, branch, caller, now)
    reason, delay = planning.after_reply(state, branch, situation)
    if situation.policy.profile:
        asked = sent.situation
        kinds = tokens_by_kind(asked.surface, branch.meter.scale)
        events.log(state, branch.number, "profile", reason, asked, request=sent.request_id, by_kind=kinds)
    return None if delay is None else Wake(delay, caller.user_id, state.id, branch.number, branch.ledger.version, now)


def _account(state: SessionState, branch: BranchState, sent: Sent, reply: Reply, now: float) -> None:
    situation = structs.replace(sent.situation, meter=branch.meter)
    usage, held = reply.usage, sent.purpose == Request.Purpose.UNFOLDED
    if not usage.prompt:
        usage = Usage(situation.size, output=usage.output)
    if summaries.verify(situation, sent.model, reply.usage):
        verdict = branch.meter.verifying
        events.log(
            state, branch.number, "verified", verdict.effect, expected=verdict.expected, observed=verdict.observed
        )
    miss, baseline = "", [usage]
    if not held:
        miss, baseline = structs.astuple(
            observe(situation, sent.model, usage, sent.cache_ttl, sent.purpose == Request.Purpose.ROUND)
        )
    cost, baseline_cost = _dollars(situation, sent, [usage]), _dollars(situation, sent, baseline)
    unfolded = usage.prompt if held else round(situation.surface.unfolded * branch.meter.scale)
    would_send = sum(call.prompt for call in baseline)
    rows.update(
        Request, sent.request_id, status=200, milliseconds=round((now - situation.now) * 1000),
        response_id=label(reply.id), estimated=not reply.usage.prompt, prompt=usage.prompt, cache_read=usage.cache_read,
        cache_write=usage.cache_write, output=usage.output, unfolded=unfolded, baseline=would_send, cost=cost,
        baseline_cost=baseline_cost, miss=miss,
    )  # fmt: skip
    sums = {"sent": usage.prompt, "baseline_sent": would_send, "cost": cost or 0, "baseline_cost": baseline_cost or 0}
    state.sums = {"calls": 1} | sums
    state.changes["active_at"] = datetime.fromtimestamp(now, UTC)
    if state.branch() is branch or not branch.aside:
        state.changes |= {
            "model": sent.model,
            "prompt": usage.prompt,
            "unfolded": unfolded,
            "limit": situation.lines.limit,
        }


def _dollars(situation: Situation, sent: Sent, calls: list[Usage]) -> float | None:
    if not situation.prices.known:
        return None
    policy, at = situation.policy, situation.now
    return sum(catalog.prices(sent.model, policy, call.prompt, at, sent.cache_ttl).cost(call) for call in calls)
