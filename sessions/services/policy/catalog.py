"""Models' windows and prices, from genai-prices, which works offline."""

import re
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import structs

from sessions import vocab
from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.policy import Policy

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_worked_out: dict[tuple[str, str, int, bool], Prices] = {}
TAKES_IMAGES = re.compile(r"claude|gemini|gpt-(?:4o|4\.1|[5-9])|\bo[34]\b|vision|-vl\b")


def warm_up() -> None:
    """Load the tables now, not during somebody's first request."""
    window("claude")
    with suppress(vocab.NoMeter):  # each fold that this prevents says so
        vocab.encoding()


def window(model: str) -> int | None:
    return info.context_window if (info := _model(model)) else None


@lru_cache(maxsize=512)
def _model(model: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(input_tokens=1), model).model
    except LookupError:
        return None


def prices(model: str, policy: Policy, prompt: int, at: float, cache_ttl: float = 300) -> Prices:
    listed = _listed(model, prompt, int(at // 1800), cache_ttl == 3600)
    own = policy.price_input, policy.price_output, policy.price_cache_read, policy.price_cache_write
    if own == (None,) * 4:
        return listed
    if policy.price_input is not None and not listed.known:
        listed = Prices(*(ratio * policy.price_input for ratio in structs.astuple(listed)[:4]), known=True)  # type: ignore[misc]
    if policy.price_input is not None:
        listed = structs.replace(listed, long_write=Prices().long_write * policy.price_input)
    if policy.price_cache_write is not None:  # one price for every write
        listed = structs.replace(listed, long_write=policy.price_cache_write, short_write=None)
    overrides = zip(("input", "output", "cache_read", "cache_write"), own, strict=True)
    return structs.replace(listed, **{name: price for name, price in overrides if price is not None})


def takes_images(model: str, policy: Policy) -> bool:
    return bool(TAKES_IMAGES.search(model)) if policy.takes_images is None else policy.takes_images


def _listed(model: str, prompt: int, half_hour: int, long_cache: bool) -> Prices:
    """Working prices out is slow, and they change only with the price list in force and the prompt's tier in it."""
    name, tiers = _price_list(model, half_hour)
    key = model, name, bisect_left(tiers, prompt), long_cache
    if (found := _worked_out.get(key)) is None:
        found = _work_out(model, max(prompt, 1), datetime.fromtimestamp(half_hour * 1800, UTC), long_cache)
        if found.known:
            _worked_out[key] = found
    return found


@lru_cache(maxsize=4096)
def _price_list(model: str, half_hour: int) -> tuple[str, list[int]]:
    """The list as text, and the prompt sizes above which its tiers start."""
    from genai_prices.types import TieredPrices

    info = _model(model)
    listed = vars(info.get_prices(datetime.fromtimestamp(half_hour * 1800, UTC))) if info else {}
    tiered = [price for price in listed.values() if isinstance(price, TieredPrices)]
    return repr(listed), sorted({tier.start for price in tiered for tier in price.tiers})


def _work_out(model: str, prompt: int, when: datetime, long_cache: bool) -> Prices:
    from genai_prices import Usage, calc_price

    if _model(model) is None:
        return Prices()

    def per_million(**usage: int) -> float:
        price = calc_price(Usage(input_tokens=prompt, **usage), model, genai_request_timestamp=when)
        return float(price.output_price if "output_tokens" in usage else price.input_price) * 1e6 / prompt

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
