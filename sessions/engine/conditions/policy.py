"""The numbers that the planner follows, their presets, and how layers of them combine."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

DEFAULT_PRESET = "balanced"
PRESETS: dict[str, dict[str, Any]] = {
    "balanced": {},
    "thrifty": {"index_tokens": 40_000, "index_detail": 0.6, "revision_cost_tokens": 16_000},
    "cautious": {
        "index_tokens": 110_000,
        "index_detail": 2.5,
        "keep_recent": 20,
        "keep_recent_tokens": 16_000,
        "revision_cost_tokens": 50_000,
        "short_session_steps": 50,
    },
    "history-fold": {
        "timing": "threshold",
        "index": "sampled",
        "keep_recent": 60,
        "min_fold_messages": 20,
        "min_fold_tokens": 20_000,
        "turn_start_only": True,
        "archive_files": True,
    },
    "fold-context": {
        "timing": "threshold",
        "index": "sampled",
        "trigger_ratio": 0.8,
        "emergency_ratio": 0.9,
        "keep_recent": 2,
        "min_fold_messages": 2,
        "min_fold_tokens": 2_048,
        "notice_min_tokens": 0,
        "search_mode": "literal",
        "release_at_once": True,
        "reminders": True,
        "summaries": True,
    },
}
Ratio = Annotated[float, Meta(gt=0, lt=1)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Count = Annotated[int, Meta(ge=0, le=10**12)]
Positive = Annotated[int, Meta(ge=1, le=10**12)]
Window = Annotated[int, Meta(ge=2_048, le=10**12)]  # no model has less, so 128 is a slip for 128,000
MODEL_NAME = r"^[!-~]{1,200}$"
ModelName = Annotated[str, Meta(pattern=MODEL_NAME)]
Mode = Literal["auto", "review", "off"]
THRESHOLD_RATIOS = ("trigger_ratio", "target_ratio", "emergency_ratio")


class Policy(Struct, frozen=True, kw_only=True):
    """The defaults are the `balanced` preset. `docs/reference/settings.md` explains each setting."""

    preset: str = DEFAULT_PRESET
    mode: Mode = "auto"
    emergency_folds: bool = False

    timing: Literal["threshold", "economic"] = "economic"
    trigger_ratio: Ratio | None = 0.75
    trigger_tokens: Positive | None = None
    target_ratio: Ratio | None = 0.18
    target_tokens: Positive | None = None
    keep_recent: Positive = 4
    keep_recent_tokens: Count = 6_000
    min_fold_messages: Count = 4
    min_fold_tokens: Count = 10_000
    revision_cost_tokens: Count = 20_000
    short_session_steps: Count = 25
    turn_start_only: bool = False
    standing_tokens: Count = 60_000
    standing_read_tokens: Count = 12_000

    emergency_ratio: Ratio | None = 0.8
    emergency_tokens: Positive | None = None
    emergency_keep_recent: Positive = 12
    emergency_min_fold_messages: Count = 4
    emergency_min_fold_tokens: Count = 2_000

    index: Literal["sampled", "working"] = "working"
    index_tokens: Annotated[int, Meta(ge=200, le=10**6)] = 60_000
    index_detail: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    index_max_chars: Annotated[int, Meta(ge=200, le=10**7)] = 30_000
    index_line_chars: Annotated[int, Meta(ge=10, le=10**4)] = 160
    long_cache: bool = True
    archive_files: bool = False
    tier_files: bool = True
    profile: bool = True

    tools: Literal["auto", "always", "never"] = "auto"
    max_tool_rounds: Annotated[int, Meta(ge=1, le=64)] = 8
    search_mode: Literal["best", "literal"] = "best"
    notice_min_tokens: Count = 2_000
    release_at_once: bool = False
    release_payback_requests: Positive = 24
    catalog_limit: Annotated[int, Meta(ge=1, le=128)] = 32

    reminders: bool = False
    reminder_min_age_steps: Count = 2
    reminder_large_tokens: Positive = 8_000
    reminder_backlog_tokens: Positive = 16_000
    reminder_stale_tokens: Positive = 4_000
    reminder_stale_steps: Positive = 8
    reminder_pressure_ratio: Ratio = 0.8
    reminder_interval_steps: Positive = 6
    reminder_pressure_interval_steps: Positive = 4
    reminder_backoff_steps: Annotated[tuple[Positive, ...], Meta(min_length=1, max_length=16)] = (12, 24)
    reminder_rearm_tokens: Positive = 8_000
    reminder_max_candidates: Annotated[int, Meta(ge=1, le=32)] = 5

    summaries: bool = False
    summary_auto: bool = True
    summary_scheduling: bool = True
    summary_proactive: bool = True
    retain_ratio: Ratio = 0.16
    retain_tokens: Count | None = None
    summary_max_tokens: Positive = 8_192
    summary_retries: Annotated[int, Meta(ge=0, le=4)] = 1
    summary_min_interval_steps: Count = 8
    summary_min_savings_tokens: Count = 2_048
    summary_min_savings_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.2
    expected_summary_ratio: Ratio = 0.2
    payback_turns: Positive = 24
    cache_read_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.1
    summary_input_ratio: Weight = 1.0
    summary_output_ratio: Weight = 1.0
    summary_reasoning: Literal["omit-from-summary", "preserve"] = "omit-from-summary"
    summary_images: Literal["auto", "references"] = "auto"

    same_as: ModelName | None = None
    window: Window | None = None
    takes_images: bool | None = None
    price_input: Weight | None = None
    price_output: Weight | None = None
    price_cache_read: Weight | None = None
    price_cache_write: Weight | None = None

    @property
    def may_force(self) -> bool:
        """Whether a request that would not fit is folded without asking."""
        return self.mode == "auto" or (self.mode == "review" and self.emergency_folds)

    def offers_tools(self, client_has_tools: bool) -> bool:
        """A client without tools of its own may use a model that takes none."""
        return self.mode != "off" and (self.tools == "always" or (self.tools == "auto" and client_has_tools))


SETTINGS = {field.name: field.type for field in msgspec.structs.fields(Policy)}
STORED_SETTINGS = SETTINGS | {"window": Positive | None}  # what an earlier version may have saved


class Resolved(Struct, frozen=True):
    policy: Policy
    sources: dict[str, str]  # the layer that set each value; a setting that is absent has its default
    invalid: dict[str, str]  # settings that were ignored, and why


class InvalidSetting(ValueError):
    pass


def check(name: str, value: object, types: Mapping[str, Any] = SETTINGS) -> Any:
    """The value as the policy holds it."""
    if name not in SETTINGS:
        raise InvalidSetting("There is no such setting.")
    if name == "preset" and value not in list(PRESETS):
        raise InvalidSetting(f"Expected one of: {', '.join(PRESETS)}")
    try:
        return msgspec.convert(value, types[name])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidSetting(str(error)) from error


def resolve(layers: Iterable[tuple[str, Mapping[str, object]]] = ()) -> Resolved:
    """Combine named layers, weakest first, over the preset that the strongest of them names."""
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    invalid: dict[str, str] = {}
    for layer, settings in layers:
        for name, value in settings.items():
            try:
                values[name] = check(name, value, STORED_SETTINGS)
                sources[name] = layer
            except InvalidSetting as error:
                invalid[name] = str(error)
                if name in THRESHOLD_RATIOS:  # falls back to the absolute default, not to another ratio
                    values[name] = None
                    sources[name] = layer
    preset = PRESETS[values.get("preset", DEFAULT_PRESET)]
    return Resolved(Policy(**preset | values), dict.fromkeys(preset, "preset") | sources, invalid)
