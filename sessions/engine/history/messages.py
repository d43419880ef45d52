"""Messages as the engine sees them, whatever protocol they came in."""

import hashlib
from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct, field

from sessions.engine.history.speech import TaskEvent, Utterance

Role = Literal["system", "user", "assistant", "tool"]  # "system" includes developer messages
Kind = Literal["text", "thinking", "call", "result", "image", "file", "other"]
ATTACHMENTS = ("image", "file")
# Among the names of standing instructions:
READ_PREFIX = "read:"  # a guess from a call's arguments, so these have a budget of their own; then file:call
SKILL_READ_PREFIX = "read-skill:"  # likewise, and it may only have been looked at, so it holds only for that turn
READ_PREFIXES = (READ_PREFIX, SKILL_READ_PREFIX)
EDIT_PREFIX = "edit:"  # no instruction: the call changes that file, which outdates earlier reads of it
PROVIDERS_SUMMARY = "compaction"  # all that is left of what came before it, so it never gives way
TOOL_CHANGE = "tool-change"  # adds a tool or removes one, so it never gives way either
Switches = tuple[tuple[str, bool], ...]  # tools by name, each offered to the model from here on (True) or withdrawn


class Block(Struct, gc=False):
    """One piece of a message, with its content. A result's attachments follow it as blocks that share its `call`."""

    kind: Kind
    text: str = ""  # for a call, its arguments as JSON with sorted keys; for an attachment, its name or address
    call: str = ""  # the id that pairs a call with its result
    tool: str = ""
    error: bool = False
    data: str = ""  # an attachment's base64, or the signature of a thought
    media_type: str = ""
    standing: str = ""  # the name of the standing instruction that it carries or loads
    namespace: str = ""  # that a tool is declared in
    switches: Switches = ()
    # Set by `sessions.agents`, which sees the whole message:
    injected: bool = False  # text in the user's name with none of their words, or a system notice of a passing event
    synthetic: bool = False  # a log says that the client wrote it, whatever its wording
    attribution: Utterance | None = None  # its speaker, where only a neighbouring block tells
    doubtful: bool = False  # it may be the rest of another speaker's text


class Identity(Struct, frozen=True, gc=False):
    """What stays the same when a client serialises a message anew."""

    role: Role
    key: bytes  # of the content
    match_key: bytes  # of what survives pruning: the call ids, or else the content without its thinking
    switches: Switches = ()


class Parsed(Struct, gc=False):
    role: Role
    blocks: list[Block]

    def identity(self, protocol: str) -> Identity:
        # Clients drop empty text and send parallel results in any order.
        blocks = sorted((b for b in self.blocks if b.kind != "text" or b.text.strip()), key=lambda b: b.call)
        fingerprints = [digest(b.kind, b.call, b.tool, b.text.strip(), b.data, "!" * b.error) for b in blocks]
        key = digest(protocol, self.role, b"".join(fingerprints))
        calls = sorted({b.call for b in blocks if b.call})
        switches = tuple(each for block in self.blocks for each in block.switches)
        if calls and (self.role != "assistant" or all(map(is_issued, calls))):
            return Identity(self.role, key, digest(protocol, self.role, *calls), switches)
        said = [each for each, b in zip(fingerprints, blocks, strict=True) if b.kind != "thinking"]
        return Identity(self.role, key, digest(protocol, self.role, b"".join(said or fingerprints)), switches)


class Part(Struct, array_like=True, omit_defaults=True, gc=False):
    """A block without its content: all that planning needs, and small enough to keep in memory."""

    kind: Kind
    tokens: int
    item: int = 0
    call: str = ""
    tool: str = ""
    nth: int = 0  # an attachment's place among those with the same `call`
    size: int = 0  # bytes, for results and attachments
    error: bool = False
    injected: bool = False  # text that the client added in the user's name, or a system notice of a passing event
    standing: str = ""  # the name of the standing instruction that this part carries or loads

    @property
    def instructs(self) -> bool:
        """Text inside a result cannot make it standing, although 0.1.0 stored that it did."""
        forged = self.kind == "result" and self.standing.startswith("text:")
        return bool(self.standing) and not forged and not self.standing.startswith(EDIT_PREFIX)


class Message(Struct, gc=False):
    seq: int  # its number in the session, in order of arrival
    slot: int  # its place in a branch: its own seq or, if it is the client's edit of a message, that one's slot
    role: Role
    parts: list[Part]
    key: bytes
    match_key: bytes = field(name="mark")  # the name under which it is stored and exported
    tokens: int
    size: int
    at: float
    made_on: bytes = b""  # for a reply that passed through us, the chain of the surface that it answered
    deleted: bool = False  # a person deleted it and the client sent it again, so it is stored blank

    @property
    def speaks(self) -> bool:
        """Whether this holds the user's own words."""
        if self.role == "user":
            for part in self.parts:  # each fold asks thousands of messages, and `any` is slower
                if part.kind == "text" and not part.injected:
                    return True
        return False

    @property
    def spoken(self) -> int:
        """The tokens of what the user or the agent says in it."""
        return sum(part.tokens for part in self.parts if part.kind == "text" and part.item and not part.injected)

    @property
    def passing(self) -> bool:
        """Whether it is a system message in which the client only reports something that has just happened."""
        return self.role == "system" and all(part.injected for part in self.parts)

    @property
    def paired(self) -> bool:
        """Whether it makes or answers a tool call."""
        return any(part.call for part in self.parts)

    @property
    def issued(self) -> bool:
        """Whether it makes or answers a call whose id a provider issued."""
        return any(is_issued(part.call) for part in self.parts)

    @property
    def thinking(self) -> int:
        return sum(part.tokens for part in self.parts if part.kind == "thinking")


class Head(Struct, frozen=True, gc=False):
    """The system prompt and tool definitions that a request carries outside its messages."""

    key: bytes = b""
    tokens: int = 0
    size: int = 0


class Texts(Protocol):
    """The engine's way to content, which it neither holds nor loads."""

    def read(self, messages: Sequence[Message]) -> list[list[Block]]:
        """Each message's blocks, parallel to its parts. One call is one query, so ask for many at once."""

    def count(self, text: str) -> int: ...

    def utterances(self, role: Role, block: Block, call: Block | None = None) -> list[Utterance]:
        """The block's text by speaker, in order. `call` is the call that a result answers."""

    def task_events(self, role: Role, block: Block, call: Block | None = None) -> list[TaskEvent]:
        """What the client says in the block of commands and sub-agents that run in the background."""


def digest(*fields: str | bytes) -> bytes:
    framed = bytearray()
    for each in fields:
        if not each:  # most of a block's fields are empty
            framed += b"0:"
        else:
            data = each.encode("utf-8", "surrogatepass") if isinstance(each, str) else each
            framed += b"%d:%b" % (len(data), data)
    return hashlib.sha256(framed).digest()[:16]


def is_issued(call: str) -> bool:
    """Whether an id is likely to name one call of a conversation. It proves nothing across two."""
    return len(call) >= 16  # providers issue long random ids; local servers count from "call_0"


def clean(text: str) -> str:
    """Text that every database and page can hold: no NUL, no lone surrogate."""
    whole = text if text.isascii() else text.encode(errors="replace").decode()
    return whole.replace("\0", "\ufffd")


def last_reply(messages: Sequence[Identity | Message]) -> range:
    """Returns the positions of the last run of assistant messages. With no reply, an empty range at the start."""
    stop = next((n + 1 for n in reversed(range(len(messages))) if messages[n].role == "assistant"), 0)
    start = stop
    while start and messages[start - 1].role == "assistant":
        start -= 1
    return range(start, stop)


def label(text: str, chars: int = 200) -> str:
    """Returns a client's text made fit for a short database column."""
    return clean(text[:chars])
