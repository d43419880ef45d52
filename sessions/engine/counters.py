"""The counters that reminders and summaries keep between requests."""

from msgspec import Struct


class Reminding(Struct, omit_defaults=True):
    backlog_since: int | None = None  # the step since which the pool has been above the stale line
    last_step: int | None = None
    last_tokens: int = 0
    ignored: int = 0
    progress: int = 0  # releases asked for, as of the last reminder


class Verifying(Struct, omit_defaults=True):
    """Whether the last summary did what was expected of it, judged by the next real usage."""

    effect: str = "no_compaction"  # awaiting_usage, effective, ineffective or route_changed
    before: int = 0
    expected: int = 0
    observed: int = 0
    local: int = 0  # the surface's own count just after the summary
    penalty: int = 0
    still_above: bool = False
    failed_step: int | None = None
    folded_step: int | None = None
