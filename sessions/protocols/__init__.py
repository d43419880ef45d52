"""The wire protocols, by name."""

from sessions.protocols import anthropic, chat, responses
from sessions.protocols.wire import Endpoint, Wire

WIRES: dict[str, Wire] = {anthropic.NAME: anthropic, chat.NAME: chat, responses.NAME: responses}


def route(path: str) -> tuple[Wire, Endpoint] | None:
    return next(((wire, endpoint) for wire in WIRES.values() if (endpoint := wire.endpoint(path))), None)


def likeliest(upstream: str, path: str) -> Wire:
    """The protocol in whose format our own error on this path should be written."""
    if found := route(path):
        return found[0]
    return anthropic if upstream == "anthropic" or "/messages" in path else chat
