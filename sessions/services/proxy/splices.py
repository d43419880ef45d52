"""Splicing a surface from the client's own bytes and the ledger's stored text."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from cachetools import LRUCache

from sessions.engine.history.ledger import Note, Section
from sessions.engine.history.messages import Message
from sessions.engine.history.surface import Piece, Surface
from sessions.protocols.jsonbytes import Bytes
from sessions.protocols.wire import Outgoing, Wire
from sessions.services.archive import contents

CACHED_BYTES = 32 * 2**20
_made = LRUCache[object, bytes](CACHED_BYTES, lambda raw: min(len(raw) + 200, CACHED_BYTES))
_lock = threading.Lock()


def splice(
    wire: Wire,
    surface: Surface,
    archive: contents.Archive,
    scope: object,
    sent: Sequence[Bytes] | None = None,
    fingerprints: Sequence[bytes] = (),
) -> list[Outgoing]:
    """The surface's messages. `sent` is the request in hand; without it, history comes from the archive.

    `scope` tells this session's stored bytes from any other's, and from its own before a purge.
    """
    stored = _stored(surface, archive, scope, everything=sent is None)
    outgoing = []
    before = None  # the last piece that is no note
    for piece in surface.pieces:
        message = piece.message
        position = piece.position
        if message is None:
            assert piece.ours is not None
            if isinstance(piece.ours, Section) and _needs_bridge(piece.ours, before):
                outgoing.append(Outgoing("assistant", wire.reply_text(piece.ours.bridge)))
            outgoing.append(_ours(wire, piece.ours))
        elif sent is not None and position is not None:
            raw = _rewritten(wire, piece, sent[position], fingerprints[position]) if piece.rewrite else sent[position]
            outgoing += [Outgoing(piece.role, raw)] if len(raw) else []
        elif raw := _rewritten(wire, piece, stored[message.seq], _key(scope, message)):
            outgoing.append(Outgoing(piece.role, raw, hidden=position is None))
        if not isinstance(piece.ours, Note):
            before = piece
    return outgoing


def _needs_bridge(section: Section, before: Piece | None) -> bool:
    if not section.bridge or section.inside or not before or not before.message:
        return False
    return before.role != "assistant" and before.message.paired


def _ours(wire: Wire, ours: Section | Note) -> Outgoing:
    if isinstance(ours, Note):
        return Outgoing("user", wire.user_text(ours.text), note=True, inside=ours.inside)
    raw = _remembered((wire.NAME, ours.text), partial(wire.user_text, ours.text))
    return Outgoing("user", raw, index=not ours.inside, lasting=ours.lasting, joins=ours.joins, inside=ours.inside)


def _key(scope: object, message: Message) -> object:
    """A seq alone names no content: after a failed commit, the next message takes it."""
    return scope, message.seq, message.key


def _stored(surface: Surface, archive: contents.Archive, scope: object, everything: bool) -> dict[int, bytes]:
    wanted = [p.message for p in surface.pieces if (everything or p.position is None) and p.message]
    with _lock:
        found = {m.seq: raw for m in wanted if (raw := _made.get(_key(scope, m))) is not None}
    missing = [message for message in wanted if message.seq not in found]
    for message, (_, raw) in zip(missing, archive.stored(missing), strict=True):
        found[message.seq] = raw if everything else _remembered(_key(scope, message), raw.__bytes__)
    return found


def _rewritten(wire: Wire, piece: Piece, raw: Bytes, key: object) -> Bytes:
    """Empty if nothing of the message remains."""
    rewrite = piece.rewrite
    return _remembered((key, rewrite), lambda: wire.rewrite(raw, rewrite) or b"") if rewrite else raw


def _remembered(key: object, make: Callable[[], bytes]) -> bytes:
    with _lock:
        raw = _made.get(key)
    if raw is None:
        raw = make()
        with _lock:
            _made[key] = raw
    return raw
