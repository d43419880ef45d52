"""A user's policy layers: reading them for a request, and changing them without a restart."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.utils import timezone

from sessions.engine.conditions import policy
from sessions.engine.conditions.policy import SETTINGS, STORED_SETTINGS, InvalidSetting, Resolved
from sessions.errors import Refused
from sessions.models import ModelLimit, PolicyLayer
from sessions.services import database
from sessions.services.accounts import audit, callers
from sessions.services.accounts.callers import Caller
from sessions.services.policy.policy_files import PolicyFile


class InvalidPolicy(Refused):
    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(" ".join(f"{name}: {problem}." for name, problem in problems.items()))
        self.problems = problems


@lru_cache(maxsize=1024)
def resolved(caller: Caller, model: str = "", session_id: int | None = None) -> Resolved:
    return combine(_layers(caller), model, session_id)


def combine(layers: Iterable[PolicyLayer], model: str, session_id: int | None) -> Resolved:
    """The user's layer, then those of matching model patterns from the shortest, then the session's."""
    layers = list(layers)
    own = [("user", layer.settings) for layer in layers if not layer.model and not layer.session_id]
    by_model = [("model", each) for each in _matching({layer.model: layer.settings for layer in layers}, model)]
    by_session = [("session", layer.settings) for layer in layers if session_id and layer.session_id == session_id]
    return policy.resolve([*own, *by_model, *by_session])


def of_file(file: PolicyFile, model: str) -> dict[str, object]:
    """What a policy file sets for this model, as one layer."""
    return {name: value for each in (file.settings, *_matching(file.models, model)) for name, value in each.items()}


def matches(model: str, pattern: str) -> bool:
    return model == pattern or fnmatchcase(model, pattern)


def _matching(patterns: Mapping[str, dict[str, object]], model: str) -> list[dict[str, object]]:
    names = (name for name in patterns if name and matches(model, name))
    return [patterns[name] for name in sorted(names, key=lambda name: (len(name), name))]


@lru_cache(maxsize=256)
def _layers(caller: Caller) -> list[PolicyLayer]:
    return list(PolicyLayer.objects.filter(owner_id=caller.user_id))


def layer(owner_id: int, model: str = "", session_id: int | None = None) -> dict[str, object]:
    found = PolicyLayer.objects.filter(owner_id=owner_id, model=model, session=session_id).first()
    return found.settings if found else {}


def differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    """The settings that only one of two layers sets, or that they set otherwise."""
    first, second = msgspec.json.decode(msgspec.json.encode([one, other]))  # a tuple is stored as a list
    both = first.keys() & second.keys()
    return [name for name in first | second if name not in both or first[name] != second[name]]


def validate(settings: Mapping[str, object], types: Mapping[str, Any] = STORED_SETTINGS) -> dict[str, object]:
    checked = {}
    problems = {}
    for name, value in settings.items():
        try:
            checked[name] = msgspec.to_builtins(policy.check(name, value, types))
        except InvalidSetting as error:
            problems[name] = str(error).rstrip(".")
    if problems:
        raise InvalidPolicy(problems)
    return checked


def save(owner_id: int, settings: Mapping[str, object], model: str = "", session_id: int | None = None) -> None:
    """Replace one layer. With no settings, remove it."""
    if model and session_id:
        raise Refused("A layer is for a model or for a session, not both.")
    checked = validate(settings)
    with database.writing():
        callers.settings_changed(owner_id)
        was = layer(owner_id, model, session_id)
        changes = {name: checked.get(name) for name in differing(was, checked)}
        validate({name: value for name, value in checked.items() if name in changes}, SETTINGS)
        if changes:
            audit.record(User.objects.get(pk=owner_id), "policy-changed", session_id, model=model, changes=changes)
        PolicyLayer.objects.filter(owner_id=owner_id, model=model, session=session_id).delete()
        if checked:
            PolicyLayer.objects.create(owner_id=owner_id, model=model, session_id=session_id, settings=checked)


@lru_cache(maxsize=1024)
def learned(caller: Caller, upstream: str, model: str) -> ModelLimit:
    return ModelLimit.objects.filter(owner_id=caller.user_id, upstream=upstream, model=model).first() or ModelLimit()


def learn(owner_id: int, upstream: str, model: str, **facts: object) -> None:
    with database.writing():
        callers.settings_changed(owner_id)
        ModelLimit.objects.update_or_create(owner_id=owner_id, upstream=upstream, model=model, defaults=facts)


def unlearn(owner_id: int, learned_id: int) -> None:
    with database.writing():
        callers.settings_changed(owner_id)
        ModelLimit.objects.filter(owner_id=owner_id, pk=learned_id).delete()


def unlearn_lapsed() -> None:
    for lapsed in ModelLimit.objects.filter(learned_at__lt=timezone.now() - ModelLimit.LIFETIME):
        unlearn(lapsed.owner_id, lapsed.pk)
