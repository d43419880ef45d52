"""What each setting, preset and mode means. The editor, the API and docs/reference/settings.md show these words."""

# ruff: noqa: E501

from typing import NamedTuple

from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _


class Group(NamedTuple):
    title: Promise
    about: Promise
    settings: dict[str, Promise]


PRESETS = {
    "balanced": _("Folds when it pays, and keeps the conversation and the files in use. The default."),
    "thrifty": _("Folds sooner and keeps less: a smaller bill, and more trips to the archive."),
    "cautious": _("Folds later and keeps more: a larger bill, and fewer trips to the archive."),
    "history-fold": _("Like that plugin: folds at 75% of the limit, between turns, into a line for each message."),
    "fold-context": _("Like that plugin: reminds the model to release results, and summarizes at 80% of the limit."),
}
PRESET_NAMES: dict[str, Promise] = {
    "balanced": _("Balanced"),
    "thrifty": _("Thrifty"),
    "cautious": _("Cautious"),
}  # the others are plugins' names
MODE_NAMES: dict[str, Promise] = {"auto": _("Automatic"), "review": _("Review"), "off": _("Off")}
MODES = {
    "auto": _("Revisions approve themselves."),
    "review": _("Each revision waits for your approval."),
    "off": _("No new revisions. Those applied stay, and everything is still archived."),
}
BASICS = {
    "preset": _("The starting point for every setting that no layer sets."),
    "mode": _("Who approves a revision: foldctl, you, or nobody."),
}

# fmt: off
GROUPS = [
    Group(_("When to fold"), _("Timing, trigger, target, and what always stays."), {
        "timing": _("`economic` also folds below the trigger, once that is cheaper than going on. `threshold` folds only above it."),
        "trigger_ratio": _("Fold when the prompt passes this share of the limit."),
        "trigger_tokens": _("The trigger in tokens. It outranks the ratio."),
        "target_ratio": _("A triggered fold stops at about this share of the limit. Economic folds go as deep as they may."),
        "target_tokens": _("The target in tokens. It outranks the ratio."),
        "keep_recent": _("The newest messages that a fold leaves alone."),
        "keep_recent_tokens": _("Under economic timing, the most that those messages hold back. The last two steps always stay."),
        "min_fold_messages": _("A fold of fewer messages is not made."),
        "min_fold_tokens": _("A fold of fewer tokens is not made."),
        "revision_cost_tokens": _("Under economic timing, what a revision is reckoned to cost beyond the cache rebuild, in input tokens. More means fewer revisions."),
        "short_session_steps": _("Until a session has this many steps, only the trigger or the limit revises it."),
        "turn_start_only": _("Fold only between turns, unless it is an emergency."),
        "standing_tokens": _("Instructions and system messages stay through folds up to this many tokens, and a quarter of the room under the limit. Past that, the oldest are folded."),
        "standing_read_tokens": _("Instruction files that the agent read, such as AGENTS.md, stay through folds up to this many tokens."),
    }),
    Group(_("Emergencies"), _("A second gate, with looser rules, for when a normal fold was not possible."), {
        "emergency_folds": _("Under review, fold without approval when a request would not fit otherwise."),
        "emergency_ratio": _("Above this share of the limit, fold at once under the rules below. It is never below the trigger."),
        "emergency_tokens": _("The second gate in tokens. It outranks the ratio."),
        "emergency_keep_recent": _("The most recent messages that an emergency fold leaves alone."),
        "emergency_min_fold_messages": _("The fewest messages that an emergency fold takes."),
        "emergency_min_fold_tokens": _("The fewest tokens that an emergency fold takes."),
    }),
    Group(_("The index"), _("What the model reads in place of folded messages, and the copies on disk."), {
        "index": _("`working` keeps the dialogue in order, then notes on the files and names in use. `sampled` keeps the start of each message, or of every nth."),
        "index_tokens": _("The most that a working index takes, and never over 40% of the room under the limit. The dialogue may have 70% of it."),
        "index_detail": _("How readily a working index quotes calls in its notes. At 2 it takes those half as likely to be needed."),
        "index_max_chars": _("The most characters in a sampled index."),
        "index_line_chars": _("The characters shown of each message in a sampled index and in a tier index."),
        "long_cache": _("Have the system prompt and the folded dialogue cached for an hour, where the provider offers that and it pays."),
        "archive_files": _("Also write folded messages to files in the data folder, in history-fold's layout. The archive itself is always kept."),
        "tier_files": _("With those files, write each fold's tier index too."),
        "profile": _("Record each request's tokens by kind in the decision log."),
    }),
    Group(_("Tools and releases"), _("The five context tools, and when a release takes effect."), {
        "tools": _("When the model is given the context tools. `auto` means when the client has tools of its own."),
        "max_tool_rounds": _("The most rounds of context tool calls within one reply."),
        "search_mode": _("How `context_search` matches unless the model says: by words, `best` first, or as `literal` text, oldest first."),
        "notice_min_tokens": _("The model is told a new item's id if the item has at least this many tokens."),
        "release_at_once": _("Apply a release with the next request, whatever the cache rebuild costs."),
        "release_payback_requests": _("Otherwise, queued releases apply once they would pay for the rebuild within this many requests."),
        "catalog_limit": _("How many items `context_status` lists unless asked for more."),
    }),
    Group(_("Reminders"), _("Notes that ask the model to release the results that it has finished with."), {
        "reminders": _("Send reminders."),
        "reminder_min_age_steps": _("A result becomes a candidate for release after this many steps."),
        "reminder_large_tokens": _("A candidate of this size is listed first."),
        "reminder_backlog_tokens": _("Remind when the candidates add up to this many tokens."),
        "reminder_stale_tokens": _("Also remind at this many, if they are stale or the prompt is near the trigger."),
        "reminder_stale_steps": _("Candidates are stale after this many steps."),
        "reminder_pressure_ratio": _("The prompt is near the trigger above this share of it."),
        "reminder_interval_steps": _("The fewest steps between reminders."),
        "reminder_pressure_interval_steps": _("The fewest steps between reminders near the trigger."),
        "reminder_backoff_steps": _("The longer gaps, in steps, after each reminder that the model ignores."),
        "reminder_rearm_tokens": _("This many new candidate tokens end the longer gaps."),
        "reminder_max_candidates": _("The most candidates that one reminder lists."),
    }),
    Group(_("Summaries"), _("Model-written text in place of an index. Without a summary model, foldctl folds instead."), {
        "summaries": _("At the trigger and after an overflow, summarize rather than fold."),
        "summary_auto": _("Summarize unasked. If off, only an emergency, an overflow, the model or a person starts one."),
        "summary_scheduling": _("An early summary must pass the tests below. If off, `context_compact` always runs."),
        "summary_proactive": _("Releases can lead to an early summary that the model did not ask for."),
        "retain_ratio": _("The recent history that a summary leaves verbatim, as a share of the limit."),
        "retain_tokens": _("That recent history in tokens. It outranks the ratio."),
        "summary_max_tokens": _("The longest summary."),
        "summary_retries": _("How often to summarize again, keeping less, if the prompt would still be above the trigger."),
        "summary_min_interval_steps": _("The fewest steps between a fold or summary and an early summary."),
        "summary_min_savings_tokens": _("The fewest tokens that an early summary must save."),
        "summary_min_savings_ratio": _("The smallest share of the prompt that an early summary must save."),
        "expected_summary_ratio": _("The expected size of a summary, as a share of its input."),
        "payback_turns": _("An early summary must pay for itself within this many requests."),
        "cache_read_ratio": _("For that payback, the price of a cached token, with an input token at 1."),
        "summary_input_ratio": _("For that payback, the price of the summary model's input."),
        "summary_output_ratio": _("For that payback, the price of the summary model's output."),
        "summary_reasoning": _("Whether the summary model reads the agent's thinking."),
        "summary_images": _("`auto` sends images to a summary model that takes them. `references` sends only their ids."),
    }),
    Group(_("The model"), _("For a model that the built-in list lacks or has wrong. Best set for a model pattern."), {
        "same_as": _("The listed model that a deployment with a name of its own serves. It gets that one's window and prices."),
        "window": _("The context window, in tokens."),
        "takes_images": _("Whether `context_expand` may give the model an image. Unless set, its name decides."),
        "price_input": _("Dollars for a million input tokens. For an unlisted model, the other prices follow from it."),
        "price_output": _("Dollars for a million output tokens."),
        "price_cache_read": _("Dollars for a million tokens read from the cache."),
        "price_cache_write": _("Dollars for a million tokens written to the cache."),
    }),
]
# fmt: on
SETTINGS = BASICS | {name: text for group in GROUPS for name, text in group.settings.items()}
