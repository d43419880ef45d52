"""A log's model calls as requests, each counted once, whether it also came live, in a fork, or by an earlier import.

A fork pays for the calls that it copied only until the log that made them is imported.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, NamedTuple

from django.db.models import F, QuerySet
from django.db.models.functions import Greatest
from more_itertools import flatten, ilen, map_reduce, sliced
from msgspec import structs

from sessions.agents.base.log import MADE, LogCall
from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.policy import Policy, resolve
from sessions.engine.conditions.situation import Situation
from sessions.engine.conditions.thresholds import Bounds, thresholds_for
from sessions.engine.history import ranges
from sessions.engine.history.ledger import Edited, Ledger
from sessions.engine.history.messages import is_issued, label
from sessions.engine.history.surface import Surface
from sessions.engine.planning.observations import observe
from sessions.models import Request, Session
from sessions.protocols import WIRES, blanks
from sessions.services import database
from sessions.services.accounts import callers
from sessions.services.archive import contents, snapshots
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.policy import catalog, policies
from sessions.services.policy.providers import Model

COPY = "copy-of-"  # starts the id of a call whose own log has not been imported
SAME_MOMENT = 3600  # seconds between our record of a call and the agent's
# The agent made these calls without us.
UNPLANNED: dict[str, Any] = {
    "policy": Policy(mode="off"),
    "bounds": Bounds(),
    "thresholds": thresholds_for(resolve(), Bounds()),
    "prices": Prices(),
}


class RequestRow(NamedTuple):
    """A stored request."""

    pk: int
    session_id: int
    branch_id: int
    response_id: str
    imported: bool
    estimated: bool
    status: int
    at: datetime
    length: int
    prompt: int
    cache_read: int
    cache_write: int
    long_write: int | None
    output: int
    tier: str
    cost: float | None


class Calls:
    def __init__(self, state: SessionState, agent: str, calls: Sequence[LogCall]) -> None:
        self.state = state
        self.agent = agent
        self.elsewhere = 0
        self.live_ids: set[str] = set()
        self.answered_live = {message.slot for message in state.messages if message.made_on}
        self.live_usage = defaultdict[tuple[int, int], list[float]](list)
        self.waiting: list[dict[str, Any]] = []
        self.settled: set[str] = set()
        self.heads: dict[bytes, int] = {}
        self.common: dict[tuple[int, int], int] = {}
        self.policies: dict[str, Policy] = {}
        self.branches = {branch.id: branch for branch in state.branches.values()}
        self.by_id = defaultdict[str, list[RequestRow]](list)
        for row in _rows(Request.objects.filter(session=state.id)):
            self.by_id[row.response_id].append(row)
            if not row.imported:
                self.live_ids.add(row.response_id)
                self.live_usage[row.prompt, row.output].append(row.at.timestamp())
        self.replies = self._replies(calls)  # by call id, the slot of an imported call's reply
        for row in self._in_other_sessions(calls):
            self.by_id[row.response_id].append(row)
        self.by_prompt = self._possible_originals(calls)

    def _replies(self, calls: Sequence[LogCall]) -> dict[str, int]:
        paths = {pk: ranges.unpack(branch.path) for pk, branch in self.branches.items()}
        return {
            call.id: slot
            for call in calls
            for row in self._named(call)
            if row.imported and row.status == 200
            for slot in paths[row.branch_id][row.length : row.length + 1]
        }

    def _named(self, call: LogCall) -> list[RequestRow]:
        return [row for name in _names(call) for row in self.by_id.get(name, ())]

    def _in_other_sessions(self, calls: Sequence[LogCall]) -> Iterator[RequestRow]:
        names = [name for call in calls if is_issued(call.id) for name in _names(call)]
        for some in sliced(list(dict.fromkeys(names)), contents.BATCH):
            twins = Request.objects.filter(response_id__in=some).exclude(response_id="")
            for *values, owner_id in twins.values_list(*RequestRow._fields, "session__owner_id"):
                if owner_id == self.state.owner_id and (row := RequestRow(*values)).session_id != self.state.id:
                    yield row

    def _possible_originals(self, calls: Sequence[LogCall]) -> Mapping[int, list[RequestRow]]:
        """Where a copy's id finds nothing: its original came live, or has an id that goes on to name its thread."""
        prompts = {call.usage.prompt for call in calls if call.copied and _stored_id(call) not in self.by_id} - {0}
        requests = Request.objects.filter(session__owner_id=self.state.owner_id, session__agent=self.agent)
        batches = (_rows(requests.filter(prompt__in=some)) for some in sliced(list(prompts), contents.BATCH))
        return map_reduce(flatten(batches), lambda row: row.prompt)

    def came_live(self, call: LogCall, reply: int | None = None) -> bool:
        """Most logs have no response ids, so such a call is also known by its reply's slot or by its usage."""
        if label(call.id) in self.live_ids or reply in self.answered_live:
            return True
        times = self.live_usage.get((call.usage.prompt, call.usage.output), ())
        return any(abs(at - call.at) < SAME_MOMENT for at in times)

    def record(
        self, home: BranchState, calls: Sequence[LogCall], head: bytes, lengths: list[int] | None
    ) -> Iterator[None]:
        """Yields after each call."""
        surface: Surface | None = None
        for call in calls:
            length = min(lengths[call.length] if lengths else call.length, len(home.history))
            reply = home.history[length].slot if call.replied and length < len(home.history) else None
            if _stored_id(call) in self.settled:
                continue
            self.settled.add(_stored_id(call))
            if not self._reconcile(home, call, length) and not self.came_live(call, reply):
                sent_head = snapshots.read_head(home.protocol, call.head)[0]
                if surface is None or surface.head != sent_head:
                    surface = Surface(Ledger(self.state.messages), sent_head, False)
                surface.extend(home.history[len(surface.history) : length])
                self._add(home, call, surface)
            yield
        if not home.route.live:
            self._route(home, next((call for call in reversed(calls) if not call.aside), None), head)

    def drop(self, names: Sequence[str]) -> None:
        for row in flatten(self.by_id.pop(name, ()) for name in names):
            _remove(row)

    def flush(self) -> int:
        """Write the requests added since the last time, and say how many they were."""
        waiting = self.waiting
        self.waiting = []
        database.insert_many(Request, waiting)
        return len(waiting)

    def _add(self, home: BranchState, call: LogCall, surface: Surface) -> None:
        state = self.state
        model = label(call.model)
        live = home.route.live
        meter = home.meter if live else state.touch(home).meter
        estimated = not call.usage.prompt
        usage = (
            call.usage
            if call.failed or not estimated
            else self._guess(home, call, meter.estimate(surface.tokens), surface)
        )
        miss = ""
        if usage.prompt and not (live or call.aside):
            sent = Situation(surface=surface, meter=meter, now=call.at, **UNPLANNED)
            miss = observe(sent, model, usage.first, call.ttl).miss
            meter.steps += call.replied
        cost = self._cost(model, usage, call)
        if call.head not in self.heads:
            head = blanks.edited(call.head, state.scrubber.text) if state.scrubber else call.head
            self.heads[call.head] = contents.store(state.owner_id, home.protocol, head)
        entries = home.ledger.entries
        request = dict(
            session_id=state.id, branch_id=home.id, purpose="step", imported=True, model=model,
            at=datetime.fromtimestamp(call.at, UTC), status=Request.BROKEN if call.failed else 200,
            milliseconds=round(min(call.answered_at - call.at, SAME_MOMENT) * 1000), response_id=_stored_id(call),
            head_id=self.heads[call.head], length=len(surface.history),
            entries=next((n for n, entry in enumerate(entries) if not isinstance(entry, Edited)), len(entries)),
            estimated=estimated, unfolded=usage.prompt, baseline=usage.prompt, cost=cost, baseline_cost=cost, miss=miss,
            **Request.usage_columns(usage),
        )  # fmt: skip
        self.waiting.append(request)
        self._sum(calls=1, sent=usage.prompt, baseline_sent=usage.prompt, cost=cost or 0, baseline_cost=cost or 0)

    def _guess(self, home: BranchState, call: LogCall, prompt: int, surface: Surface) -> Usage:
        reply = home.history[len(surface.history) :][: call.replied]
        return structs.replace(call.usage, prompt=prompt, output=sum(message.tokens for message in reply))

    def _reconcile(self, home: BranchState, call: LogCall, length: int) -> bool:
        """Leave at most one of the requests that stand for this call, and say whether there is one."""
        named = self._named(call)
        own = [row for row in named if self._is_on(row, home)]
        others = [row for row in named if row not in own and _could_be(row, call)]
        if call.copied:
            alike = self.by_prompt.get(call.usage.prompt, ())
            others += (row for row in alike if row not in own and _is_original(row, call))
        payers = [row for row in others if not self._gives_way(row, home, call)]
        # An earlier import may have misread what the call was sent. It is then recorded anew, in its right place.
        right = [row for row in own if not row.imported or self._was_sent(row, home, length)]
        kept = next(iter(payers or right), None)
        for row in own if payers else own + others:
            if row is not kept:
                _remove(row)
        if kept and kept.session_id != self.state.id:
            self.elsewhere += 1
        elif kept and kept.imported and not payers:
            self._correct(kept, call)
        return kept is not None

    def _was_sent(self, row: RequestRow, home: BranchState, length: int) -> bool:
        """Whether a stored request was sent the first `length` messages of this branch."""
        stored = self.branches[row.branch_id]
        if stored.route.live or home.route.live:
            return True
        return row.length == length and (stored is home or self._in_common(stored, home) >= length)

    def _in_common(self, stored: BranchState, home: BranchState) -> int:
        """The number of messages that two branches start with alike."""
        if (stored.id, home.id) not in self.common:
            pairs = zip(stored.history, home.history, strict=False)
            self.common[stored.id, home.id] = ilen(takewhile(lambda pair: pair[0].slot == pair[1].slot, pairs))
        return self.common[stored.id, home.id]

    def _is_on(self, row: RequestRow, home: BranchState) -> bool:
        return row.branch_id in self.branches and self.branches[row.branch_id].thread == home.thread

    def _gives_way(self, row: RequestRow, home: BranchState, call: LogCall) -> bool:
        """Whether another conversation only repeats a call that this one made."""
        if call.copied or not row.imported:
            return False
        in_sub_agent = row.branch_id in self.branches and self.branches[row.branch_id].aside
        if row.response_id != _stored_id(call) or (in_sub_agent and not home.aside):
            return True
        # A teammate or a sub-agent was a session of its own for as long as its parent was not known.
        return home.aside and Session.objects.filter(pk=row.session_id, key=home.thread).exists()

    def _correct(self, row: RequestRow, call: LogCall) -> None:
        """The reply may have grown since the last import, or that import may have counted or priced it wrongly."""
        right = row._replace(response_id=_stored_id(call))
        if call.usage.prompt and (row.estimated or call.usage.output >= row.output):
            cost = self._cost(label(call.model), call.usage, call)
            right = right._replace(estimated=False, cost=cost, **Request.usage_columns(call.usage))
        if right == row:
            return
        more = (right.cost or 0) - (row.cost or 0)
        tokens = right.prompt - row.prompt
        self._sum(cost=more, baseline_cost=more, sent=tokens, baseline_sent=tokens)
        changed = {name: value for name, value in right._asdict().items() if value != getattr(row, name)}
        database.update(
            Request, row.pk, unfolded=right.prompt, baseline=right.prompt, baseline_cost=right.cost, **changed
        )

    def _cost(self, model: str, usage: Usage, call: LogCall) -> float | None:
        if model not in self.policies:
            self.policies[model] = policies.resolved(callers.caller(self.state.owner_id), model, self.state.id).policy
        return catalog.cost(Model(model, call.provider), self.policies[model], usage, call.at, call.ttl)

    def _sum(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.state.sums[name] = self.state.sums.get(name, 0) + amount

    def _route(self, home: BranchState, last: LogCall | None, head: bytes) -> None:
        parent = self.state.branches.get(home.parent) if home.parent is not None else None
        model = label(last.model) if last else home.route.model or (parent.route.model if parent else "")
        known = snapshots.read_head(home.protocol, head)[0]
        provider = label(last.provider) if last else home.route.provider
        route = Route(model, agent=self.agent, head=known, binds=WIRES[home.protocol].binds(model), provider=provider)
        if route != home.route or home.head_id is None:
            self.state.touch(home).route = route
            self.state.set_head(home, head)


def _rows(requests: QuerySet[Request]) -> list[RequestRow]:
    return list(map(RequestRow._make, requests.values_list(*RequestRow._fields)))


def _copy_ids(call: LogCall) -> list[str]:
    return [label(COPY + name) for name in call.copy_ids or (call.id,)]


def _stored_id(call: LogCall) -> str:
    return _copy_ids(call)[0] if call.copied else label(call.id)


def _names(call: LogCall) -> list[str]:
    """Every id under which some import may have stored it."""
    return list(dict.fromkeys((label(call.id), *_copy_ids(call), *call.former_ids)))


def _could_be(row: RequestRow, call: LogCall) -> bool:
    """An id alone proves nothing across two conversations, least of all one that we made."""
    same_output = row.output == call.usage.output or not call.id.startswith(MADE)
    return row.estimated or (row.prompt == call.usage.prompt and same_output)


def _is_original(row: RequestRow, copy: LogCall) -> bool:
    if row.imported:
        return bool(copy.copy_ids) and row.response_id.startswith(copy.copy_ids[0])
    return (row.cache_read, row.output) == (copy.usage.cache_read, copy.usage.output)


def _remove(row: RequestRow) -> None:
    """Delete an imported request, and take it out of its session's sums. A live one stays."""
    session = Session.with_staged.filter(pk=row.session_id)
    session.update(version=F("version") + 1)  # which also takes its lock
    if Request.objects.filter(pk=row.pk, imported=True).delete()[0]:
        amounts = {"calls": 1, "sent": row.prompt, "baseline_sent": row.prompt}
        costs = {name: Greatest(F(name) - (row.cost or 0), 0.0) for name in ("cost", "baseline_cost")}
        session.update(**{name: F(name) - amount for name, amount in amounts.items()}, **costs)
