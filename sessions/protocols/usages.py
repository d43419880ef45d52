"""The providers' reports of usage, in a reply or in a log."""

from collections.abc import Callable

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


def anthropic(reported: Json | None, count: Count = _counted) -> Usage:
    """The top-level counts are sums over the model's own passes, and leave out an advisor's and a compaction's."""
    reported = reported or {}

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
    return Usage(
        count(reported, f"{prompt}_tokens"),
        count(details, "cached_tokens") or count(reported, "prompt_cache_hit_tokens"),
        count(details, "cache_write_tokens") or count(reported, "cache_creation_input_tokens"),
        count(reported, f"{output}_tokens"),
        tier=tier(response.get("service_tier")),
    )
