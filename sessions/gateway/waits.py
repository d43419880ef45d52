"""Waiting out a provider's passing error in a hidden round, which the client cannot retry by itself."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

TEMPORARY = (408, 429, 500, 502, 503, 504, 529)  # 529 is Anthropic's "overloaded"
MOST_SECONDS = 60  # rate limits count by the minute, and proxies close a connection that is silent for longer
MOST_WAITS = 4
FIRST_BACKOFF = 0.5  # seconds, doubled each time, as in the providers' own SDKs


def next_wait(status: int, headers: Mapping[str, str], earlier: list[float]) -> float | None:
    """The seconds to wait before the call goes again, after the `earlier` waits, or None to give up."""
    if status not in TEMPORARY or headers.get("x-should-retry") == "false" or len(earlier) == MOST_WAITS:
        return None
    seconds = _retry_after(headers)
    if seconds is None:
        seconds = FIRST_BACKOFF * 2 ** len(earlier)
    if sum(earlier) + seconds <= MOST_SECONDS:
        return max(seconds, 0)
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
