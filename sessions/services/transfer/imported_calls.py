"""A log's model calls as requests, each counted once, whether it also came live, in a fork, or by an earlier import."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from more_itertools import sliced
from msgspec import structs

from sessions.agents.base.log import Call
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
from sessions.models import Request
from sessions.protocols import WIRES
from sessions.services import database
from sessions.services.accounts import callers
from sessions.services.archive import contents, snapshots
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.state import SessionState
from sessions.services.policy import catalog, policies
from sessions.services.policy.providers import Model

SAME_MOMENT = 3600  # seconds between our record of a call and the agent's
# The agent made these calls without us.
UNPLANNED: dict[str, Any] = {
    "policy": Policy(mode="off"),
    "bounds": Bounds(),
    "thresholds": thresholds_for(resolve(), Bounds()),
    "prices": Prices(),
}


class Calls:
    def __init__(self, state: SessionState, agent: str, calls: Sequence[Call]) -> None:
        self.state = state
        self.agent = agent
        self.elsewhere = 0
        self.known: dict[str, tuple[int, int, bool]] = {}  # by response id: request, output tokens, whether imported
        self.replies: dict[str, int] = {}  # by response id, the slot of an imported call's reply
        self.live_ids: set[str] = set()
        self.answered_live = {message.slot for message in state.messages if message.made_on}
        self.live_usage = defaultdict[tuple[int, int], list[float]](list)
        self.waiting: list[dict[str, Any]] = []
        self.heads: dict[bytes, int] = {}
        self.policies: dict[str, Policy] = {}
        paths = {branch.id: ranges.unpack(branch.path) for branch in state.branches.values()}
        columns = ("pk", "response_id", "branch_id", "length", "prompt", "output", "at", "imported", "status")
        for pk, name, branch, length, prompt, output, at, imported, status in Request.objects.filter(
            session=state.id
        ).values_list(*columns):
            self.known[name] = pk, output, imported
            reply = paths[branch][length : length + 1] if status == 200 else []
            if imported and reply:
                self.replies[name] = reply[0]
            elif not imported:
                self.live_ids.add(name)
                self.live_usage[prompt, output].append(at.timestamp())
        self.in_other_sessions = self._in_other_sessions([label(call.id) for call in calls if is_issued(call.id)])

    def _in_other_sessions(self, names: list[str]) -> set[tuple[str, int]]:
        """A fork's log starts with its parent's calls."""
        found = set()
        names = [name for name in names if name not in self.known]
        for some in sliced(names, contents.BATCH):
            twins = Request.objects.filter(response_id__in=some).exclude(response_id="")
            found |= {
                (name, prompt)
                for name, prompt, owner in twins.values_list("response_id", "prompt", "session__owner_id")
                if owner == self.state.owner_id
            }
        return found

    def came_live(self, call: Call, reply: int | None = None) -> bool:
        """Most logs have no response ids, so such a call is also known by its reply's slot or by its usage."""
        if label(call.id) in self.live_ids or reply in self.answered_live:
            return True
        times = self.live_usage.get((call.usage.prompt, call.usage.output), ())
        return any(abs(at - call.at) < SAME_MOMENT for at in times)

    def record(
        self, home: BranchState, calls: Sequence[Call], head: bytes, lengths: list[int] | None
    ) -> Iterator[None]:
        """Yields after each request that it adds."""
        surface: Surface | None = None
        for call in calls:
            length = min(lengths[call.length] if lengths else call.length, len(home.history))
            reply = home.history[length].slot if call.replied and length < len(home.history) else None
            if (label(call.id), call.usage.prompt) in self.in_other_sessions:
                self.elsewhere += 1
            elif label(call.id) in self.known:
                self._complete(call)
            elif not self.came_live(call, reply):
                sent_head = snapshots.read_head(home.protocol, call.head)[0]
                if surface is None or surface.head != sent_head:
                    surface = Surface(Ledger(self.state.messages), sent_head, False)
                surface.extend(home.history[len(surface.history) : length])
                self._add(home, call, surface)
                yield
        if not home.route.live:
            self._route(home, calls[-1] if calls else None, head)

    def flush(self) -> int:
        """Write the requests added since the last time, and say how many they were."""
        waiting = self.waiting
        self.waiting = []
        database.insert_many(Request, waiting)
        return len(waiting)

    def _add(self, home: BranchState, call: Call, surface: Surface) -> None:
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
        if usage.prompt and not live:
            sent = Situation(surface=surface, meter=meter, now=call.at, **UNPLANNED)
            miss = observe(sent, model, usage.first, call.ttl).miss
            meter.steps += call.replied
        cost = self._cost(model, usage, call)
        if call.head not in self.heads:
            self.heads[call.head] = contents.store(state.owner_id, home.protocol, call.head)
        entries = home.ledger.entries
        request = dict(  # noqa: C408
            session_id=state.id, branch_id=home.id, purpose="step", imported=True, model=model,
            at=datetime.fromtimestamp(call.at, UTC), status=Request.BROKEN if call.failed else 200,
            milliseconds=round(min(call.answered_at - call.at, SAME_MOMENT) * 1000), response_id=label(call.id),
            head_id=self.heads[call.head], length=len(surface.history),
            entries=next((n for n, entry in enumerate(entries) if not isinstance(entry, Edited)), len(entries)),
            estimated=estimated, prompt=usage.prompt, cache_read=usage.cache_read, cache_write=usage.cache_write,
            output=usage.output, unfolded=usage.prompt, baseline=usage.prompt, cost=cost, baseline_cost=cost, miss=miss,
        )  # fmt: skip
        self.waiting.append(request)
        self.known[label(call.id)] = 0, usage.output, False
        self._sum(calls=1, sent=usage.prompt, baseline_sent=usage.prompt, cost=cost or 0, baseline_cost=cost or 0)

    def _guess(self, home: BranchState, call: Call, prompt: int, surface: Surface) -> Usage:
        reply = home.history[len(surface.history) :][: call.replied]
        return structs.replace(call.usage, prompt=prompt, output=sum(message.tokens for message in reply))

    def _complete(self, call: Call) -> None:
        """A reply that was still being written at the last import has used more since."""
        pk, output, imported = self.known.get(label(call.id), (0, 0, False))
        if imported and call.usage.prompt and call.usage.output > output:
            request = Request.objects.get(pk=pk)
            cost = self._cost(request.model, call.usage, call)
            more = (cost or 0) - (request.cost or 0)
            tokens = call.usage.prompt - request.prompt
            self._sum(cost=more, baseline_cost=more, sent=tokens, baseline_sent=tokens)
            figures = {name: getattr(call.usage, name) for name in ("prompt", "cache_read", "cache_write", "output")}
            figures |= dict.fromkeys(("unfolded", "baseline"), call.usage.prompt)
            database.update(Request, pk, cost=cost, baseline_cost=cost, estimated=False, **figures)

    def _cost(self, model: str, usage: Usage, call: Call) -> float | None:
        if model not in self.policies:
            self.policies[model] = policies.resolved(callers.caller(self.state.owner_id), model, self.state.id).policy
        return catalog.cost(Model(model, call.provider), self.policies[model], usage, call.at, call.ttl)

    def _sum(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.state.sums[name] = self.state.sums.get(name, 0) + amount

    def _route(self, home: BranchState, last: Call | None, head: bytes) -> None:
        parent = self.state.branches.get(home.parent) if home.parent is not None else None
        model = label(last.model) if last else home.route.model or (parent.route.model if parent else "")
        known = snapshots.read_head(home.protocol, head)[0]
        provider = label(last.provider) if last else home.route.provider
        route = Route(model, agent=self.agent, head=known, binds=WIRES[home.protocol].binds(model), provider=provider)
        if route != home.route or home.head_id is None:
            self.state.touch(home).route = route
            self.state.set_head(home, head)
