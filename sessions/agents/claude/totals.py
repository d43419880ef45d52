"""Claude Code logs no usage for a compaction, but its running totals can show what one took."""

from collections import Counter

from sessions.agents.base.log import LogCall
from sessions.engine.conditions.meter import Usage
from sessions.protocols.jsonbytes import Json

FIELDS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
LONG_WRITES = "cacheCreationEphemeral1hInputTokens"
# A compaction's prompt is the conversation and a request for its summary. More than that is other calls too.
LEEWAY = 0.25


class RunningTotals:
    """The calls since the last `cost-state` record, which Claude Code writes as it exits."""

    def __init__(self) -> None:
        self.before: Json = {}
        self._begin()

    def _begin(self) -> None:
        self.calls: dict[str, LogCall] = {}  # by id; a reply's last line has its whole usage
        self.compactions: dict[LogCall, int] = {}  # with the size of the conversation before each
        self.delegated = False  # a sub-agent's calls are in the totals, but in a log of their own

    def settle(self, record: Json) -> None:
        """Where one compaction alone explains what the totals have beyond the logged calls, give it that usage."""
        if len(self.compactions) == 1 and not self.delegated:
            [(call, size)] = self.compactions.items()
            for model in record["modelUsage"]:
                usage = self._unlogged(record, model)
                if usage and abs(usage.prompt - size) < LEEWAY * size:
                    call.model = model.removesuffix("[1m]")
                    call.usage = usage
        self.before = record
        self._begin()

    def _unlogged(self, record: Json, model: str) -> Usage | None:
        left = _counts(record, model)
        if self.before.get("startTime") == record.get("startTime"):
            left.subtract(_counts(self.before, model))
        for call in self.calls.values():
            if call.model.startswith(model.removesuffix("[1m]")):
                usage = call.usage
                plain = usage.prompt - usage.cache_read - usage.cache_write
                left.subtract(
                    dict(zip(FIELDS, (plain, usage.cache_read, usage.cache_write, usage.output), strict=True))
                )
                left[LONG_WRITES] -= usage.long_write or 0
        plain, read, written, output = counts = [left[name] for name in FIELDS]
        if min(counts) < 0:
            return None
        return Usage(plain + read + written, read, written, output, min(written, max(0, left[LONG_WRITES])))


def _counts(record: Json, model: str) -> Counter[str]:
    figures = record.get("modelUsage", {}).get(model, {})
    return Counter({name: int(figures.get(name) or 0) for name in (*FIELDS, LONG_WRITES)})
