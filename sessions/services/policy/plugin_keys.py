"""The two plugins' option names, and the setting that each one becomes."""

HISTORY_FOLD = {
    "profile": "profile",
    "triggerSurfaceTokens": "trigger_tokens",
    "targetSurfaceTokens": "target_tokens",
    "triggerRatio": "trigger_ratio",
    "targetRatio": "target_ratio",
    "emergencyTriggerRatio": "emergency_ratio",
    "emergencyTriggerSurfaceTokens": "emergency_tokens",
    "emergencyKeepRecentNodes": "emergency_keep_recent",
    "emergencyMinFoldNodes": "emergency_min_fold_messages",
    "emergencyMinFoldTokens": "emergency_min_fold_tokens",
    "keepRecentNodes": "keep_recent",
    "minFoldNodes": "min_fold_messages",
    "minFoldTokens": "min_fold_tokens",
    "archive": "archive_files",
    "digestMaxChars": "index_max_chars",
    "digestLineChars": "index_line_chars",
    "onlyAtTurnStart": "turn_start_only",
}
HISTORY_FOLD_SWITCHES = {"enabled": True, "dryRun": False, "indexTree": True, "indexFull": True}  # with their defaults

FOLD_CONTEXT = {
    "compaction.auto": "summary_auto",
    "compaction.thresholdRatio": "trigger_ratio",
    "compaction.retainRatio": "retain_ratio",
    "compaction.retainTokens": "retain_tokens",
    "compaction.headroomTokens": "summary_max_tokens",
    "compaction.maxTokens": "summary_max_tokens",  # comes later, so it wins
    "compaction.compactionRetries": "summary_retries",
    "scheduling.enabled": "summary_scheduling",
    "scheduling.proactive": "summary_proactive",
    "scheduling.minIntervalSteps": "summary_min_interval_steps",
    "scheduling.minSavingsTokens": "summary_min_savings_tokens",
    "scheduling.minSavingsRatio": "summary_min_savings_ratio",
    "scheduling.expectedSummaryRatio": "expected_summary_ratio",
    "scheduling.paybackTurns": "payback_turns",
    "scheduling.cacheReadRatio": "cache_read_ratio",
    "scheduling.summaryInputRatio": "summary_input_ratio",
    "scheduling.summaryOutputRatio": "summary_output_ratio",
    "reminders.enabled": "reminders",
    "reminders.minAgeSteps": "reminder_min_age_steps",
    "reminders.largeOutputTokens": "reminder_large_tokens",
    "reminders.backlogTokens": "reminder_backlog_tokens",
    "reminders.staleTokens": "reminder_stale_tokens",
    "reminders.staleSteps": "reminder_stale_steps",
    "reminders.pressureRatio": "reminder_pressure_ratio",
    "reminders.minIntervalSteps": "reminder_interval_steps",
    "reminders.pressureIntervalSteps": "reminder_pressure_interval_steps",
    "reminders.ignoredBackoffSteps": "reminder_backoff_steps",
    "reminders.rearmGrowthTokens": "reminder_rearm_tokens",
    "reminders.maxCandidates": "reminder_max_candidates",
    "summary.reasoning": "summary_reasoning",
    "summary.images": "summary_images",
    "release.catalogLimit": "catalog_limit",
}
FOLD_CONTEXT_GROUPS = {key.partition(".")[0] for key in FOLD_CONTEXT}

IN_DATA_FOLDER = "foldctl keeps these files in its own data folder"
NO_MEMORY = "the memory store is set by FOLDCTL_MEMORY_URL"
BY_OPERATOR = "the summary model is set by `foldctl upstream summary` or FOLDCTL_SUMMARY_MODEL"
NOT_CARRIED_OVER = {
    "archiveDir": IN_DATA_FOLDER,
    "indexDir": IN_DATA_FOLDER,
    "logFile": "the decision log is in the dashboard",
    "memoryFeed": NO_MEMORY,
    "memoryFeedUrl": NO_MEMORY,
    "uiOnly": "the dashboard is always there",
    "compaction.summarizationProvider": BY_OPERATOR,
    "compaction.summarizationModel": BY_OPERATOR,
    "compaction.maxOverflowRetries": "the gateway has its own limit on retries after an overflow",
}
