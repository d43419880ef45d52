"""Sharing out each request's bill among the things that it carried and the things that the model wrote.

A prompt is billed by position: what the cache held is cheap, and the rest is dear. So an item is charged the full price
once and the cache's price for every later request. What a miss adds to that is charged to the miss.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import structs

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import HIGHEST_SCALE, HOUR, LOWEST_SCALE
from sessions.engine.history.messages import Message, label
from sessions.engine.insights import prompts
from sessions.engine.insights.causes import THINKING, UNRECORDED, Account, Causes, Place, written_as
from sessions.engine.insights.playback import Bill, Sent
from sessions.engine.insights.prompts import SHOWN_CHARS, Definition, Prompt, PromptItem
from sessions.engine.insights.sheets import QUARTER, ClientChange, Occurrence, Sheet, Source, Totals

LEAST_SAMPLE = 500  # tokens; in a smaller step, the framing of messages outweighs the difference between tokenizers
LEAST_THINKING = 200  # tokens; a smaller shortfall cannot be told from an error in our count
NEGLIGIBLE = 1e-6  # tokens; what rounding leaves when fractions are added and taken away
RESULTS = ("results", "rereads")


class TokenPrices(NamedTuple):
    """Dollars for one token of a request."""

    cached: float = 0
    fresh: float = 0
    output: float = 0
    hour: float = 0  # what keeping a written token for an hour would add


def token_prices(bill: Bill) -> TokenPrices:
    """Returns the prices of the request's tokens. They add up to its stored cost even if the price list has changed."""
    usage = bill.usage
    prices = bill.prices if bill.prices.cost(usage) else Prices()
    if not bill.cost or not prices.cost(usage):
        return TokenPrices()
    prices = prices.times(bill.cost / prices.cost(usage))
    uncached = structs.replace(usage, prompt=usage.prompt - usage.cache_read, cache_read=0, output=0)
    fresh = prices.cost(uncached) / uncached.prompt if uncached.prompt else prices.cache_read / 1e6
    for_an_hour = prices.cost(structs.replace(usage, long_write=usage.cache_write))
    hour = max(0, for_an_hour - prices.cost(usage)) / (usage.cache_write or 1)
    return TokenPrices(prices.cache_read / 1e6, fresh, prices.output / 1e6, hour)


def log_scale(growths: Iterable[tuple[Sequence[Message], int]]) -> float:
    """Returns the provider's tokens for each of ours: the weighted median of how much each step grew the prompt.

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


class SessionCharges:
    """The sheets of one session, and what its branches must agree on while they are charged."""

    def __init__(self) -> None:
        self._sheets: dict[tuple[int, str, Source], Sheet] = {}
        self.thoughts: dict[Place, float] = {}  # the tokens of those whose stored count is on the provider's scale
        self.noted: set[int] = set()  # the items that have been noted as results

    def enter(self, bill: Bill) -> Sheet:
        """Add the request to the totals of its sheet, and return that sheet."""
        source: Source = "imported" if bill.imported else "live"
        key = int(bill.at // QUARTER) * QUARTER, bill.model, source
        sheet = self._sheets.get(key) or self._sheets.setdefault(key, Sheet(*key))
        used = bool(bill.prompt)
        counts = bill.prompt, bill.usage.cache_read, bill.output, used and bill.cost is None, used and bill.estimated
        sheet.totals.add(Totals(bill.cost or 0, 1, *counts))
        return sheet

    def charge_whole(self, bill: Bill, account: Account) -> None:
        self.enter(bill).charge(account, bill.prompt + bill.output, bill.cost or 0)

    def sheets(self) -> list[Sheet]:
        return [sheet for _, sheet in sorted(self._sheets.items())]


class Charger:
    """Charges one branch's requests to accounts. Give them in order, and call `close` after the last."""

    def __init__(self, charges: SessionCharges, causes: Causes) -> None:
        self.charges = charges
        self._causes = causes
        self.prompt = Prompt(causes, charges.thoughts)
        self._last: Bill | None = None
        self._scale = 1.0
        self._unrecorded = 0.0  # tokens of the prompt that no stored item accounts for
        self._kept_an_hour = False
        self._held = defaultdict[Account, float](float)  # tokens on our scale
        self._local = 0.0  # their sum
        self._sheet = Sheet(0, "", "live")  # discarded at the first request
        # Running sums for one held token since the sheet was opened, so that a request need visit only its new items.
        self._owed = 0.0  # dollars
        self._carried = 0.0  # the provider's tokens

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
        """Charge the next request. `pruned` has the calls whose results a log says were cleared since the last."""
        sheet = self.charges.enter(bill)
        if sheet is not self._sheet:
            self.close()
            self._sheet = sheet
        head_before = self.prompt.head
        came, went = self.prompt.follow(head, sent)
        if pruned:
            went += self.prompt.drop(lambda item: _is_result_of(item, pruned) and item not in came)
        if not went and self._lost_thinking(bill, came):
            went += self.prompt.drop(lambda item: item.account == THINKING and item not in came)
        for item in went:
            self._hold(item.account, -item.tokens)
        unrecorded_before = self._unrecorded if self._last else bill.prompt
        self._measure(bill, self._local + sum(item.tokens for item in came))
        old_unrecorded = min(unrecorded_before, self._unrecorded)
        kept = old_unrecorded + (self._local + prompts.reworded(came, went)) * self._scale if went else bill.prompt
        prices = token_prices(bill)
        rebuilt = self._charge_miss(bill, prices, kept, head_before, went)
        self._charge_prompt(bill, prices, bill.usage.cache_read + rebuilt, old_unrecorded, came)
        self._charge_output(bill, prices, reply)
        if bill.cache_write:
            self._kept_an_hour = bill.prices.writes_for_an_hour(bill.usage)
        self._last = bill

    def close(self) -> None:
        for account, tokens in self._held.items():
            self._sheet.charge(account, tokens * self._carried, tokens * self._owed)
        remaining = {account: tokens for account, tokens in self._held.items() if tokens > NEGLIGIBLE}
        self._held = defaultdict(float, remaining)
        self._owed = 0
        self._carried = 0

    def _hold(self, account: Account, tokens: float, billed: float = 0, dollars: float = 0) -> None:
        """Add `tokens` to the prompt, or remove them if negative. `billed` and `dollars` are for this request."""
        self._held[account] += tokens
        self._local += tokens
        self._sheet.charge(account, billed - tokens * self._carried, dollars - tokens * self._owed)

    def _measure(self, bill: Bill, local: float) -> None:
        self._scale = min(bill.prompt / max(local, 1), bill.scale or HIGHEST_SCALE)
        self._unrecorded = max(0, bill.prompt - local * self._scale)

    def _lost_thinking(self, bill: Bill, came: Sequence[PromptItem]) -> bool:
        """Whether the prompt fell short by about its thinking, as when a model is not shown earlier turns'."""
        thinking = self._held.get(THINKING, 0) * self._scale
        if not self._last or thinking < LEAST_THINKING or not any(item.account.cause == "user" for item in came):
            return False
        expected = self._last.prompt + sum(item.tokens for item in came) * self._scale
        thinking += sum(item.tokens for item in came if item.account == THINKING) * self._scale
        return expected - bill.prompt > thinking / 2

    def _charge_miss(
        self, bill: Bill, prices: TokenPrices, kept: float, head: Sequence[Definition], went: Sequence[PromptItem]
    ) -> float:
        """Returns how many tokens were sent before and yet were not read from the cache."""
        last = self._last
        rebuilt = 0.0
        if last and bill.miss:
            rebuilt = max(0, min(last.prompt, kept) - bill.usage.cache_read)
        written = bill.cache_write
        if last and rebuilt:
            pause = max(0, bill.at - last.at)
            change = None
            if bill.miss in ("client", "provider"):
                change = ClientChange("model", (bill.model,), (last.model,))
                if last.model == bill.model:
                    change = prompts.change_between(head, self.prompt.head, went)
            account = Account("rebuilds", self._reason(bill, pause, change), change.what if change else "")
            edited = prompts.first_edited(went) if account.detail == "history" else None
            self._sheet.charge(account, 0, rebuilt * (prices.fresh - prices.cached))
            self._sheet.note(account, Occurrence(bill.at, bill.pk, round(rebuilt), edited, pause, change))
            if account.name == "pause":
                written = max(0, written - round(rebuilt))
        self._sheet.hour_cost += written * prices.hour
        return rebuilt

    def _reason(self, bill: Bill, pause: float, change: ClientChange | None) -> str:
        if bill.miss == "expiry" and pause > HOUR:
            return "break"
        # A log tells the cache's life only in the calls that write to it.
        if bill.miss == "expiry" and not self._kept_an_hour:
            return "pause"
        if bill.miss == "revision":
            return "revision"
        if change:
            return "client"
        if bill.scale or bill.miss == "client":
            return "unknown"
        return "provider"

    def _charge_prompt(
        self, bill: Bill, prices: TokenPrices, cached: float, old_unrecorded: float, came: Sequence[PromptItem]
    ) -> None:
        position = 0.0

        def price(tokens: float) -> float:
            nonlocal position
            cheap = min(max(cached - position, 0), tokens)
            position += tokens
            return cheap * prices.cached + (tokens - cheap) * prices.fresh

        unrecorded = price(old_unrecorded)
        if self._local > NEGLIGIBLE:
            self._owed += price(self._local * self._scale) / self._local
        self._carried += self._scale
        for item in came:
            tokens = item.tokens * self._scale
            self._hold(item.account, item.tokens, tokens, price(tokens))
            if item.account.cause in RESULTS:
                self._note_result(bill, item)
        if self._unrecorded > NEGLIGIBLE:
            self._sheet.charge(UNRECORDED, self._unrecorded, unrecorded + price(self._unrecorded - old_unrecorded))
        self._note_servers(bill)

    def _note_result(self, bill: Bill, item: PromptItem) -> None:
        """Note a tool result's entry into the prompt, once however many branches carry it."""
        if item.place and item.part and item.part.kind == "result" and item.part.item not in self.charges.noted:
            self.charges.noted.add(item.part.item)
            command = label(self._causes.command_lines.get(item.place, ""), SHOWN_CHARS)
            tokens = round(item.tokens * self._scale)
            self._sheet.note(item.account, Occurrence(bill.at, bill.pk, tokens, item.place[0], command=command))

    def _note_servers(self, bill: Bill) -> None:
        sizes = defaultdict[str, int](int)
        for each in self.prompt.head:
            if each.account.cause == "mcp":
                sizes[each.account.name] += each.tokens
        for server, tokens in sizes.items():
            self._sheet.note(Account("mcp", server), Occurrence(bill.at, bill.pk, round(tokens * self._scale)))

    def _charge_output(self, bill: Bill, prices: TokenPrices, reply: Sequence[Message]) -> None:
        output = bill.output
        parts = {(m.seq, number): part for m in reply for number, part in enumerate(m.parts)}
        thought = next((place for place, part in parts.items() if part.kind == "thinking"), None)
        if thought and sum(part.tokens for part in parts.values()) == output:  # see `items.price_reasoning`
            self.charges.thoughts[thought] = max(0, parts[thought].tokens - output + output / (bill.scale or 1))
        sizes = {place: self.charges.thoughts.get(place, part.tokens) for place, part in parts.items()}
        if not (whole := sum(sizes.values())):
            self._sheet.charge(Account("output"), output, output * prices.output)
            return
        for place, part in parts.items():
            tokens = output * sizes[place] / whole
            self._sheet.charge(written_as(part), tokens, tokens * prices.output)


def _is_result_of(item: PromptItem, calls: set[str]) -> bool:
    return item.account.cause in RESULTS and item.part is not None and item.part.call in calls
