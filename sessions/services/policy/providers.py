"""Whose price list a model is on: its upstream's, its vendor's, or nobody's."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# These upstreams exist by default and may point anywhere, so their names tell only the protocol.
DEFAULT_NAMES = ("anthropic", "openai", "deepseek")
LOCAL_NAME = re.compile(r"ollama|lm[-_]?studio|llama[-_.]?cpp|vllm|sglang|^oss$")
# Ollama's and LM Studio's. A loopback address alone proves nothing: it may be a proxy to a cloud.
LOCAL_PORT = re.compile(r"https?://[^/]+:(?:11434|1234)(?:/|$)")
# A number of parameters, an Ollama tag or a file format. Whoever hosts such a model sets its price and window.
OPEN_WEIGHTS = re.compile(r"[-_:/](?:\d+x)?[ae]?\d+(?:\.\d+)?b\b|:latest$|gguf|gpt-oss|[-_:](?:mlx|awq|gptq|q\d_)")
# How routers spell the vendors' own models. Other prefixes are also those of downloaded weights.
ROUTED = re.compile(r"(?:anthropic|openai|google|x-ai|deepseek)/")
ROUTING_HINT = re.compile(r":(?:nitro|floor|online|exacto)$")
# Bedrock's name for a Claude model, after a region's prefix or at the end of an ARN.
ON_BEDROCK = re.compile(r"(?:(?:.*/)?(?P<region>[a-z-]+)\.|.*/)?anthropic\.(?P<name>claude.*?)(?:-v\d+(?::\d+)?)?")
VERTEX_REGIONAL = re.compile(r"https://(?:[a-z0-9-]+-aiplatform|aiplatform\.[a-z]+\.rep)\.googleapis\.com")
# From Claude 4.5 on, both clouds charge this much more outside their global endpoint. Only Bedrock's list says so.
REGIONAL = 1.1
BEFORE_REGIONAL = re.compile(r"claude-(?:3|(?:sonnet|opus)-4(?:-[01])?(?:[-@]\d{8}|$))")


class Model(NamedTuple):
    name: str
    upstream: str = ""  # our name for it, or the provider that a log names
    address: str = ""


class Listing(NamedTuple):
    provider: "Provider"
    info: "ModelInfo"


@lru_cache(maxsize=512)
def listings(model: Model) -> list[Listing]:
    """The entries that describe a model, best first."""
    from genai_prices.data_snapshot import get_snapshot

    found = []
    for name, provider in _places(model):
        try:
            found.append(Listing(*get_snapshot().find_provider_model(name, provider, None, None)))
        except LookupError:
            continue
    return found


def premium(model: Model) -> float:
    """The multiple of its listed price that a listed model costs in its cloud's region."""
    name = model.name.lower()
    if "claude" not in name or BEFORE_REGIONAL.search(name) or listings(model)[0].provider.id == "aws":
        return 1
    on_bedrock = ON_BEDROCK.fullmatch(name)
    is_regional = (on_bedrock and on_bedrock["region"] != "global") or VERTEX_REGIONAL.match(model.address)
    return REGIONAL if is_regional else 1


def _places(model: Model) -> Iterator[tuple[str, "Provider | None"]]:
    """Names to look for, each with the provider to ask. With none, the name decides."""
    name = ROUTING_HINT.sub("", model.name.lower())
    upstream = model.upstream.lower()
    if host := _at(model.address) or _named(upstream):
        yield name, host
    elif LOCAL_NAME.search(upstream) or LOCAL_PORT.match(model.address):
        return
    if OPEN_WEIGHTS.search(name) or name.endswith((":free", "-free")):
        return
    if on_bedrock := ON_BEDROCK.fullmatch(name):
        yield name.rpartition("/")[2], _named("aws")
        yield on_bedrock["name"], None
    elif ROUTED.match(name):
        yield name, _named("openrouter")
        yield name.partition("/")[2], None
    elif name.startswith("openrouter/"):
        yield name.partition("/")[2], _named("openrouter")
    yield name, None


def _at(address: str) -> "Provider | None":
    from genai_prices.data_snapshot import get_snapshot

    return next((each for each in get_snapshot().providers if re.match(each.api_pattern, address)), None)


def _named(upstream: str) -> "Provider | None":
    from genai_prices.data_snapshot import get_snapshot

    if upstream in DEFAULT_NAMES:
        return None
    return next((each for each in get_snapshot().providers if each.id == upstream), None)
