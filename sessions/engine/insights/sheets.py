"""A session's stored charges: a sheet for each model, source and quarter of an hour, a line for each account."""

from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from typing import Literal

from msgspec import Struct, field

from sessions.engine.insights.causes import Account

Source = Literal["live", "imported"]

QUARTER = 900  # seconds; every time zone's midnight is at a multiple of it
MOST_STEPS = 3  # kept on each line, as many as a finding shows for evidence


@dataclass(frozen=True)
class ClientChange:
    """What the client did to a prompt that the cache held."""

    what: Literal["model", "tools", "system", "history"]
    added: tuple[str, ...] = ()  # the model, tools' names, or the first line of the system prompt that differs
    removed: tuple[str, ...] = ()
    altered: tuple[str, ...] = ()  # tools whose definitions differ. With none of the three, only the order does.


class Occurrence(Struct, frozen=True, omit_defaults=True):
    """Where an item entered the prompt, or where the cache missed."""

    at: float
    request: int
    tokens: int
    seq: int | None = None  # of the item's message, or of the one that the client changed
    pause: float = 0  # seconds
    change: ClientChange | None = None
    command: str = ""  # the start of the line that printed it


class SheetLine(Struct, array_like=True, omit_defaults=True, gc=False):
    account: Account
    dollars: float = 0
    tokens: float = 0  # summed over the requests that carried them
    count: int = 0  # items that entered the prompt, or misses
    size: float = 0  # their tokens, counted once
    steps: list[Occurrence] = []  # the largest of them


@dataclass
class Totals:
    dollars: float = 0
    calls: int = 0
    sent: int = 0
    cached: int = 0
    output: int = 0
    unpriced: int = 0  # calls to a model without prices
    estimated: int = 0  # calls whose usage is our own count

    @property
    def tokens(self) -> int:
        return self.sent + self.output

    @property
    def spent(self) -> tuple[float, int, int]:
        return self.dollars, self.tokens, self.calls

    def add(self, other: "Totals") -> None:
        self.dollars += other.dollars
        self.calls += other.calls
        self.sent += other.sent
        self.cached += other.cached
        self.output += other.output
        self.unpriced += other.unpriced
        self.estimated += other.estimated


class Sheet(Struct, array_like=True, dict=True):
    """A session's charges for one model and source in a quarter of an hour."""

    start: int
    model: str
    source: Source
    totals: Totals = field(default_factory=Totals)
    lines: list[SheetLine] = []
    hour_cost: float = 0  # what keeping the cache for an hour would have added to its writes

    @cached_property
    def _by_account(self) -> dict[Account, SheetLine]:
        return {line.account: line for line in self.lines}

    def _line(self, account: Account) -> SheetLine:
        if account not in self._by_account:
            self._by_account[account] = SheetLine(account)
            self.lines.append(self._by_account[account])
        return self._by_account[account]

    def charge(self, account: Account, tokens: float, dollars: float) -> None:
        line = self._line(account)
        line.tokens += tokens
        line.dollars += dollars

    def note(self, account: Account, step: Occurrence) -> None:
        """Count one occurrence, and keep it as evidence if it is among the account's largest."""
        line = self._line(account)
        line.count += 1
        line.size += step.tokens
        line.steps = nlargest(MOST_STEPS, [*line.steps, step], key=lambda each: each.tokens)
