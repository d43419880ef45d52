"""The providers' reports of usage, in a reply or in a log."""

from collections.abc import Callable

from sessions.engine.conditions.meter import Usage
from sessions.protocols.jsonbytes import Json

Count = Callable[[Json, str], int]  # reads one field; a log's reader is stricter than a reply's
ANTHROPIC = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


def _counted(reported: Json, name: str) -> int:
    return count if isinstance(count := reported.get(name), int) else 0


def cache_apart(reported: Json | None, names: tuple[str, ...] = ANTHROPIC, count: Count = _counted) -> Usage:
    """Where the input count leaves out the cache. `names` are those of the input, reads, writes and output."""
    fresh, read, written, output = (count(reported or {}, name) for name in names)
    lives = (reported or {}).get("cache_creation")
    long_write = min(written, count(lives, "ephemeral_1h_input_tokens")) if isinstance(lives, dict) else None
    return Usage(fresh + read + written, read, written, output, long_write)


def openai(reported: Json, count: Count = _counted) -> Usage:
    """Of either protocol. The second names for the cache are DeepSeek's and LiteLLM's."""
    prompt, output = ("prompt", "completion") if "prompt_tokens" in reported else ("input", "output")
    details = reported.get(f"{prompt}_tokens_details") or {}
    return Usage(
        count(reported, f"{prompt}_tokens"),
        count(details, "cached_tokens") or count(reported, "prompt_cache_hit_tokens"),
        count(details, "cache_write_tokens") or count(reported, "cache_creation_input_tokens"),
        count(reported, f"{output}_tokens"),
    )
