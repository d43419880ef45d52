"""Which model writes a user's summaries, the key that it is asked with, and asking it."""

from collections.abc import Sequence
from functools import lru_cache

from django.conf import settings
from django.contrib.auth.models import User
from msgspec import Struct

from sessions.engine.history.messages import Block
from sessions.errors import Refused
from sessions.models import SummaryModel
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Malformed
from sessions.protocols.wire import Expected, Reply
from sessions.services import database
from sessions.services.accounts import audit, callers
from sessions.services.accounts.callers import Caller
from sessions.services.upstreams import registry

LONGEST_MODEL = 200


class Summarizer(Struct, frozen=True):
    upstream: str
    model: str
    protocol: str
    source: str = "command"  # or environment


@lru_cache(maxsize=256)
def current(caller: Caller) -> Summarizer | None:
    """The one that was set for this user by command, or else the environment's."""
    if row := SummaryModel.objects.filter(owner_id=caller.user_id).first():
        return Summarizer(row.upstream, row.model, row.protocol)
    if not (model := settings.FOLDCTL_SUMMARY_MODEL):
        return None
    upstream = settings.FOLDCTL_SUMMARY_UPSTREAM
    protocol = settings.FOLDCTL_SUMMARY_PROTOCOL or usual_protocol(upstream, registry.known(caller).get(upstream, ""))
    return Summarizer(upstream, model, protocol, "environment")


def candidate(caller: Caller, upstream: str, model: str, protocol: str | None = None) -> Summarizer:
    url = registry.base_url(caller, upstream)
    if not (0 < len(model := model.strip()) <= LONGEST_MODEL and model.isprintable()):
        raise Refused("A model's name has from 1 to {limit} printable characters.", limit=LONGEST_MODEL)
    return Summarizer(upstream, model, protocol or usual_protocol(upstream, url))


def usual_protocol(upstream: str, url: str) -> str:
    return "anthropic" if upstream == "anthropic" or url.endswith(("/anthropic", "//api.anthropic.com")) else "chat"


def choose(user: User, summarizer: Summarizer) -> None:
    chosen = {"upstream": summarizer.upstream, "model": summarizer.model, "protocol": summarizer.protocol}
    with database.writing():
        callers.settings_changed(user.pk)
        SummaryModel.objects.update_or_create(owner=user, defaults=chosen)
        audit.record(user, "summary-model-changed", name=summarizer.upstream, model=summarizer.model)


def clear(user: User) -> None:
    with database.writing():
        callers.settings_changed(user.pk)
        if SummaryModel.objects.filter(owner=user).delete()[0]:
            audit.record(user, "summary-model-changed")


def key_variable(upstream: str) -> str:
    return f"FOLDCTL_SUMMARY_KEY_{registry.in_variables(upstream)}"


def key_for(upstream: str) -> str:
    """Each key names its upstream: by its variable's ending, or for FOLDCTL_SUMMARY_KEY by FOLDCTL_SUMMARY_UPSTREAM."""
    if key := settings.FOLDCTL_SUMMARY_KEYS.get(key_variable(upstream)):
        return str(key)
    return str(settings.FOLDCTL_SUMMARY_KEY) if upstream == settings.FOLDCTL_SUMMARY_UPSTREAM else ""


def ask(summarizer: Summarizer, url: str, instructions: str, blocks: Sequence[Block], most_tokens: int) -> Reply:
    """Raises CallFailed."""
    wire = WIRES[summarizer.protocol]
    question = wire.ask(summarizer.model, key_for(summarizer.upstream), instructions, blocks, most_tokens)
    relay = wire.relay(Expected(most_tokens), ())
    url = registry.join(url, question.path)
    answer = registry.post(url, question.headers, question.body, settings.FOLDCTL_SUMMARY_TIMEOUT)
    try:
        relay.take(answer)
        return relay.end_round()
    except (Malformed, LookupError, TypeError):
        raise registry.CallFailed("its answer was not in its protocol's format") from None
