"""The thresholds that a prompt is measured against, each with where it came from."""

import math

from msgspec import Struct

from sessions.engine.conditions.policy import Resolved

DEFAULT_TRIGGER = 250_000
DEFAULT_TARGET = 180_000
DEFAULT_EMERGENCY = 800_000


class Bounds(Struct, frozen=True, omit_defaults=True):
    """What the model, the client and the provider allow one request."""

    window: int | None = None
    max_output: int = 0
    client_limit: int | None = None  # where this client compacts by itself
    learned: int | None = None  # from an overflow error
    max_bytes: int | None = None
    max_images: int | None = None


class Thresholds(Struct, frozen=True):
    window: int | None
    limit: int | None
    limit_source: str  # window, client, learned or unknown
    trigger: int
    trigger_source: str  # absolute, ratio or default
    target: int
    target_source: str
    emergency: int
    emergency_source: str
    warnings: tuple[str, ...]


def thresholds_for(resolved: Resolved, bounds: Bounds) -> Thresholds:
    policy = resolved.policy
    window = _valid(policy.window) or _valid(bounds.window)
    # Some clients ask for more output than a small window holds; the provider then clips it.
    room = max(window - bounds.max_output, window // 2) if window else None
    limits = {"window": room, "client": _valid(bounds.client_limit), "learned": _valid(bounds.learned)}
    limit, limit_source = min(((tokens, name) for name, tokens in limits.items() if tokens), default=(None, "unknown"))
    trigger, trigger_source = _threshold(policy.trigger_tokens, policy.trigger_ratio, limit, DEFAULT_TRIGGER)
    target, target_source = _threshold(policy.target_tokens, policy.target_ratio, limit, DEFAULT_TARGET)
    emergency, emergency_source = _threshold(policy.emergency_tokens, policy.emergency_ratio, limit, DEFAULT_EMERGENCY)
    problems = {
        "target-not-below-trigger": target >= trigger,
        "trigger-at-or-above-window": window is not None and trigger >= window,
        "trigger-behind-native-compaction": bounds.client_limit is not None and trigger >= bounds.client_limit,
    }
    warnings = [name for name, holds in problems.items() if holds]
    warnings += [f"{name.replace('_', '-')}-invalid" for name in resolved.invalid]
    return Thresholds(
        window, limit, limit_source, trigger, trigger_source, target, target_source,
        max(emergency, trigger), emergency_source, tuple(warnings),
    )  # fmt: skip


def _valid(tokens: object) -> int | None:
    return tokens if type(tokens) is int and tokens > 0 else None


def _threshold(absolute: int | None, ratio: float | None, limit: int | None, default: int) -> tuple[int, str]:
    if absolute is not None:
        return absolute, "absolute"
    if limit is not None and ratio is not None:
        return max(1, math.floor(limit * ratio)), "ratio"
    return default, "default"
