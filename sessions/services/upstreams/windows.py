"""Asking a local server for the window that it runs a model with. Ollama cuts a longer prompt without an error."""

import threading
from contextlib import suppress

import msgspec
from cachetools import TTLCache
from msgspec import Struct, field

from sessions.services.policy import catalog
from sessions.services.policy.providers import LOCAL_NAME, Model
from sessions.services.upstreams import registry

HEADERS = {"x-foldctl-check": "window"}  # for whoever reads a proxy's log; no key is sent
WAIT_SECONDS = 2
FRESH_SECONDS = 60  # a server can be restarted with another window
_answers: TTLCache[Model, int | None] = TTLCache(256, FRESH_SECONDS)
_lock = threading.Lock()


class Loaded(Struct):
    name: str
    context_length: int = 0


class OllamaModels(Struct):
    models: list[Loaded]


class Meta(Struct):
    n_ctx: int = 0  # of one of llama.cpp's slots


class Served(Struct):
    id: str
    meta: Meta = field(default_factory=Meta)
    max_model_len: int | None = None  # vLLM's


class ServedModels(Struct):
    data: list[Served]


class NotLoaded(Exception):
    """Ollama chooses a model's window when it loads the model, which this request will make it do."""


def stated(model: Model) -> int | None:
    """The window that the model's server states. Only a local server is asked, and only about an unlisted model."""
    is_local = model.address.startswith("http://") or LOCAL_NAME.search(model.upstream)
    if not is_local or catalog.window(model):
        return None
    with _lock, suppress(KeyError):
        return _answers[model]
    try:
        window = _ask(model.address.removesuffix("/v1"), model.name)
    except NotLoaded:
        return None
    with _lock:
        _answers[model] = window
    return window


def _ask(root: str, name: str) -> int | None:
    for read in (_from_ollama, _from_model_list):
        with suppress(registry.CallFailed, msgspec.DecodeError):
            window = read(root, name)
            return window if window > 0 else None
    return None


def _from_ollama(root: str, name: str) -> int:
    answer = registry.get(f"{root}/api/ps", HEADERS, WAIT_SECONDS)
    for each in msgspec.json.decode(answer, type=OllamaModels).models:
        if each.name.lower() in (name.lower(), f"{name.lower()}:latest"):
            return each.context_length
    raise NotLoaded


def _from_model_list(root: str, name: str) -> int:
    answer = registry.get(f"{root}/v1/models", HEADERS, WAIT_SECONDS)
    listed = msgspec.json.decode(answer, type=ServedModels).data
    # llama.cpp serves its one model under any name.
    named = (each for each in listed if each.id == name or len(listed) == 1)
    return next((each.meta.n_ctx or each.max_model_len or 0 for each in named), 0)
