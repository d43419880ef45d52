"""Subscription logins: how a request shows one, and what a response says of its quota."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

TITLES = {"claude": "Claude", "chatgpt": "ChatGPT", "copilot": "GitHub Copilot"}
CLAUDE_TOKEN = "sk-ant-oat"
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
    """A key of TITLES, or nothing for an API key. `headers` has lower-case names."""
    credentials = headers.get("authorization", "") + headers.get("x-api-key", "")
    if CLAUDE_TOKEN in credentials or "oauth-" in headers.get("anthropic-beta", ""):
        return "claude"
    if "chatgpt-account-id" in headers:
        return "chatgpt"
    if "x-initiator" in headers or "copilot-integration-id" in headers:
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
