"""Keeping one vendor's key from another, by the key's form alone. No key is remembered.

An enabled agent's settings win over the shell's endpoint, while its key still comes from the shell.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from sessions.agents.base.vendors import VENDORS
from sessions.agents.claude import agent as claude
from sessions.agents.clients import is_from
from sessions.services.upstreams import network

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
ANTHROPIC_PREFIX = "sk-ant-"
# Only the vendors' own: a company's gateway or a local proxy may take anybody's keys.
DOMAINS = {
    "Anthropic": ("anthropic.com",),
    "OpenAI": ("openai.com", "chatgpt.com"),
    "DeepSeek": ("deepseek.com",),
    "OpenRouter": ("openrouter.ai",),
    "Cerebras": ("cerebras.ai",),
    "Fireworks": ("fireworks.ai",),
    "Google": ("generativelanguage.googleapis.com",),
    "Groq": ("groq.com",),
    "MiniMax": ("minimax.io", "minimaxi.com"),
    "Mistral": ("mistral.ai",),
    "Moonshot": ("moonshot.ai", "moonshot.cn", "kimi.com"),
    "Together": ("together.xyz", "together.ai"),
    "xAI": ("x.ai",),
    "Z.ai": ("z.ai", "bigmodel.cn"),
}
# Each form, with those of the vendors above who issue keys of that form.
ISSUERS = {
    rf"{ANTHROPIC_PREFIX}.+": {"Anthropic"},
    r"sk-(proj|svcacct|admin)-.+": {"OpenAI"},
    r"sk-[A-Za-z0-9]{48}": {"OpenAI", "Moonshot"},
    r"sk-[0-9a-f]{32}": {"DeepSeek"},
    r"sk-or-.+": {"OpenRouter"},
    r"csk-.+": {"Cerebras"},
    r"fw_.+": {"Fireworks"},
    r"AIza.{35}": {"Google"},
    r"gsk_.+": {"Groq"},
    r"sk-kimi-.+": {"Moonshot"},
    r"tgp_v1_.+": {"Together"},
    r"xai-.+": {"xAI"},
    r"[0-9a-f]{32}\.[A-Za-z0-9]{16}": {"Z.ai"},
}
AWS_DOMAINS = (".amazonaws.com", ".api.aws")
SIGNED = (
    "This request is signed with SigV4, and the signature does not survive a gateway. Use an API key: for Claude Code,"
    " set AWS_BEARER_TOKEN_BEDROCK, or ANTHROPIC_AWS_API_KEY on Claude Platform on AWS."
)
REFUSAL = (
    "The key in the {header} header is not {vendor}'s, so foldctl did not send it there. Unset that key, or name its"
    " endpoint as the agent expects (ANTHROPIC_BASE_URL for Claude Code) and start the agent with `foldctl run`."
)


def refusal(base: str, headers: Mapping[str, str]) -> str | None:
    """Why a request with these headers must not go to the upstream at `base`, if it must not."""
    if headers.get("authorization", "").startswith("AWS4-") and (urlsplit(base).hostname or "").endswith(AWS_DOMAINS):
        return SIGNED
    if not (vendor := vendor_at(base)):
        return None
    for header in KEY_HEADERS:
        key = headers.get(header, "").rpartition(" ")[2]
        if key and (_shows_another(key, vendor) or _cannot_be_anthropics(key, base, headers)):
            return REFUSAL.format(header=header, vendor=vendor)
    return None


def vendor_at(base: str) -> str | None:
    host = "." + (urlsplit(base).hostname or "").rstrip(".")
    return next((name for name, domains in DOMAINS.items() for domain in domains if host.endswith(f".{domain}")), None)


def _shows_another(key: str, vendor: str) -> bool:
    return any(vendor not in issuers and re.fullmatch(form, key) for form, issuers in ISSUERS.items())


def _cannot_be_anthropics(key: str, base: str, headers: Mapping[str, str]) -> bool:
    """Whether Claude Code sends Anthropic a key that it would reject, such as one for a company's gateway.

    A sandbox's proxy may put the real key in the place of a made-up one, so behind a proxy there is no telling.
    """
    if base != VENDORS["anthropic"] or key.startswith(ANTHROPIC_PREFIX) or not is_from(claude.NAME, headers):
        return False
    with suppress(network.BadProxy):  # nothing is sent then, and that error names the cause
        return network.proxy_for(base) is None
    return False
