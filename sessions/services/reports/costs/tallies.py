"""One session's bill by cause: every request replayed against the history and the ledger that it was sent with."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache, lru_cache
from itertools import pairwise, takewhile

from django.db import Error as DatabaseError
from django.db.models import Q
from more_itertools import map_reduce, partition, sliced
from msgspec import Struct, structs

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.policy import Policy
from sessions.engine.history import ranges
from sessions.engine.history.items import FRAMING
from sessions.engine.history.ledger import Edited
from sessions.engine.history.messages import Message
from sessions.engine.insights import causes
from sessions.engine.insights.causes import SUMMARIES, UNRECORDED, Causes
from sessions.engine.insights.charges import Bill, Books, Charger, log_scale
from sessions.engine.insights.prompts import Definition, Sent
from sessions.engine.insights.sheets import Sheet, Source
from sessions.engine.insights.statements import Statement, statement
from sessions.errors import NotFound
from sessions.models import Event, Request, Session
from sessions.pacing import paced
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Malformed
from sessions.services.accounts import callers
from sessions.services.archive import contents, snapshots
from sessions.services.archive.branches import BranchState, Route
from sessions.services.archive.codecs import pack
from sessions.services.archive.state import SessionState
from sessions.services.policy import catalog, policies
from sessions.services.policy.providers import Model
from sessions.services.reports.costs import measurements
from sessions.services.reports.costs.measurements import Measure

logger = logging.getLogger(__name__)
Purpose = Request.Purpose
UNMARKED_SERVERS = ("opencode",)  # agents that name an MCP server's tools `server_tool`


class Row(Struct, frozen=True, gc=False):
    """A request that was billed."""

    pk: int
    branch_id: int
    purpose: str
    at: datetime
    model: str
    imported: bool
    head_id: int | None
    length: int
    entries: int
    hidden: list[int]
    estimated: bool
    prompt: int
    cache_read: int
    cache_write: int
    output: int
    cost: float | None
    miss: str

    def bill(self, prices: Prices, scale: float | None = None) -> Bill:
        usage = Usage(self.prompt, min(self.cache_read, self.prompt), self.cache_write, self.output)
        source: Source = "imported" if self.imported else "live"
        at = self.at.timestamp()
        return Bill(self.pk, at, self.model, source, usage, self.cost, prices, self.miss, self.estimated, scale)


class Replay:
    """A branch, grown again from its start as its requests saw it."""

    def __init__(self, state: SessionState, branch: BranchState) -> None:
        self._state = state
        self._empty = structs.replace(branch.saved, path=[], ledger=[], route=pack(Route()))
        self._slots = ranges.unpack(branch.path)
        self._entry_seqs = ranges.unpack(branch.entry_seqs)
        self._rewind()

    def _rewind(self) -> None:
        self._past = BranchState(self._empty, self._state.messages, self._state.entries)
        self._taken = 0
        self._revised = False  # whether the surface can differ from history

    def sent(self, row: Row) -> Sent:
        if row.entries < len(self._past.ledger.entries):
            self._rewind()
        self._enter(row.entries)
        if row.length < self._past.length:
            self._rewind()
            self._enter(row.entries)
        while slots := self._slots[self._taken : self._taken + row.length - self._past.length]:
            self._past.extend(slots)
            self._taken += len(slots)
        if row.purpose == Purpose.UNFOLDED or not (self._revised or row.hidden):
            return self._past.history
        surface = self._past.surface
        if row.hidden:
            surface = surface.copy()
            surface.hide(self._state.messages[seq] for seq in row.hidden)
        return surface

    def reply(self, row: Row, later: Row | None) -> list[Message]:
        """To the request that was last asked for. One reply can follow another, so it ends where the `later` begins."""
        if later and later.length == row.length and (hidden := later.hidden[len(row.hidden) :]):
            return [self._state.messages[seq] for seq in hidden if self._state.messages[seq].role == "assistant"]
        room = later.length - row.length if later and later.length > row.length else len(self._slots)
        places = range(self._taken, len(self._slots))[:room]
        following = (self._state.messages[self._slots[place]] for place in places)
        return list(takewhile(lambda message: message.role == "assistant", following))

    def _enter(self, count: int) -> None:
        for seq in self._entry_seqs[len(self._past.ledger.entries) : count]:
            self._past.enter(seq)
            self._revised |= not isinstance(self._state.entries[seq], Edited)


class Tally:
    def __init__(self, state: SessionState, rows: Sequence[Row]) -> None:
        self.state = state
        self.books = Books()
        self.caller = callers.caller(state.owner_id)
        self.causes = Causes(state.messages, state.archive)
        self.branches = {branch.id: branch for branch in state.branches.values()}
        steps, self.without_prompt = partition(lambda row: row.purpose == Purpose.SUMMARY or not row.prompt, rows)
        self.rows = map_reduce(steps, lambda row: row.branch_id)
        self.scales = self._scales()
        self.prunings = list(Event.objects.filter(session=state.id, kind="pruned").values_list("at", "data"))
        self.count = cache(contents.count)
        self.head = lru_cache(maxsize=8)(self._head)  # some clients send a new one each time
        self.priced_as = cache(self._priced_as)

    def sheets(self) -> list[Sheet]:
        for row in self.without_prompt:
            account = SUMMARIES if row.purpose == Purpose.SUMMARY else UNRECORDED
            self.books.charge_whole(row.bill(Prices()), account)
        for branch_id in sorted(self.rows):
            self._charge(self.branches[branch_id])
        return self.books.sheets()

    def _charge(self, branch: BranchState) -> None:
        rows = self.rows[branch.id]
        charger = Charger(self.books, self.causes)
        if rows[0].miss and (before := self._before(branch, rows[0])):
            parent = self.branches[before.branch_id]
            sent = Replay(self.state, parent).sent(before)
            charger.assume(self._bill(parent, before), self.head(before.head_id, parent.route.agent), sent)
        replay = Replay(self.state, branch)
        prunings = sorted(self.prunings, key=lambda pruning: pruning[0], reverse=True)
        for row, later in paced(zip(rows, [*rows[1:], None], strict=True)):
            pruned = set[str]()
            while prunings and prunings[-1][0] <= row.at:
                pruned.update(prunings.pop()[1].get("calls", ()) if row.imported else ())
            sent = replay.sent(row)
            head = self.head(row.head_id, branch.route.agent)
            charger.charge(self._bill(branch, row), head, sent, replay.reply(row, later), pruned)
        charger.close()

    def _before(self, branch: BranchState, first: Row) -> Row | None:
        """The request whose cache a branch's first one missed."""
        if branch.parent is None or branch.kind == "compaction" or (branch.kind == "fork" and not branch.shared):
            return None
        earlier = [row for row in self.rows.get(self.state.branches[branch.parent].id, ()) if row.pk < first.pk]
        return earlier[-1] if earlier else None

    def _bill(self, branch: BranchState, row: Row) -> Bill:
        prices = catalog.prices(*self.priced_as(branch, row.model), row.prompt, row.at.timestamp())
        partial = row.imported or row.purpose == Purpose.UNFOLDED
        return row.bill(prices, self.scales.get(row.model, 1.0) if partial else None)

    def _priced_as(self, branch: BranchState, model: str) -> tuple[Model, Policy]:
        listed = snapshots.model_of(self.caller, branch.route)._replace(name=model)
        return listed, policies.resolved(self.caller, model, self.state.id).policy

    def _scales(self) -> dict[str, float]:
        growths = defaultdict[str, list[tuple[Sequence[Message], int]]](list)
        for branch_id, rows in self.rows.items():
            for last, row in pairwise(rows):
                if row.imported and not row.estimated and last.model == row.model:
                    added = self.branches[branch_id].history[last.length : row.length]
                    growths[row.model].append((added, row.prompt - last.prompt))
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
    rows = list(_rows(session_id))  # before the state, so that all that they name is in it
    state = SessionState(session_id)  # not the cached one, for whose lock the session's requests would wait
    try:
        state.refresh()
        sheets = Tally(state, rows).sheets()
    except (NotFound, DatabaseError):
        raise
    except Exception:  # one damaged session must not take the report with it, nor drop out of the bill
        logger.exception("Session %s could not be charged by cause", session_id)
        books = Books()
        for row in rows:
            books.charge_whole(row.bill(Prices()), UNRECORDED)
        sheets = books.sheets()
    return statement(sheets), sheets


def _rows(session_id: int) -> Iterator[Row]:
    billed = Request.objects.filter(Q(status=200) | Q(imported=True), session=session_id)
    return (Row(*values) for values in billed.order_by("pk").values_list(*Row.__struct_fields__))


COSTS = Measure("costs", 2, take, Statement, list[Sheet])


def store(session_ids: Iterable[int]) -> None:
    for some in sliced(list(session_ids), contents.BATCH):
        measurements.store(COSTS, Session.objects.filter(pk__in=some))
