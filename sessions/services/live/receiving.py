"""Taking in a provider's reply, inside the session's transaction: its messages, its usage and its price."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import structs

from sessions.engine import summaries
from sessions.engine.items import price_reasoning
from sessions.engine.messages import Message, label
from sessions.engine.meter import Usage
from sessions.engine.observe import count_step, observe
from sessions.engine.profile import tokens_by_kind
from sessions.engine.situation import Situation
from sessions.models import Branch, Request
from sessions.protocols.wire import Reply
from sessions.services.archive import events, rows, situations
from sessions.services.archive.branches import BranchState
from sessions.services.archive.fresh import Fresh
from sessions.services.archive.state import SessionState
from sessions.services.live import placing
from sessions.services.live.sending import Sent
from sessions.services.policy import catalog
from sessions.services.revising import planning
from sessions.services.revising.planning import Wake
from sessions.services.users.people import Caller


def branch_of(state: SessionState, sent: Sent) -> BranchState:
    if sent.purpose == Request.Purpose.UNFOLDED:
        return state.touch(state.branch(sent.branch))
    return branch_at(state, sent.branch, sent.situation.surface.history)


def branch_at(state: SessionState, number: int, history: Sequence[Message]) -> BranchState:
    """The branch that ends with this history. If another request has gone on from there, a new one."""
    branch = state.branch(number)
    last = history[-1].slot if history else -1
    length = next((n + 1 for n in reversed(range(branch.length)) if branch.history[n].slot == last), 0)
    return state.touch(branch) if length == branch.length else placing.fork(state, branch, length, Branch.Kind.RETRY)


def take_reply(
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


def plan_next(state: SessionState, branch: BranchState, caller: Caller, sent: Sent, now: float) -> Wake | None:
    """Call this once the reply is on the branch."""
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
