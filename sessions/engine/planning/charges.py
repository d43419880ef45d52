"""Sharing out each request's bill among the things that it carried and the things that the model wrote.

A prompt is billed by position: what the cache held is cheap, and the rest is dear. So an item is charged the full price
once and the cache's price for every later request. What a miss adds to that is charged to the miss.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, zip_longest
from typing import Literal, NamedTuple

from msgspec import Struct, field

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import HIGHEST_SCALE, HOUR, LOWEST_SCALE, Usage
from sessions.engine.history.ledger import Section
from sessions.engine.history.messages import Message, clean, label
from sessions.engine.history.surface import Piece, Surface
from sessions.engine.planning.causes import Account, Causes, Place

QUARTER = 900  # seconds; every time zone's midnight is at a multiple of it
MOST_STEPS = 3
SHOWN_CHARS = 120
LEAST_SAMPLE = 500  # tokens
LEAST_THINKING = 200
THINKING = Account("thinking", "carried")
UNRECORDED = Account("unrecorded")


@dataclass(frozen=True)
class Change:
    """What the client did to a prompt that the cache held."""

    what: Literal["model", "tools", "system", "history"]
    added: tuple[str, ...] = ()  # the model, tools' names, or the first line of the system prompt that differs
    removed: tuple[str, ...] = ()
    altered: tuple[str, ...] = ()  # tools whose definitions differ. With none of the three, only the order does.


class Step(Struct, frozen=True, omit_defaults=True):
    """Where an item entered the prompt, or where the cache missed."""

    at: float
    request: int
    tokens: int
    seq: int | None = None  # of the item's message, or of the one that the client changed
    pause: float = 0  # seconds
    change: Change | None = None
    command: str = ""  # the start of the line that printed it


class Line(Struct, array_like=True, omit_defaults=True, gc=False):
    account: Account
    dollars: float = 0
    tokens: float = 0  # summed over the requests that carried them
    count: int = 0  # items that entered the prompt, or misses
    size: float = 0  # their tokens, counted once
    steps: list[Step] = []  # the largest of them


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

    def add(self, other: "Totals") -> None:
        self.dollars += other.dollars
        self.calls += other.calls
        self.sent += other.sent
        self.cached += other.cached
        self.output += other.output
        self.unpriced += other.unpriced
        self.estimated += other.estimated


class Sheet(Struct, array_like=True):
    """A session's charges for one model in a quarter of an hour."""

    start: int
    model: str
    totals: Totals = field(default_factory=Totals)
    lines: list[Line] = []
    hour_cost: float = 0  # what keeping the cache for an hour would have added to its writes


class Bill(Struct, frozen=True):
    """One request, as it was billed."""

    request: int
    at: float
    model: str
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


class Item(Struct, frozen=True, gc=False):
    account: Account
    tokens: float
    seq: int | None = None
    call: str = ""
    command: str = ""


class Definition(NamedTuple):
    """A block of a request's head."""

    account: Account
    tokens: int
    tool: str
    text: str


def rates_of(bill: Bill) -> Rates:
    """They add up to the bill. A request's row says neither its tier nor how long its writes were kept."""
    usage = bill.usage
    prices = bill.prices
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


class Page:
    """A sheet that is being written."""

    def __init__(self, start: int, model: str) -> None:
        self.sheet = Sheet(start, model)
        self._lines: dict[Account, Line] = {}

    def line(self, account: Account) -> Line:
        if (line := self._lines.get(account)) is None:
            line = self._lines[account] = Line(account)
            self.sheet.lines.append(line)
        return line

    def charge(self, account: Account, tokens: float, dollars: float) -> None:
        line = self.line(account)
        line.tokens += tokens
        line.dollars += dollars

    def note(self, account: Account, step: Step) -> None:
        line = self.line(account)
        line.count += 1
        line.size += step.tokens
        if len(line.steps) < MOST_STEPS or step.tokens > line.steps[-1].tokens:
            line.steps = sorted([*line.steps, step], key=lambda each: -each.tokens)[:MOST_STEPS]


class Books:
    """One session's sheets."""

    def __init__(self) -> None:
        self._pages: dict[tuple[int, str], Page] = {}
        self.thoughts: dict[Place, float] = {}  # the tokens of those whose stored count is on the provider's scale

    def enter(self, bill: Bill) -> Page:
        key = int(bill.at // QUARTER) * QUARTER, bill.model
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


class Prompt:
    """What one branch's latest request carried. Following a request that extends the last takes only what is new."""

    def __init__(self, causes: Causes, thoughts: dict[Place, float]) -> None:
        self.causes = causes
        self.thoughts = thoughts
        self.head: Sequence[Definition] = ()
        self.items: dict[Hashable, Item] = {}
        self._surface: Surface | None = None
        self._pieces = 0
        self._gone: set[Hashable] = set()  # still in history, but no longer billed

    def follow(self, head: Sequence[Definition], surface: Surface) -> tuple[list[Item], list[Item]]:
        """Returns the items that came and those that went."""
        extends = surface is self._surface and head is self.head
        before = self.items
        if extends:
            found = self._of_pieces(surface, surface.pieces[self._pieces :])
        else:
            self.items = {}
            found = chain(self._of_head(head, surface), self._of_pieces(surface, surface.pieces))
        came = []
        for key, item in found:
            if key not in self._gone:
                came += [] if key in before else [item]
                self.items[key] = before.get(key, item)
        self.head = head
        self._surface = surface
        self._pieces = len(surface.pieces)
        return came, [] if extends else [item for key, item in before.items() if key not in self.items]

    def drop(self, items: Iterable[Item]) -> list[Item]:
        unwanted = set(items)
        keys = [key for key, item in self.items.items() if item in unwanted]
        self._gone.update(keys)
        return [self.items.pop(key) for key in keys]

    def _of_head(self, head: Sequence[Definition], surface: Surface) -> Iterator[tuple[Hashable, Item]]:
        seen = Counter[str]()
        for each in head:
            seen[each.text] += 1
            yield (each.text, seen[each.text]), Item(each.account, each.tokens)
        if tools := surface.ledger.tools:
            yield "tools", Item(Account("foldctl", "tools"), tools.tokens)

    def _of_pieces(self, surface: Surface, pieces: Sequence[Piece]) -> Iterator[tuple[Hashable, Item]]:
        for piece in pieces:
            if (message := piece.message) is None:
                name = "folds" if isinstance(piece.ours, Section) else "notes"
                yield piece.ours, Item(Account("foldctl", name), piece.tokens)
                continue
            shown = surface.shown(piece)
            for number, part in enumerate(message.parts):
                if piece.rewrite is None or part in shown:
                    place = message.seq, number
                    tokens = self.thoughts.get(place, part.tokens)
                    command = self.causes.command_lines.get(place, "")[:SHOWN_CHARS]
                    yield place, Item(self._account(message, place), tokens, message.seq, part.call, command)
            if piece.rewrite and (placeholders := piece.tokens - sum(part.tokens for part in shown)):
                yield (message.seq, piece.rewrite), Item(Account("foldctl", "notes"), placeholders)

    def _account(self, message: Message, place: Place) -> Account:
        """A read that was needed, since the earlier copy had left the prompt, is a tool's output like any other."""
        for copy in self.causes.copies(place):
            if copy.earlier in self.items:
                return Account("rereads", copy.path)
        return self.causes.account(message, place)


class Charger:
    """Takes one branch's requests in order. Call `close` after the last."""

    def __init__(self, books: Books, causes: Causes) -> None:
        self.books = books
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

    def assume(self, bill: Bill, head: Sequence[Definition], surface: Surface) -> None:
        """Start from a request of another branch, which is charged there."""
        for item in self.prompt.follow(head, surface)[0]:
            self._held[item.account] += item.tokens
            self._local += item.tokens
        self._measure(bill, self._local)
        self._last = bill

    def charge(
        self, bill: Bill, head: Sequence[Definition], surface: Surface, reply: Sequence[Message], pruned: set[str]
    ) -> None:
        """`pruned` has the calls whose results the client has cleared since the last request, as a log tells it."""
        page = self.books.enter(bill)
        if page is not self._page:
            self.close()
            self._page = page
        head_before = self.prompt.head
        came, went = self.prompt.follow(head, surface)
        if pruned:
            results = (item for item in self.prompt.items.values() if item.account.cause in ("results", "rereads"))
            went += self.prompt.drop({item for item in results if item.call in pruned} - set(came))
        if not went and self._lost_thinking(bill, came):
            went += self.prompt.drop(
                {item for item in self.prompt.items.values() if item.account == THINKING} - set(came)
            )
        for item in went:
            self._hold(page, item.account, -item.tokens)
        unrecorded_before = self._unrecorded if self._last else bill.usage.prompt
        self._measure(bill, self._local + sum(item.tokens for item in came))
        old_unrecorded = min(unrecorded_before, self._unrecorded)
        old = old_unrecorded + self._local * self._scale
        rates = rates_of(bill)
        rebuilt = self._charge_miss(page, bill, rates, old if went else bill.usage.prompt, head_before, went)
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

    def _hold(self, page: Page, account: Account, tokens: float) -> None:
        self._held[account] += tokens
        self._local += tokens
        page.charge(account, -tokens * self._carried, -tokens * self._owed)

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
            change = None if bill.miss in ("expiry", "revision") else _change(last, bill, head, self.prompt.head, went)
            account = Account("rebuilds", self._reason(bill, pause, change), change.what if change else "")
            edited = next((item.seq for item in went if item.seq is not None and account.detail == "history"), None)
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
            self._hold(page, item.account, item.tokens)
            page.charge(item.account, tokens, price(tokens))
            if item.account.cause in ("results", "rereads"):
                page.note(
                    item.account, Step(bill.at, bill.request, round(tokens), item.seq, command=clean(item.command))
                )
        if self._unrecorded > 1e-6:
            page.charge(UNRECORDED, self._unrecorded, unrecorded + price(self._unrecorded - old_unrecorded))
        self._note_servers(page, bill)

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
            account = Account("thinking", "written") if part.kind == "thinking" else Account("output", label(part.tool))
            page.charge(account, tokens, tokens * rates.output)


def _change(
    last: Bill, bill: Bill, before: Sequence[Definition], after: Sequence[Definition], went: Sequence[Item]
) -> Change | None:
    """The first difference in the order in which a cache reads: the model, tools, the system prompt, messages."""
    if last.model != bill.model:
        return Change("model", (bill.model,), (last.model,))
    old, new = ({each.tool: each.text for each in head if each.tool} for head in (before, after))
    if list(old.items()) != list(new.items()):
        added = tuple(label(name) for name in new if name not in old)
        removed = tuple(label(name) for name in old if name not in new)
        return Change("tools", added, removed, tuple(label(n) for n in new if old.get(n, new[n]) != new[n]))
    texts = ("\n".join(each.text for each in head if not each.tool).split("\n") for head in (before, after))
    for was, now in zip_longest(*texts):
        if was != now:
            return Change("system", *_differing(now or "", was or ""))
    edited = any(item.seq is not None and item.account != THINKING for item in went)
    return Change("history") if edited else None


def _differing(*lines: str) -> list[tuple[str, ...]]:
    """Of each line, a stretch around the first place where they differ."""
    same = next((n for n, chars in enumerate(zip(*lines, strict=False)) if len(set(chars)) > 1), min(map(len, lines)))
    start = max(0, same - 60)
    return [("…" * (start > 0) + label(line[start:], SHOWN_CHARS),) if line else () for line in lines]
