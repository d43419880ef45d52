"""The providers' reports of usage, in a reply or in a log."""

from collections.abc import Callable, Iterable

from msgspec import structs

from sessions.engine.conditions.meter import Usage
from sessions.protocols.jsonbytes import Json

Count = Callable[[Json, str], int]  # reads one field; a log's reader is stricter than a reply's
ANTHROPIC = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
TIERS = ("fast", "ultrafast", "priority", "flex", "batch")
OWN_PASSES = ("message", "fallback_message")  # those that read the conversation and wrote the reply


def _counted(reported: Json, name: str) -> int:
    return count if isinstance(count := reported.get(name), int) else 0


def cache_apart(reported: Json | None, names: tuple[str, ...] = ANTHROPIC, count: Count = _counted) -> Usage:
    """Where the input count leaves out the cache. `names` are those of the input, reads, writes and output."""
    fresh, read, written, output = (count(reported or {}, name) for name in names)
    lives = (reported or {}).get("cache_creation")
    long_write = min(written, count(lives, "ephemeral_1h_input_tokens")) if isinstance(lives, dict) else None
    return Usage(fresh + read + written, read, written, output, long_write)


def tier(name: object) -> str:
    return str(name) if name in TIERS else ""


def at_tier(usage: Usage, name: str) -> Usage:
    """The usage at this tier, unless it names one itself."""
    if usage.tier or not name:
        return usage
    return structs.replace(usage, tier=name, passes=tuple(at_tier(each, name) for each in usage.passes))


def with_searches(usage: Usage, searches: int) -> Usage:
    if not searches:
        return usage
    return structs.replace(usage, passes=(*usage.billed, Usage(aside=True, searches=searches)))


def searches_among(items: Iterable[Json]) -> int:
    """The web searches in a Responses reply. Opening a page, or looking within one, has no fee."""
    calls = (item for item in items if item.get("type") == "web_search_call" and item.get("status") != "failed")
    return sum((call.get("action") or {}).get("type") == "search" for call in calls)


def _reported_searches(reported: Json, count: Count) -> int:
    tools = reported.get("server_tool_use")
    return count(tools, "web_search_requests") if isinstance(tools, dict) else 0


def anthropic(reported: Json | None, count: Count = _counted) -> Usage:
    reported = reported or {}
    return with_searches(_passes(reported, count), _reported_searches(reported, count))


def _passes(reported: Json, count: Count) -> Usage:
    """The top-level counts are sums over the model's own passes, and leave out an advisor's and a compaction's."""

    def read(figures: Json) -> Usage:
        return structs.replace(
            cache_apart(figures, count=count),
            tier=tier(reported.get("speed")) or tier(reported.get("service_tier")),
            us_only=reported.get("inference_geo") == "us",
        )

    total = read(reported)
    listed = reported.get("iterations")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    kinds = [entry.get("type") for entry in entries]
    if not entries or (kinds == ["message"] and total.prompt):
        return total
    fell_back = "fallback_message" in kinds
    passes = []
    for entry in entries:
        each = read(entry)
        if entry.get("type") not in OWN_PASSES:
            each = structs.replace(each, aside=True)
        if (each.aside or fell_back) and isinstance(entry.get("model"), str):
            each = structs.replace(each, model=entry["model"])
        if entry.get("type") == "advisor_message":  # the speed that a request asks for is its own model's
            each = structs.replace(each, tier=tier(reported.get("service_tier")))
        if each.output or not fell_back:  # a model that declines before it writes is not billed
            passes.append(each)
    own = [each for each in passes if not each.aside and each.prompt]
    if not own:
        asides = tuple(each for each in passes if each.aside)
        return structs.replace(total, passes=(total, *asides) if total.prompt else asides)
    return structs.replace(own[-1], output=sum(each.output for each in own), passes=tuple(passes))


def openai(response: Json, count: Count = _counted) -> Usage:
    """Of a whole response in either protocol. The second names for the cache are DeepSeek's and LiteLLM's."""
    reported = response.get("usage") or {}
    prompt, output = ("prompt", "completion") if "prompt_tokens" in reported else ("input", "output")
    details = reported.get(f"{prompt}_tokens_details") or {}
    usage = Usage(
        count(reported, f"{prompt}_tokens"),
        count(details, "cached_tokens") or count(reported, "prompt_cache_hit_tokens"),
        count(details, "cache_write_tokens") or count(reported, "cache_creation_input_tokens"),
        count(reported, f"{output}_tokens"),
        tier=tier(response.get("service_tier")),
    )
    return with_searches(usage, _reported_searches(reported, count) or searches_among(response.get("output") or ()))
