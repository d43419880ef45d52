"""The wire protocols, by name and by path."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from sessions.protocols import anthropic, chat, responses
from sessions.protocols.wire import Endpoint, Envelope, Wire

WIRES: dict[str, Wire] = {anthropic.NAME: anthropic, chat.NAME: chat, responses.NAME: responses}
# These two serve the Messages protocol with the model in the path.
VERTEX = re.compile(r"/publishers/anthropic/models/(?P<model>[^/]+):(?:rawPredict|streamRawPredict)$")
INVOKE_MODEL = re.compile(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$")
VERTEX_COUNTER = "count-tokens"  # in the place of the model


class Operation(NamedTuple):
    """What a path says about the request that is posted to it."""

    wire: Wire
    endpoint: Endpoint
    model: str = ""
    binary: bool = False  # the reply is streamed in Amazon's frames

    def takes(self, body: bytes) -> bool:
        """Whether the body is in this protocol. InvokeModel serves other vendors' models, each in its own format."""
        return not self.model or b'"anthropic_version"' in body

    def split(self, body: bytes) -> Envelope:
        """Raises Malformed."""
        envelope = self.wire.split(body)
        envelope.model = self.model or envelope.model
        envelope.stream |= self.binary
        envelope.binary = self.binary
        return envelope


def route(path: str) -> Operation | None:
    if found := VERTEX.search(unquote(path)):
        if found["model"] == VERTEX_COUNTER:
            return Operation(anthropic, "view")
        return Operation(anthropic, "generate", found["model"])
    if found := INVOKE_MODEL.search(path):
        return Operation(anthropic, "generate", unquote(found["model"]), binary=bool(found["stream"]))
    for wire in WIRES.values():
        if found := wire.PATH.search(path):
            return Operation(wire, "view" if found.lastgroup == "view" else "generate")
    return None


def likeliest(upstream: str, path: str) -> Wire:
    """The protocol in whose format our own error on this path should be written."""
    if found := route(path):
        return found.wire
    return anthropic if upstream == "anthropic" or "/messages" in path else chat
