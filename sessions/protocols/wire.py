"""What a protocol module provides. Each one is the only place that knows its provider's JSON."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct, field

from sessions.engine.conditions.meter import CacheMarks, Usage
from sessions.engine.history.messages import Block, Parsed, Role
from sessions.engine.history.surface import Rewrite
from sessions.protocols.jsonbytes import Bytes, Json

if TYPE_CHECKING:
    from sessions.protocols.relays import Relay

# generate: a model call, archived. view: counts tokens or compacts, so it sees the surface and changes nothing.
Endpoint = Literal["generate", "view"]
PREWARM = re.compile(rb'"prewarm":\s*true')


class Expected(Struct, frozen=True):
    """What a request says that bears on reading its reply."""

    max_output: int = 0
    usage_chunk: bool = True  # the client takes a last chunk that holds only usage
    binary: bool = False  # a stream comes in Amazon's frames, and not as server-sent events


class Envelope(Struct, kw_only=True):
    """A request, split but not parsed."""

    fields: dict[str, Bytes]  # everything but the messages, as the client wrote it
    messages: list[Bytes]
    fingerprints: list[bytes]  # a fingerprint of each one's bytes
    preamble: list[Bytes] = field(default_factory=list)  # system messages that open the list; they count as head
    head: bytes  # a JSON object of what holds the system prompt and tools
    model: str
    stream: bool = False
    max_output: int = 0
    server_held: bool = False  # the provider holds the history, so there is nothing for us to fold
    cache_ttl: float = 300.0
    marks: CacheMarks = CacheMarks()
    session_hint: str = ""  # a session id that the client put in the body
    long_cache: bool = False  # set by us: the lasting start of the prompt is worth an hour in the cache
    subscribed: bool = False  # set by us: a subscription pays, so how the prompt is cached is left to its client
    no_options: bool = False  # set by us: add no field and no cache mark
    may_chain: bool = False  # its next request may leave the history with the provider
    usage_chunk: bool = True
    binary: bool = False
    safeguards: bool = False  # the provider is to judge calls by the request's user text
    follows: str = ""  # the id of the provider's response that this request continues

    @property
    def warms_cache(self) -> bool:
        """Whether it asks for no real answer."""
        if self.max_output == 1 or bytes(self.fields.get("max_tokens", b"")).strip() == b"0":
            return True
        return bool(PREWARM.search(self.fields.get("prompt_cache_options", b"")))

    @property
    def expected(self) -> Expected:
        return Expected(self.max_output, self.usage_chunk, self.binary)


class Outgoing(Struct, gc=False):
    role: Role
    raw: Bytes
    index: bool = False  # a fold's text: worth a cache mark, if the client uses marks and one is free
    lasting: bool = False  # the part of that text which later folds leave as it is
    joins: bool = False  # from this text on, neighbouring user messages are sent as one
    note: bool = False  # an id notice or a reminder, which a protocol may join to the message before it
    inside: bool = False  # such a note belongs in the result before it; any other text so marked goes there or nowhere
    hidden: bool = False  # from a round that the client never saw


class Tool(Struct, frozen=True):
    name: str
    description: str
    schema: Json


class Answer(Struct):
    """The gateway's result for one call."""

    call: str
    blocks: list[Block]  # text, and perhaps an image or a file
    error: bool = False


class Refusal(Struct, frozen=True):
    """A provider's error that another request might avoid."""

    kind: Literal[
        "overflow",  # too many tokens
        "too_large",  # too many bytes
        "images",  # too many, or one that it cannot take
        "thinking",  # reasoning that it will not take back
        "unknown",
    ]
    limit: int | None = None  # the most images, or the longest prompt with the output allowance already deducted
    size: int | None = None  # the prompt's length by its count
    window: int | None = None  # where the provider stated `limit` as a window that the output shares
    bound: bool = False  # the model ties thinking to its prefix, as opposed to one blob being unreadable


class Reply(Struct, kw_only=True):
    """One upstream round."""

    messages: list[bytes] = field(default_factory=list)  # as the provider made them, in the form that a request takes
    usage: Usage = Usage()
    id: str = ""
    complete: bool = False  # false for a stream that broke off or ended in an error
    cut_short: bool = False  # stopped by a length limit or a filter, so its calls may be unfinished
    providers_calls: frozenset[str] = frozenset()  # to tools that the provider runs itself
    refusal: Refusal | None = None  # an error inside a stream, of which the client has been sent nothing


class Wire(Protocol):
    NAME: str
    PATH: re.Pattern[str]  # its endpoints; the group `view` marks those that are no model call
    MAX_BYTES: int | None
    SYSTEM_NEEDS_REPLY: bool  # a system message is legal only just before a reply, or last

    def max_images(self, window: int | None) -> int | None: ...

    def split(self, body: bytes) -> Envelope:
        """Raises Malformed."""

    def parse(self, raw: Bytes) -> Parsed:
        """Raises Malformed. Blocks that it does not know become `other`."""

    def parse_head(self, head: bytes) -> list[Block]:
        """What the model reads of the head: text blocks, and an `other` block with its `tool` for each tool."""

    def binds(self, model: str) -> bool:
        """Whether the model refuses thinking that was made on another prefix."""

    def rewrite(self, raw: Bytes, rewrite: Rewrite) -> bytes | None:
        """None if nothing of the message remains."""

    def user_text(self, text: str) -> bytes: ...

    def reply_text(self, text: str) -> bytes: ...

    def declare(self, tool: Tool) -> bytes: ...

    def answer(self, answers: Sequence[Answer]) -> list[bytes]:
        """The messages that carry these results. The client's own results may follow them."""

    def arrange(self, messages: Sequence[Outgoing], stored: bool) -> list[Bytes]:
        """The messages as a request lists them, with ours joined to their neighbours where they must be.

        `stored` is whether the provider keeps what it answers.
        """

    def assemble(
        self, envelope: Envelope, messages: Sequence[Outgoing], tools: Sequence[bytes], no_calls: bool = False
    ) -> bytes:
        """The body to forward, with `tools` added. `no_calls` makes the model answer in words."""

    def relay(self, expected: Expected, hidden: Collection[str]) -> "Relay": ...

    def refusal(self, status: int, body: bytes, max_output: int) -> Refusal | None: ...

    def error(self, status: int, message: str) -> bytes:
        """Our own error, in the provider's format."""

    def ask(self, model: str, key: str, system: str, blocks: Sequence[Block], max_tokens: int) -> "Question":
        """A plain request of our own, for a summary."""

    def as_agent(self, model: str) -> Json:
        """The fields with which an agent's request differs from that: it streams, thinks and uses the cache."""


class Question(Struct, frozen=True):
    path: str  # below the upstream's base URL
    headers: dict[str, str]
    body: bytes
