"""Named starting points for a policy, as their differences from its defaults."""

from typing import Any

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
        "release_at_once": True,
        "reminders": True,
        "summaries": True,
    },
}
