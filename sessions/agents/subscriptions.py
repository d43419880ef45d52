"""Subscription logins: how a request shows one, and what a response says of its quota."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

TITLES = {"claude": "Claude", "chatgpt": "ChatGPT", "copilot": "GitHub Copilot"}
CLAUDE_TOKEN = "sk-ant-oat"
API_KEY = re.compile(r"\bsk-(?:ant-api|proj-|svcacct-|or-)")  # forms that no subscription issues
GITHUB_TOKEN = re.compile(r"Bearer (?:gh[opu]_|github_pat_|tid=)", re.IGNORECASE)  # all that Copilot takes
STATED = "x-foldctl-billing"
CLAUDE_WINDOW = re.compile(r"(anthropic-ratelimit-unified-(\d{1,3})([hd])(?:_(\w{1,20}))?)-utilization")
CHATGPT_WINDOW = re.compile(r"(x-codex-(?:primary|secondary))-used-percent")
NUMBER = re.compile(r"\d{1,10}(\.\d+)?")
MINUTES = {"h": 60, "d": 24 * 60}


class Window(Struct, frozen=True):
    """One of a subscription's limits."""

    minutes: int
    used: float  # from 0 to 1, and more in overage
    resets_at: float | None = None
    scope: str = ""  # the provider's word, if it counts only some models

    @property
    def hours(self) -> float:
        return self.minutes / MINUTES["h"]

    @property
    def days(self) -> int:
        return self.minutes // MINUTES["d"]


def of_request(headers: Mapping[str, str]) -> str:
    """Return whose subscription pays for a request, or "" if it is paid by the token. `headers` has lower-case names.

    The user's word overrules the guess. A subscription that is not in TITLES is "other".
    """
    stated = headers.get(STATED, "").lower()
    if stated == "api":
        return ""
    if stated == "subscription":
        return _guess(headers) or "other"
    return _guess(headers)


def _guess(headers: Mapping[str, str]) -> str:
    authorization = headers.get("authorization", "")
    credentials = f"{authorization} {headers.get('x-api-key', '')}"
    if CLAUDE_TOKEN in credentials:  # workload identity, which is paid by the token, issues this form too
        return "claude"
    if API_KEY.search(credentials):
        return ""
    if "oauth-" in headers.get("anthropic-beta", ""):
        return "claude"
    if "chatgpt-account-id" in headers:
        return "chatgpt"
    # Copilot CLI sends `x-initiator` with the user's own key too.
    if "copilot-integration-id" in headers or ("x-initiator" in headers and GITHUB_TOKEN.match(authorization)):
        return "copilot"
    return ""


def windows(headers: Mapping[str, str]) -> tuple[Window, ...]:
    """The limits that a response's headers report, shortest first."""
    numbers = {name.lower(): float(value) for name, value in headers.items() if NUMBER.fullmatch(value)}
    return tuple(sorted(_reported(numbers), key=lambda window: (window.minutes, window.scope)))


def _reported(numbers: dict[str, float]) -> Iterator[Window]:
    for name, used in numbers.items():
        if found := CLAUDE_WINDOW.fullmatch(name):
            minutes = int(found[2]) * MINUTES[found[3]]
            yield Window(minutes, used, numbers.get(f"{found[1]}-reset"), found[4] or "")
        elif (found := CHATGPT_WINDOW.fullmatch(name)) and (length := numbers.get(f"{found[1]}-window-minutes")):
            yield Window(int(length), used / 100, numbers.get(f"{found[1]}-reset-at"))
