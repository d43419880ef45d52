"""One session's bill by cause: every request replayed against the history and the ledger that it was sent with."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise

from django.db import Error as DatabaseError
from django.db.models import Q, QuerySet
from more_itertools import last, map_reduce, partition, sliced
from msgspec import structs

from sessions.engine.conditions.policy import Policy
from sessions.engine.history import ranges
from sessions.engine.history.items import FRAMING
from sessions.engine.history.messages import Message
from sessions.engine.insights import causes
from sessions.engine.insights.causes import SUMMARIES, UNRECORDED, Causes
from sessions.engine.insights.charges import Charger, SessionCharges, log_scale
from sessions.engine.insights.playback import Bill, Playback
from sessions.engine.insights.prompts import Definition
from sessions.engine.insights.sheets import Sheet
from sessions.engine.insights.statements import Statement, statement
from sessions.errors import NotFound
from sessions.models import Event, Request, Session
from sessions.pacing import paced
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Malformed
from sessions.services.accounts import callers
from sessions.services.archive import contents, snapshots
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.policy import catalog, policies
from sessions.services.policy.providers import Model
from sessions.services.reports.costs import measurements
from sessions.services.reports.costs.measurements import Measure

logger = logging.getLogger(__name__)
Purpose = Request.Purpose
UNMARKED_SERVERS = ("opencode",)  # agents that name an MCP server's tools `server_tool`


class CostTally:
    """Charges all of a session's billed requests, branch by branch."""

    def __init__(self, state: SessionState, bills: Sequence[Bill]) -> None:
        self.state = state
        self.charges = SessionCharges()
        self.caller = callers.caller(state.owner_id)
        self.causes = Causes(state.messages, state.archive)
        self.branches = {branch.id: branch for branch in state.branches.values()}
        steps, self.without_prompt = partition(
            lambda bill: bill.purpose in Request.OUTSIDE_HISTORY or not bill.prompt, bills
        )
        self.bills = map_reduce(steps, lambda bill: bill.branch_id)
        self.scales = self._scales()
        self.prunings = list(Event.objects.filter(session=state.id, kind="pruned").values_list("at", "data"))
        self.count = cache(contents.count)
        self.head = lru_cache(maxsize=8)(self._head)  # some clients send a new one each time
        self.priced_as = cache(self._priced_as)

    def sheets(self) -> list[Sheet]:
        for bill in self.without_prompt:
            account = SUMMARIES if bill.purpose == Purpose.SUMMARY else UNRECORDED
            self.charges.charge_whole(bill, account)
        for branch_id in sorted(self.bills):
            self._charge(self.branches[branch_id])
        return self.charges.sheets()

    def _charge(self, branch: BranchState) -> None:
        bills = self.bills[branch.id]
        charger = Charger(self.charges, self.causes)
        if bills[0].miss and (before := self._before(branch, bills[0])):
            parent = self.branches[before.branch_id]
            sent = self._playback(parent).sent(before)
            charger.assume(self._priced(parent, before), self.head(before.head_id, parent.route.agent), sent)
        playback = self._playback(branch)
        prunings = sorted(self.prunings, key=lambda pruning: pruning[0], reverse=True)
        for bill, later in paced(pairwise([*bills, bills[-1]])):
            pruned = set[str]()
            while prunings and prunings[-1][0].timestamp() <= bill.at:
                pruned.update(prunings.pop()[1].get("calls", ()) if bill.imported else ())
            sent = playback.sent(bill)
            head = self.head(bill.head_id, branch.route.agent)
            charger.charge(self._priced(branch, bill), head, sent, playback.reply(bill, later), pruned)
        charger.close()

    def _playback(self, branch: BranchState) -> Playback:
        return Playback(self.state.messages, branch.ledger.entries, ranges.unpack(branch.path))

    def _before(self, branch: BranchState, first: Bill) -> Bill | None:
        """Returns the parent's request whose cache the branch's first request could have read, if there is one."""
        if branch.parent is None or branch.kind == "compaction" or (branch.kind == "fork" and not branch.shared):
            return None
        earlier = [bill for bill in self.bills.get(self.state.branches[branch.parent].id, ()) if bill.pk < first.pk]
        return last(earlier, None)

    def _priced(self, branch: BranchState, bill: Bill) -> Bill:
        prices = catalog.prices(*self.priced_as(branch, bill.model), bill.prompt, bill.at, branch.meter.ttl, bill.tier)
        if bill.imported or bill.purpose == Purpose.UNFOLDED:  # we hold only part of such a prompt
            return structs.replace(bill, prices=prices, scale=self.scales.get(bill.model, 1.0))
        return structs.replace(bill, prices=prices)

    def _priced_as(self, branch: BranchState, model: str) -> tuple[Model, Policy]:
        listed = snapshots.model_of(self.caller, branch.route)._replace(name=model)
        return listed, policies.resolved(self.caller, model, self.state.id).policy

    def _scales(self) -> dict[str, float]:
        growths = defaultdict[str, list[tuple[Sequence[Message], int]]](list)
        for branch_id, bills in self.bills.items():
            for previous, bill in pairwise(bills):
                if bill.imported and not bill.estimated and previous.model == bill.model:
                    added = self.branches[branch_id].history[previous.length : bill.length]
                    growths[bill.model].append((added, bill.prompt - previous.prompt))
        return {model: log_scale(steps) for model, steps in growths.items()}

    def _head(self, head_id: int | None, agent: str) -> list[Definition]:
        if head_id is None:
            return []
        protocol, raw = contents.load_one(head_id)
        try:
            blocks = WIRES[protocol].parse_head(raw)
        except Malformed:
            return []
        accounts = causes.definitions(blocks, agent in UNMARKED_SERVERS)
        return [
            Definition(account, FRAMING + self.count(block.text), block.tool, block.text)
            for account, block in zip(accounts, blocks, strict=True)
        ]


def take(session_id: int) -> tuple[Statement, list[Sheet]]:
    billed = Request.objects.filter(Q(status=200) | Q(imported=True), session=session_id)
    bills = list(bills_of(billed.order_by("pk")))  # before the state, so that all that they name is in it
    state = SessionState(session_id)  # not the cached one, for whose lock the session's requests would wait
    try:
        state.refresh()
        sheets = CostTally(state, bills).sheets()
    except (NotFound, DatabaseError):
        raise
    except Exception:  # one damaged session must not take the report with it, nor drop out of the bill
        logger.exception("Session %s could not be charged by cause", session_id)
        charges = SessionCharges()
        for bill in bills:
            charges.charge_whole(bill, UNRECORDED)
        sheets = charges.sheets()
    return statement(sheets), sheets


def bills_of(requests: QuerySet[Request]) -> Iterator[Bill]:
    for row in requests.values(*Bill.__struct_fields__[:-2]):
        yield Bill(**row | {"at": row["at"].timestamp()})


COSTS = Measure("costs", 3, take, Statement, list[Sheet])


def store(session_ids: Iterable[int]) -> None:
    for some in sliced(list(session_ids), contents.BATCH):
        measurements.store(COSTS, Session.objects.filter(pk__in=some))
