"""A strict stand-in for the model providers, and a scripted agent to talk to it."""

from tests.standin.agent import Agent, Broken, Refused
from tests.standin.provider import Provider
from tests.standin.script import Call, Cut, Reply, Request, Stale, Stall, Status, StreamError

PROTOCOLS = ("anthropic", "chat", "responses")

__all__ = [
    "PROTOCOLS",
    "Agent",
    "Broken",
    "Call",
    "Cut",
    "Provider",
    "Refused",
    "Reply",
    "Request",
    "Stale",
    "Stall",
    "Status",
    "StreamError",
]
