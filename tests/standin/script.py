"""What a test tells the stand-in to answer, and what it learns about each request, whatever the protocol."""

import hashlib
import json
import secrets
from dataclasses import dataclass, field


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # a string is the input of a custom tool
    id: str = ""


@dataclass
class Reply:
    text: str = ""
    thinking: str = ""
    calls: list[Call] = field(default_factory=list)
    cut_short: bool = False  # stopped by the output limit
    extra: list[dict] = field(default_factory=list)  # blocks or items in the provider's JSON, after the thinking


@dataclass
class Status:
    """An HTTP error, by default with a body in the provider's format."""

    status: int
    headers: dict = field(default_factory=dict)
    body: bytes | None = None


@dataclass
class Cut:
    """The connection breaks after some events, or halfway through a plain body."""

    reply: Reply = field(default_factory=lambda: Reply("This reply breaks off before it is finished."))
    after: int = 4


@dataclass
class StreamError(Cut):
    """The provider's own error event ends the stream."""


@dataclass
class Stall(Cut):
    """A silence after some events, or before a plain body. It ends early if the client leaves."""

    seconds: float = 30


class Stale:
    """The provider reads the whole request, and closes the connection without an answer."""


@dataclass
class Piece:
    """One thing that the model reads."""

    role: str  # head, system, user, assistant
    kind: str  # tool, text, thinking, call, result, image, file, other
    text: str = ""
    call: str = ""
    name: str = ""
    signature: str = ""
    marked: bool = False


@dataclass
class Usage:
    prompt: int = 0
    read: int = 0
    written: int = 0
    output: int = 0


@dataclass
class Request:
    method: str
    path: str  # with its query
    headers: dict  # lower-case names
    raw: bytes
    protocol: str = ""
    endpoint: str = ""  # generate, count, compact, or "" for any other path
    body: dict = field(default_factory=dict)
    pieces: list[Piece] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    refused: str = ""  # the rule that it broke
    left: bool = False  # the client went away before the reply ended
    sent: bytes = b""  # the body of our answer, as far as it got

    @property
    def tokens(self):
        return self.usage.prompt

    @property
    def text(self):
        """Everything that the model reads, the tool definitions aside."""
        return "\n".join(piece.text for piece in self.pieces if piece.kind != "tool")

    @property
    def tools(self):
        return [piece.name for piece in self.of("tool")]

    @property
    def results(self):
        """Every tool result, by call id, oldest first."""
        return {piece.call: piece.text for piece in self.of("result")}

    @property
    def fresh(self):
        """The pieces after the last reply."""
        replies = [n for n, piece in enumerate(self.pieces) if piece.role == "assistant"]
        return self.pieces[replies[-1] + 1 :] if replies else self.pieces

    def of(self, kind):
        return [piece for piece in self.pieces if piece.kind == kind]

    def results_of(self, tool):
        calls = {piece.call for piece in self.of("call") if piece.name == tool}
        return [text for call, text in self.results.items() if call in calls]


class Invalid(Exception):
    """A request breaks a provider's rule."""

    def __init__(self, message, code=None):
        super().__init__(message)
        self.code = code


def require(condition, message, code=None):
    if not condition:
        raise Invalid(message, code)


def new_id(prefix):
    return prefix + secrets.token_hex(12)


def spelled(value):
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def fingerprint(*texts):
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:24]


def slices(text, size=12):
    """A text in the small pieces in which providers stream it."""
    size = max(size, len(text) // 20)
    return [text[at : at + size] for at in range(0, len(text), size)]


def event(data, named=True):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()
