"""Billing a client's calls beside its conversation: for a title, a web search, a compaction or a warm cache."""

import time
from datetime import UTC, datetime

from sessions.engine.conditions.meter import Usage
from sessions.engine.history.messages import label
from sessions.models import Request
from sessions.protocols import usages
from sessions.services import database
from sessions.services.archive import events, snapshots, store
from sessions.services.archive.branches import Route
from sessions.services.policy import catalog, policies
from sessions.services.proxy import recognition, requests
from sessions.services.proxy.arrivals import Arrival


class SideCall:
    """Neither its question nor its reply is archived."""

    def __init__(self, arrival: Arrival) -> None:
        self.arrival = arrival

    @database.promptly()
    def bill(self, reply: bytes) -> None:
        """Charge it to its session, if it has one and the reply reports any usage."""
        arrival = self.arrival
        try:
            relay = arrival.wire.relay(arrival.envelope.expected, ())
            usage = relay.read_whole(reply, streamed=not reply.lstrip().startswith(b"{")).usage
            # A title is asked for beside the first request, which has made the session by now.
            if usage.prompt and (session_id := arrival.session_id or recognition.find(arrival)):
                self._store(session_id, usages.at_tier(usage, requests.unreported_tier(arrival)))
        except Exception as error:
            events.log_fault(arrival.session_id, None, error, "reply")

    def _store(self, session_id: int, usage: Usage) -> None:
        """It counts as costing the same without foldctl."""
        arrival = self.arrival
        model = snapshots.model_of(arrival.caller, Route(arrival.model, arrival.upstream))
        policy = policies.resolved(arrival.caller, arrival.model, session_id).policy
        cost = catalog.cost(model, policy, usage, arrival.now, arrival.envelope.cache_ttl)
        with store.editing(session_id) as state:
            if not state.branches:
                return
            database.insert(
                Request, session_id=session_id, branch_id=state.branch().id, purpose=Request.Purpose.SIDE,
                at=datetime.fromtimestamp(arrival.now, UTC), milliseconds=round((time.time() - arrival.now) * 1000),
                model=label(arrival.model), status=200, length=state.branch().length, estimated=False,
                baseline=usage.prompt, cost=cost, baseline_cost=cost, **Request.usage_columns(usage),
            )  # fmt: skip
            sent = dict.fromkeys(("sent", "baseline_sent"), usage.prompt)
            state.sums = sent | dict.fromkeys(("cost", "baseline_cost"), cost or 0)
