"""Reading why a provider refused a request. Gateways serve any model on any protocol, so all wordings count for all."""

import re

from sessions.protocols.wire import Refusal

STATUSES = (400, 413, 422, 500)  # older llama.cpp and Ollama report an overflow as their own fault
LONGEST = 20_000  # some servers quote the whole request after their message
BAD_REQUEST = (400, 413, 422)
TOO_LARGE = re.compile(r"\brequest_too_large\b|body exceeds \d+ bytes")
IMAGES = re.compile(
    r"(?:maximum|at most|more than|up to)(?: of)? (?P<most>\d{1,4}) image"
    r"|too many (?:images|media)|image.{0,60}(?:exceeds?|too large)",
    re.IGNORECASE,
)
POLICY = re.compile(
    r"content[_ -]?(?:filter|policy|management policy|moderation)|usage polic|responsible_?ai"  # Anthropic, Azure
    r"|(?:cyber|bio)_policy|(?:was|been) flagged|safety (?:system|reasons)|moderation_blocked"  # OpenAI
    r"|content exists risk|data_?inspection_?failed|inappropriate content"  # DeepSeek, Qwen
    r"|prohibited_content|considered high risk|unsafe or sensitive content",  # Gemini, Kimi, GLM
    re.IGNORECASE,
)
OPENING = 500  # characters of an error that are the provider's own words, before any quotation of the request
MANY_IMAGES = 20  # past this number, Anthropic takes only small ones
BOUND = "bound to a different conversation"
THINKING = re.compile(rf"{BOUND}|invalid_encrypted_content|Invalid `signature` in `thinking` block")
# `limit` is the longest prompt, `window` includes the output allowance, and `size` is this prompt.
OVERFLOWS = [
    re.compile(pattern.replace("#", r"\d[\d,]{0,12}"), re.IGNORECASE)
    for pattern in (
        r"prompt is too long: (?P<size>#) tokens (?:>|\\u003e) (?P<limit>#)",  # Anthropic
        r"exceed context limit: (?P<size>#) \+ (?P<output>#) (?:>|\\u003e) (?P<window>#)",
        r"configured limit of (?P<limit>#) tokens(?:.{0,40}resulted in (?P<size>#))?",  # OpenAI
        # DeepSeek, vLLM, OpenRouter, older OpenAI
        r"context length is (?P<window>#).{0,80}\((?P<size>#) in the messages, (?P<output>#) in the completion",
        r"context length is (?P<window>#)(?:.{0,80}(?:resulted in|request has|contains at least) (?P<size>#))?",
        r"length \(?(?P<size>#)\)? (?:exceeds|is longer than).{0,40}length (?:of |\()(?P<window>#)",
        r'"n_prompt_tokens":\s*(?P<size>#),\s*"n_ctx":\s*(?P<limit>#)',  # llama.cpp
        r"\((?P<size>#) tokens\) exceeds the available context size \((?P<limit>#) tokens",
        r"maximum prompt length is (?P<limit>#)",  # xAI
        r"input token count \((?P<size>#)\) exceeds the maximum.{0,40}\((?P<limit>#)\)",  # Gemini
        r"token count of (?P<size>#) exceeds the limit of (?P<limit>#)",  # Copilot
        r"exceeded model token limit:? (?P<window>#)",  # Kimi
        r"contains (?P<size>#) tokens.{0,60}too large for model with (?P<window>#)",  # Mistral
        r"range of input length should be \[1, ?(?P<limit>#)\]",  # Qwen
        r"input \((?P<size>#) tokens\) is longer than.{0,30}\((?P<window>#) tokens",  # Together
        r"has (?P<size>#) tokens.{0,30}context size is (?P<window>#)",  # DS4
        r"exceeds.{0,20} maximum context length (?:of |\()(?P<window>#)",  # LiteLLM
        r"context window exceeds limit|prompt exceeds max length|reduce the length of the messages"  # MiniMax, Groq
        r"|context[_ ](?:length|window)[_ ]exceeded|(?:prompt|input) (?:is )?too long"  # Ollama, Bedrock, LM Studio
        r"|(?:exceeds|greater than) the (?:available )?context (?:window|length|size)",
    )
]


def refusal(status: int, body: bytes, max_output: int) -> Refusal | None:
    """What an error says is wrong with a request, or None if no change of ours should be tried."""
    said = body[:LONGEST].decode(errors="replace") if status in STATUSES else ""
    if THINKING.search(said):
        return Refusal("thinking", bound=BOUND in said)
    if not (found := next(filter(None, (pattern.search(said) for pattern in OVERFLOWS)), None)):
        return _other_refusal(status, said)
    counts = {name: int(digits.replace(",", "")) for name, digits in found.groupdict().items() if digits}
    if "window" not in counts:
        return Refusal("overflow", counts.get("limit"), counts.get("size"))
    # If the output allowance alone fills the window, no fold can help.
    limit = counts["window"] - counts.get("output", max_output)
    return Refusal("overflow", limit, counts.get("size"), counts["window"]) if limit > 0 else None


def _other_refusal(status: int, said: str) -> Refusal | None:
    # Sending a prompt in altered forms until a content filter lets it through would be evading the filter.
    if status not in BAD_REQUEST or POLICY.search(said[:OPENING]):
        return None
    if status == 413 or TOO_LARGE.search(said):
        return Refusal("too_large")
    if "many-image requests" in said:
        return Refusal("images", MANY_IMAGES)
    if images := IMAGES.search(said):
        return Refusal("images", int(images["most"] or 0) or None)
    return Refusal("unknown")
