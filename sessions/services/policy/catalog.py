"""Models' windows and prices, from genai-prices, which works offline."""

import re
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

from msgspec import structs

from sessions import vocab
from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.policy import Policy
from sessions.services.policy.providers import Listing, Model, listings, premium

_worked_out: dict[tuple[Model, str, int, bool], Prices] = {}
TAKES_IMAGES = re.compile(r"claude|gemini|gpt-(?:4o|4\.1|[5-9])|\bo[34]\b|vision|-vl\b")
# Multiples of the standard price that genai-prices lacks. These fast modes have ended, but logs still hold them.
FORMER_TIERS = {("claude-opus-4-6", "fast"): 6.0, ("claude-opus-4-7", "fast"): 6.0}
US_ONLY = 1.1
DATE = r"-(?:\d{8}|\d{4}-\d\d-\d\d)"  # at the end of the name of a model's snapshot
# Above this prompt, these models bill the whole request at higher rates. genai-prices lacks that for some of them.
LONG_PROMPT = 200_000
DEARER_WHEN_LONG = re.compile(r"claude-sonnet-4(?:-0|[-.]5)?(?:-\d{8}|$)")
LONG_INPUT = 2.0
LONG_OUTPUT = 1.5


def warm_up() -> None:
    """Load the tables now, not during somebody's first request."""
    window(Model("claude"))
    with suppress(vocab.NoMeter):  # each fold that this prevents says so
        vocab.encoding()


def undated(name: str) -> str:
    return re.sub(f"{DATE}$", "", name)


def usual_names(names: Collection[str]) -> dict[str, str]:
    """Returns the name to list each model under: without its date, if that name is among them too."""
    return {name: undated(name) if undated(name) in names else name for name in names}


def window(model: Model) -> int | None:
    return next(filter(None, (listing.info.context_window for listing in listings(model))), None)


def cost(model: Model, policy: Policy, usage: Usage, at: float, cache_ttl: float = 300) -> float | None:
    """Dollars for all the passes of one call, or None if the model has no price."""
    total = 0.0
    for each in usage.billed:
        found = prices(model, policy, each.prompt, at, cache_ttl, each.tier)
        if not found.known:
            return None
        if each.model not in ("", model.name):  # the policy's prices are for the request's model
            other = prices(model._replace(name=each.model), Policy(), each.prompt, at, cache_ttl, each.tier)
            found = other if other.known else found
        total += found.cost(each) * (US_ONLY if each.us_only else 1)
        if each.searches:
            total += each.searches * _search_fee(model._replace(name=policy.same_as or model.name), at)
    return total


def _search_fee(model: Model, at: float) -> float:
    """Dollars for one web search by the provider, or 0 if no list has that."""
    when = datetime.fromtimestamp(at, UTC)
    fees = (getattr(each.info.get_prices(when), "web_searches_kcount", None) for each in listings(model))
    return float(next(filter(None, fees), 0)) / 1000


def prices(model: Model, policy: Policy, prompt: int, at: float, cache_ttl: float = 300, tier: str = "") -> Prices:
    listed = _listed(
        model._replace(name=policy.same_as or model.name), tier, prompt, int(at // 1800), cache_ttl == 3600
    )
    own = policy.price_input, policy.price_output, policy.price_cache_read, policy.price_cache_write
    if own == (None,) * 4:
        return listed
    if policy.price_input is not None and not listed.known:
        listed = structs.replace(listed.times(policy.price_input), known=True)
    if policy.price_input is not None:
        listed = structs.replace(listed, long_write=Prices().long_write * policy.price_input)
    if policy.price_cache_write is not None:  # one price for every write
        listed = structs.replace(listed, long_write=policy.price_cache_write, short_write=None)
    overrides = zip(("input", "output", "cache_read", "cache_write"), own, strict=True)
    return structs.replace(listed, **{name: price for name, price in overrides if price is not None})


def takes_images(model: str, policy: Policy) -> bool:
    if policy.takes_images is None:
        return bool(TAKES_IMAGES.search(policy.same_as or model))
    return policy.takes_images


def _listed(model: Model, tier: str, prompt: int, half_hour: int, long_cache: bool) -> Prices:
    """Working prices out is slow, and they change only with the price list in force and the prompt's band in it."""
    if not (entries := listings(model)):
        return Prices()
    name, bands = _price_list(model, tier, half_hour)
    key = model, name, bisect_left(bands, prompt), long_cache
    if (found := _worked_out.get(key)) is None:
        when = datetime.fromtimestamp(half_hour * 1800, UTC)
        found = _work_out(entries[0], tier, max(prompt, 1), when, long_cache)
        found = found.times(_unlisted_multiple(entries[0], tier, when) * premium(model))
        if found.known:
            _worked_out[key] = found
    if prompt > LONG_PROMPT and not bands and DEARER_WHEN_LONG.search(entries[0].info.id):
        return structs.replace(found.times(LONG_INPUT), output=found.output * LONG_OUTPUT)
    return found


def _variant(tier: str) -> dict[str, str]:
    """Each provider has its own word for a tier."""
    return dict.fromkeys(("service_tier", "speed", "processing"), tier) if tier else {}


@lru_cache(maxsize=4096)
def _price_list(model: Model, tier: str, half_hour: int) -> tuple[str, list[int]]:
    """The list as text, and the prompt sizes above which its dearer bands start."""
    from genai_prices.types import TieredPrices

    when = datetime.fromtimestamp(half_hour * 1800, UTC)
    listed = vars(listings(model)[0].info.get_prices(when, _variant(tier)))
    banded = [price for price in listed.values() if isinstance(price, TieredPrices)]
    return tier + repr(listed), sorted({band.start for price in banded for band in price.tiers})


def _work_out(listing: Listing, tier: str, prompt: int, when: datetime, long_cache: bool) -> Prices:
    import genai_prices

    def per_million(**counts: int) -> float:
        usage = genai_prices.Usage(input_tokens=prompt, **counts)
        price = listing.info.calc_price(
            usage, listing.provider, genai_request_timestamp=when, price_context=_variant(tier)
        )
        return float(price.output_price if "output_tokens" in counts else price.input_price) * 1e6 / prompt

    try:
        short = per_million(cache_write_tokens=prompt)
        long = per_million(cache_write_tokens=prompt, cache_write_1h_tokens=prompt)
        return Prices(
            input=per_million(),
            output=per_million(output_tokens=prompt),
            cache_read=per_million(cache_read_tokens=prompt),
            cache_write=long if long_cache else short,
            known=True,
            long_write=long,
            short_write=short,
        )
    except LookupError:
        return Prices()


def _unlisted_multiple(listing: Listing, tier: str, when: datetime) -> float:
    """The list dates a tier from the day that it was checked. Before then, the tier cost the same multiple."""
    variants = [each for each in listing.info.price_variants or () if each.when.items() <= _variant(tier).items()]
    if not variants:
        return FORMER_TIERS.get((listing.info.id, tier), 1)
    first_day = min(getattr(each.constraint, "start_date", date.min) for each in variants)
    if first_day <= when.date():
        return 1
    listed_at = datetime.combine(first_day, time.min, UTC)
    standard = _work_out(listing, "", 1, listed_at, long_cache=False).input
    return _work_out(listing, tier, 1, listed_at, long_cache=False).input / standard if standard else 1
