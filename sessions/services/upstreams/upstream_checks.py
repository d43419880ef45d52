"""Trying an upstream with a real request, from this process and with its keys."""

import msgspec
from msgspec import Struct

from sessions.engine.history.messages import Block
from sessions.protocols import WIRES
from sessions.services.accounts.callers import Caller
from sessions.services.upstreams import registry, summarizers
from sessions.services.upstreams.registry import CallFailed

LISTING_SECONDS = 15
SHORT_REPLY = 16  # tokens; the Responses protocol takes no lower allowance
WANTS_KEY = (401, 403)


class CheckResult(Struct, frozen=True):
    ok: bool
    text: str  # continues a sentence about the upstream
    models: list[str] = []


class ListedModel(Struct):
    id: str


class ModelList(Struct):
    data: list[ListedModel] | None  # Ollama with no model gives null


def list_models(caller: Caller, name: str, protocol: str | None = None) -> CheckResult:
    """No model is called, so it costs nothing."""
    url = registry.base_url(caller, name)
    protocol = protocol or summarizers.usual_protocol(name, url)
    key = summarizers.key_for(name)
    question = WIRES[protocol].ask("", key, "", (), 1)
    path = "/v1/models" if protocol == "anthropic" else "/models"
    hint = "Check the base URL: for OpenAI's protocols it usually ends in /v1."
    try:
        answer = registry.get(registry.join(url, path), question.headers, LISTING_SECONDS)
        listing = msgspec.json.decode(answer, type=ModelList)
    except msgspec.DecodeError:
        return CheckResult(False, f"it answers, but not with a list of models. {hint}")
    except CallFailed as failure:
        if failure.status in WANTS_KEY and not key:
            return CheckResult(True, f"it answers, and wants a key ({failure.status}). An agent sends its own.")
        if failure.status == 404:
            return CheckResult(False, f"it has nothing at {path}. {hint} If it lists no models, use --model.")
        return _failed(name, failure)
    models = sorted(model.id for model in listing.data or ())
    return CheckResult(True, f"it answers, and lists {len(models):,} model{'s' * (len(models) != 1)}.", models)


def ask_model(caller: Caller, name: str, model: str, protocol: str | None = None) -> CheckResult:
    """Ask for one word, in the way that a summary is asked for."""
    summarizer = summarizers.candidate(caller, name, model, protocol)
    url = registry.base_url(caller, name)
    try:
        reply = summarizers.ask(summarizer, url, "Answer in one word.", [Block("text", "Say OK.")], SHORT_REPLY)
    except CallFailed as failure:
        return _failed(name, failure)
    if not reply.complete:
        return CheckResult(False, f"its answer is not a reply in the {summarizer.protocol} protocol. Try --protocol.")
    return CheckResult(True, f"{summarizer.model} replies, in the {summarizer.protocol} protocol.")


def _failed(name: str, failure: CallFailed) -> CheckResult:
    advice = ""
    if failure.status in WANTS_KEY and summarizers.key_for(name):
        advice = " It refuses the key in this shell's environment."
    elif failure.status in WANTS_KEY:
        advice = f" Put its key in {summarizers.key_variable(name)}."
    elif failure.status in (400, 404):
        advice = " Check the model's name, the base URL and the protocol."
    elif failure.status and failure.status < 400:
        advice = " foldctl follows no redirect, since that would send a key elsewhere. Add the final address."
    return CheckResult(False, f"{failure}.{advice}")
