"""Sharing out each request's bill among the things that it carried and the things that the model wrote.

A prompt is billed by position: what the cache held is cheap, and the rest is dear. So an item is charged the full price
once and the cache's price for every later request. What a miss adds to that is charged to the miss.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import HIGHEST_SCALE, HOUR, LOWEST_SCALE, Usage
from sessions.engine.history.messages import Message, label
from sessions.engine.insights.causes import THINKING, UNRECORDED, Account, Causes, Place, written_as
from sessions.engine.insights.prompts import (
    SHOWN_CHARS,
    Definition,
    Item,
    Prompt,
    Sent,
    change_between,
    first_edited,
    reworded,
)
from sessions.engine.insights.sheets import QUARTER, Change, Page, Sheet, Source, Step, Totals

LEAST_SAMPLE = 500  # tokens
LEAST_THINKING = 200
RESULTS = ("results", "rereads")


class Bill(Struct, frozen=True):
    """One request, as it was billed."""

    request: int
    at: float
    model: str
    source: Source
    usage: Usage
    dollars: float | None
    prices: Prices  # only their ratios count
    miss: str = ""
    estimated: bool = False
    scale: float | None = None  # the provider's tokens for each of ours, if part of the prompt is unknown to us


class Rates(NamedTuple):
    """Dollars for one token of a request."""

    cached: float
    fresh: float
    output: float
    hour: float  # what keeping a written token for an hour would add
    kept_an_hour: bool = False


def rates_of(bill: Bill) -> Rates:
    """They add up to the bill. A request's row says neither its tier nor how long its writes were kept."""
    usage = bill.usage
    prices = bill.prices if bill.prices.cost(usage) else Prices()  # a policy may have made the model free since
    listed = prices.cost(usage)
    if not bill.dollars or not listed:
        return Rates(0, 0, 0, 0)
    dearer = max(0, prices.long_write - prices.cache_write) * usage.cache_write / 1e6
    surplus = bill.dollars - listed
    kept_longer = surplus if 1e-12 < surplus <= dearer * 1.001 else 0
    factor = (bill.dollars - kept_longer) / listed / 1e6
    cached = prices.cache_read * factor
    output = prices.output * factor
    uncached = usage.prompt - usage.cache_read
    fresh = (bill.dollars - cached * usage.cache_read - output * usage.output) / uncached if uncached > 0 else cached
    kept_an_hour = kept_longer > dearer * 0.999
    hour = 0 if kept_an_hour else (dearer * factor * 1e6 - kept_longer) / (usage.cache_write or 1)
    return Rates(cached, fresh, output, hour, kept_an_hour)


def log_scale(growths: Iterable[tuple[Sequence[Message], int]]) -> float:
    """The provider's tokens for each of ours, from the messages of each step and how much they grew its prompt.

    A log lacks part of every prompt, so the totals cannot tell. Replies are left out: theirs are the provider's counts.
    """
    samples = []
    for messages, growth in growths:
        tokens = sum(message.tokens for message in messages)
        replied = sum(message.tokens for message in messages if message.role == "assistant")
        if tokens >= LEAST_SAMPLE and replied < tokens / 4 and LOWEST_SCALE <= growth / tokens <= HIGHEST_SCALE:
            samples.append((growth / tokens, tokens))
    samples.sort()
    half = sum(tokens for _, tokens in samples) / 2
    weights = accumulate(tokens for _, tokens in samples)
    return next((ratio for (ratio, _), weight in zip(samples, weights, strict=True) if weight >= half), 1.0)


class Books:
    """One session's sheets."""

    def __init__(self) -> None:
        self._pages: dict[tuple[int, str, Source], Page] = {}
        self.thoughts: dict[Place, float] = {}  # the tokens of those whose stored count is on the provider's scale
        self.noted: set[int] = set()  # items

    def enter(self, bill: Bill) -> Page:
        key = int(bill.at // QUARTER) * QUARTER, bill.model, bill.source
        page = self._pages.get(key) or self._pages.setdefault(key, Page(*key))
        usage = bill.usage
        used = bool(usage.prompt)
        counts = usage.prompt, usage.cache_read, usage.output, used and bill.dollars is None, used and bill.estimated
        page.sheet.totals.add(Totals(bill.dollars or 0, 1, *counts))
        return page

    def charge_whole(self, bill: Bill, account: Account) -> None:
        self.enter(bill).charge(account, bill.usage.prompt + bill.usage.output, bill.dollars or 0)

    def sheets(self) -> list[Sheet]:
        return [page.sheet for _, page in sorted(self._pages.items())]


class Charger:
    """Takes one branch's requests in order. Call `close` after the last."""

    def __init__(self, books: Books, causes: Causes) -> None:
        self.books = books
        self._causes = causes
        self.prompt = Prompt(causes, books.thoughts)
        self._last: Bill | None = None
        self._scale = 1.0
        self._unrecorded = 0.0
        self._kept_an_hour = False
        self._held = defaultdict[Account, float](float)  # tokens on our scale
        self._local = 0.0
        # What each token that is held has run up since the page was opened. So a request costs us only its new items.
        self._page: Page | None = None
        self._owed = 0.0
        self._carried = 0.0

    def assume(self, bill: Bill, head: Sequence[Definition], sent: Sent) -> None:
        """Start from a request of another branch, which is charged there."""
        for item in self.prompt.follow(head, sent)[0]:
            self._held[item.account] += item.tokens
            self._local += item.tokens
        self._measure(bill, self._local)
        self._last = bill

    def charge(
        self, bill: Bill, head: Sequence[Definition], sent: Sent, reply: Sequence[Message], pruned: set[str]
    ) -> None:
        """`pruned` has the calls whose results the client has cleared since the last request, as a log tells it."""
        page = self.books.enter(bill)
        if page is not self._page:
            self.close()
            self._page = page
        head_before = self.prompt.head
        came, went = self.prompt.follow(head, sent)
        if pruned:
            went += self.prompt.drop(lambda item: _is_result_of(item, pruned) and item not in came)
        if not went and self._lost_thinking(bill, came):
            went += self.prompt.drop(lambda item: item.account == THINKING and item not in came)
        for item in went:
            self._hold(page, item.account, -item.tokens)
        unrecorded_before = self._unrecorded if self._last else bill.usage.prompt
        self._measure(bill, self._local + sum(item.tokens for item in came))
        old_unrecorded = min(unrecorded_before, self._unrecorded)
        kept = old_unrecorded + (self._local + reworded(came, went)) * self._scale if went else bill.usage.prompt
        rates = rates_of(bill)
        rebuilt = self._charge_miss(page, bill, rates, kept, head_before, went)
        self._charge_prompt(page, bill, rates, bill.usage.cache_read + rebuilt, old_unrecorded, came)
        self._charge_output(page, bill, rates, reply)
        if bill.usage.cache_write:
            self._kept_an_hour = rates.kept_an_hour
        self._last = bill

    def close(self) -> None:
        if page := self._page:
            for account, tokens in self._held.items():
                page.charge(account, tokens * self._carried, tokens * self._owed)
        self._held = defaultdict(float, {account: tokens for account, tokens in self._held.items() if tokens > 1e-6})
        self._owed = 0
        self._carried = 0

    def _hold(self, page: Page, account: Account, tokens: float, billed: float = 0, dollars: float = 0) -> None:
        """From now on, and with `billed` tokens and `dollars` for this request. Negative `tokens` leave the prompt."""
        self._held[account] += tokens
        self._local += tokens
        page.charge(account, billed - tokens * self._carried, dollars - tokens * self._owed)

    def _measure(self, bill: Bill, local: float) -> None:
        self._scale = min(bill.usage.prompt / max(local, 1), bill.scale or HIGHEST_SCALE)
        self._unrecorded = max(0, bill.usage.prompt - local * self._scale)

    def _lost_thinking(self, bill: Bill, came: Sequence[Item]) -> bool:
        """Many models are not shown the thinking of earlier turns. The prompt then falls short by about that much."""
        thinking = self._held.get(THINKING, 0) * self._scale
        if not self._last or thinking < LEAST_THINKING or not any(item.account.cause == "user" for item in came):
            return False
        expected = self._last.usage.prompt + sum(item.tokens for item in came) * self._scale
        thinking += sum(item.tokens for item in came if item.account == THINKING) * self._scale
        return expected - bill.usage.prompt > thinking / 2

    def _charge_miss(
        self, page: Page, bill: Bill, rates: Rates, kept: float, head: Sequence[Definition], went: Sequence[Item]
    ) -> float:
        """Returns how many tokens were sent before and yet were not read from the cache."""
        last = self._last
        rebuilt = max(0, min(last.usage.prompt, kept) - bill.usage.cache_read) if last and bill.miss else 0
        written = bill.usage.cache_write
        if last and rebuilt:
            pause = max(0, bill.at - last.at)
            change = None
            if bill.miss in ("client", "provider"):
                switch = Change("model", (bill.model,), (last.model,))
                change = change_between(head, self.prompt.head, went) if last.model == bill.model else switch
            account = Account("rebuilds", self._reason(bill, pause, change), change.what if change else "")
            edited = first_edited(went) if account.detail == "history" else None
            page.charge(account, 0, rebuilt * (rates.fresh - rates.cached))
            page.note(account, Step(bill.at, bill.request, round(rebuilt), edited, pause, change))
            written = max(0, written - round(rebuilt)) if account.name == "pause" else written
        page.sheet.hour_cost += written * rates.hour
        return rebuilt

    def _reason(self, bill: Bill, pause: float, change: Change | None) -> str:
        if bill.miss == "expiry" and pause > HOUR:
            return "break"
        # A log tells the cache's life only in the calls that write to it.
        if bill.miss == "expiry" and not self._kept_an_hour:
            return "pause"
        if bill.miss == "revision":
            return "revision"
        if change:
            return "client"
        return "unknown" if bill.scale or bill.miss == "client" else "provider"

    def _charge_prompt(
        self, page: Page, bill: Bill, rates: Rates, cached: float, old_unrecorded: float, came: Sequence[Item]
    ) -> None:
        position = 0.0

        def price(tokens: float) -> float:
            nonlocal position
            cheap = min(max(cached - position, 0), tokens)
            position += tokens
            return cheap * rates.cached + (tokens - cheap) * rates.fresh

        unrecorded = price(old_unrecorded)
        self._owed += price(self._local * self._scale) / self._local if self._local > 1e-6 else 0
        self._carried += self._scale
        for item in came:
            tokens = item.tokens * self._scale
            self._hold(page, item.account, item.tokens, tokens, price(tokens))
            if item.account.cause in RESULTS:
                self._note_result(page, bill, item)
        if self._unrecorded > 1e-6:
            page.charge(UNRECORDED, self._unrecorded, unrecorded + price(self._unrecorded - old_unrecorded))
        self._note_servers(page, bill)

    def _note_result(self, page: Page, bill: Bill, item: Item) -> None:
        """Once, however many branches carry it."""
        if item.place and item.part and item.part.kind == "result" and item.part.item not in self.books.noted:
            self.books.noted.add(item.part.item)
            command = label(self._causes.command_lines.get(item.place, ""), SHOWN_CHARS)
            tokens = round(item.tokens * self._scale)
            page.note(item.account, Step(bill.at, bill.request, tokens, item.place[0], command=command))

    def _note_servers(self, page: Page, bill: Bill) -> None:
        sizes = defaultdict[str, int](int)
        for each in self.prompt.head:
            if each.account.cause == "mcp":
                sizes[each.account.name] += each.tokens
        for server, tokens in sizes.items():
            page.note(Account("mcp", server), Step(bill.at, bill.request, round(tokens * self._scale)))

    def _charge_output(self, page: Page, bill: Bill, rates: Rates, reply: Sequence[Message]) -> None:
        output = bill.usage.output
        parts = {(m.seq, number): part for m in reply for number, part in enumerate(m.parts)}
        thought = next((place for place, part in parts.items() if part.kind == "thinking"), None)
        if thought and sum(part.tokens for part in parts.values()) == output:  # see `items.price_reasoning`
            self.books.thoughts[thought] = max(0, parts[thought].tokens - output + output / (bill.scale or 1))
        sizes = {place: self.books.thoughts.get(place, part.tokens) for place, part in parts.items()}
        if not (whole := sum(sizes.values())):
            page.charge(Account("output"), output, output * rates.output)
        for place, part in parts.items() if whole else ():
            tokens = output * sizes[place] / whole
            page.charge(written_as(part), tokens, tokens * rates.output)


def _is_result_of(item: Item, calls: set[str]) -> bool:
    return item.account.cause in RESULTS and item.part is not None and item.part.call in calls
