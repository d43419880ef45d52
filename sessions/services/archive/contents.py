"""Content: stored once by its hash, and read back as bytes or blocks."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from more_itertools import sliced
from msgspec import Struct
from zstandard import ZstdError

from sessions import models, vocab
from sessions.agents import speakers
from sessions.engine.history import items
from sessions.engine.history.messages import Block, Identity, Message, Parsed, Part, Role, clean
from sessions.engine.history.speech import TaskEvent, Utterance
from sessions.errors import Refused
from sessions.models import Content
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Bytes, Malformed
from sessions.services import database
from sessions.services.archive.codecs import Blob, compress, decompress

KEEP_EXISTING = "ON CONFLICT (owner_id, digest) DO UPDATE SET size = excluded.size"
BATCH = 500
FEW = 16  # below this, looking the ids up costs more than a batch saves


def digest_of(protocol: str, raw: bytes) -> bytes:
    return hashlib.sha256(protocol.encode() + b"\0" + raw).digest()


def parse(protocol: str, raw: Bytes) -> Parsed:
    """A message that we cannot read is still archived and passed on; whether it is valid is for the provider to say."""
    try:
        return speakers.annotated(WIRES[protocol].parse(raw))
    except Malformed:
        return Parsed("user", [Block("other", bytes(raw).decode(errors="replace"))])


def readable(block: Block) -> str:
    """A block's text as search sees it: a call's arguments without JSON's escapes."""
    if block.kind != "call" or "\\" not in block.text:
        return block.text
    pieces = block.text.split("\\\\")
    return "\\".join(piece.replace('\\"', '"').replace("\\n", "\n").replace("\\t", "\t") for piece in pieces)


def attached(block: Block) -> bytes:
    try:
        return base64.b64decode(block.data, validate=True)
    except ValueError:
        raise Refused("The attachment was not valid base64 when it arrived.") from None


def head_text(pk: int | None) -> str:
    """Returns the text of a stored head: the system prompt and the client's tools."""
    if pk is None:
        return ""
    protocol, raw = load_one(pk)
    try:
        return "\n\n".join(block.text for block in WIRES[protocol].parse_head(raw))
    except Malformed:
        return raw.decode(errors="replace")


def search_text(blocks: Iterable[Block]) -> str:
    return clean("\n".join(map(readable, blocks))).casefold()


def searched(stored: Blob) -> bytes:
    """A content's search text, as UTF-8. One that is damaged must not stop every search; `verify` reports it."""
    try:
        return decompress(stored) if stored else b""
    except ZstdError:
        return b""


def search_texts(ids: Iterable[int]) -> dict[int, bytes]:
    return {pk: searched(stored) for pk, stored in Content.objects.filter(pk__in=ids).values_list("pk", "searched")}


def count(text: str) -> int:
    """Tokens, or a guess if the vocabulary is lost: the archive must go on, though nothing will be folded."""
    try:
        return vocab.count(text)
    except vocab.NoMeter:
        return len(text) // 3


class Packed(NamedTuple):
    """A content's row, but for its owner."""

    digest: bytes
    protocol: str
    size: int
    searched: bytes
    packed: bytes

    @classmethod
    def of(cls, protocol: str, raw: bytes, text: str = "") -> "Packed":
        return cls(
            digest_of(protocol, raw), protocol, len(raw), compress(text.encode()) if text else b"", compress(raw)
        )

    def stored_size(self) -> int:
        return len(self.searched) + len(self.packed)


class Stored(NamedTuple):
    """What a message's row points to."""

    content: Packed
    redacted: bool


def stored_rows(session_id: int, seqs: Sequence[int]) -> dict[int, Stored]:
    found = {}
    columns = [f"content__{name}" for name in Packed._fields]
    for some in sliced(seqs, BATCH):
        messages = models.Message.objects.filter(session_id=session_id, seq__in=some)
        for seq, redacted, digest, protocol, size, text, raw in messages.values_list("seq", "redacted", *columns):
            found[seq] = Stored(Packed(bytes(digest), protocol, size, bytes(text), bytes(raw)), redacted)
    return found


def store(owner_id: int, protocol: str, raw: bytes, text: str = "") -> int:
    return store_many(owner_id, [Packed.of(protocol, raw, text)])[0]


def store_many(owner_id: int, contents: Sequence[Packed]) -> list[int]:
    """Store the contents that are new, and return the id of each content."""
    if len(contents) < FEW:
        return [database.insert(Content, KEEP_EXISTING, owner_id=owner_id, **each._asdict()) for each in contents]
    ids: list[int] = []
    for batch in sliced(contents, BATCH):
        database.insert_many(Content, [each._asdict() | {"owner_id": owner_id} for each in batch], KEEP_EXISTING)
        stored = Content.objects.filter(owner_id=owner_id, digest__in=[each.digest for each in batch])
        found = {bytes(digest): pk for digest, pk in stored.values_list("digest", "pk")}
        ids += [found[each.digest] for each in batch]
    return ids


def load(ids: Iterable[int]) -> dict[int, tuple[str, bytes]]:
    """Returns each content's protocol and bytes, by its id."""
    wanted = list(set(ids))
    found = dict[int, tuple[str, bytes]]()
    for some in sliced(wanted, BATCH):
        stored = Content.objects.filter(pk__in=some).values_list("pk", "protocol", "packed")
        found |= {pk: (protocol, decompress(packed)) for pk, protocol, packed in stored}
    return found


def blocks_of(ids: Iterable[int]) -> dict[int, list[Block]]:
    """Each content's blocks. One that is damaged is left out, since it must not stop every search."""
    found = {}
    for some in sliced(list(set(ids)), BATCH):
        for pk, protocol, packed in Content.objects.filter(pk__in=some).values_list("pk", "protocol", "packed"):
            with suppress(ZstdError):
                found[pk] = parse(protocol, decompress(packed)).blocks
    return found


def load_one(pk: int) -> tuple[str, bytes]:
    return load([pk])[pk]


class Archive:
    """A session's content, for the engine and the pages. `content_ids` is indexed by seq."""

    def __init__(self, content_ids: Sequence[int]) -> None:
        self.content_ids = content_ids

    def stored(self, messages: Sequence[Message]) -> list[tuple[str, bytes]]:
        ids = [self.content_ids[message.seq] for message in messages]
        found = load(ids)
        return [found[pk] for pk in ids]

    def read(self, messages: Sequence[Message]) -> list[list[Block]]:
        read = [parse(protocol, raw).blocks for protocol, raw in self.stored(messages)]
        for message, blocks in zip(messages, read, strict=True):
            # A log can say that the client wrote a text, where its bytes do not.
            for part, block in zip(message.parts, blocks, strict=False):
                block.synthetic = part.injected and not block.injected
        return read

    def count(self, text: str) -> int:
        return vocab.count(text)

    def utterances(self, role: Role, block: Block, call: Block | None = None) -> list[Utterance]:
        return speakers.utterances(role, block, call)

    def task_events(self, role: Role, block: Block, call: Block | None = None) -> list[TaskEvent]:
        return speakers.task_events(role, block, call)


class NewMessage(Struct):
    """A message that is ready to store. Making one is the slow part, so do it before taking a lock."""

    raw: bytes
    identity: Identity
    parts: list[Part]
    content: Packed

    @classmethod
    def of(
        cls,
        protocol: str,
        raw: bytes,
        parsed: Parsed | None = None,
        identity: Identity | None = None,
        count: Callable[[str], int] = count,
    ) -> "NewMessage":
        parsed = parsed or parse(protocol, raw)
        parts = items.measure(parsed, count)
        content = Packed.of(protocol, raw, search_text(parsed.blocks))
        return cls(raw, identity or parsed.identity(protocol), parts, content)
