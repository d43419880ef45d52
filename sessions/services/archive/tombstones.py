"""Knowing a deleted conversation again when its client, still running, sends it once more.

The proof is its id or, if it had none, its whole history. Its messages are filed under that proof, so their
tombstones hold in no other conversation.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from more_itertools import sliced

from sessions.engine.history.messages import Identity, Message, digest, last_reply
from sessions.models import Session, Tombstone
from sessions.services import database
from sessions.services.hashes import keyed_number

BATCH = 500
UNFILED = b""  # 0.1.0 kept the tombstones of all conversations together
ANY = "SELECT 1 FROM agent_sessions_tombstone WHERE owner_id = %s LIMIT 1"  # spares a first import the slower queries

Key = TypeVar("Key")
History = Sequence[Identity | Message]


class Buried:
    """A session's conversations, gathered before it goes. A message's tombstone holds only once its proof has one."""

    def __init__(self, owner_id: int) -> None:
        self.owner_id = owner_id
        self.fingerprints = defaultdict[bytes, set[bytes]](set)  # by proof

    def add(self, thread: str, history: Sequence[Message], held: Iterable[Message]) -> None:
        """Write the tombstones that it has not yet. `held` is every message that the branch has had, in any version."""
        fingerprints = set(map(_fingerprint, held))
        for proof in [_by_id(thread)] if thread else _by_history(history):
            _erect(self.owner_id, [proof + each for each in fingerprints - self.fingerprints[proof]])
            self.fingerprints[proof] |= fingerprints

    def seal(self) -> None:
        """Call it in the transaction that deletes the session."""
        _erect(self.owner_id, list(self.fingerprints))


def bury_names(session: Session) -> None:
    """Write tombstones for what names a session in an export: its id, its start, and its history-fold file."""
    _erect(session.user_id, _names(session))


def marking(session: Session) -> set[int]:
    """The digests of the tombstones by which it would count as deleted."""
    threads = session.branches.exclude(thread="").values_list("thread", flat=True).distinct()
    return {keyed_number(proof) for proof in (*_names(session), *map(_by_id, threads))}


def _names(session: Session) -> list[bytes]:
    proofs = [_by_start(session.created_at), _by_file(f"session-{session.pk}")]
    if session.key:
        proofs.append(_by_id(session.key))
    return proofs


def _erect(owner_id: int, marks: Sequence[bytes]) -> None:
    for some in sliced(marks, database.ROWS_AT_ONCE):
        rows = [Tombstone(owner_id=owner_id, digest=keyed_number(each)) for each in some]
        with database.writing():
            Tombstone.objects.bulk_create(rows, ignore_conflicts=True)


def was_deleted(owner_id: int, name: str, names_file: bool = False) -> bool:
    """Whether the session with this client's id or history-fold file was deleted, and not imported again."""
    proofs = [_by_id(name), _unfiled_id(name)]
    if names_file:
        proofs.append(_by_file(name))
    buried = _standing(owner_id, dict(enumerate(proofs)))
    return bool(buried) and not Session.objects.filter(owner_id=owner_id, key=name, live=False).exists()


def was_deleted_without_id(owner_id: int, histories: Iterable[History], began: datetime | None = None) -> bool:
    """Whether a session that began at this moment, or had one of these whole histories, was deleted."""
    if not database.fetch(ANY, [owner_id]):
        return False
    proofs = [proof for history in histories for proof in _as_continued(history)]
    if began:
        proofs.append(_by_start(began))
    return bool(_standing(owner_id, dict(enumerate(proofs))))


def deleted_among(owner_id: int, thread: str, history: Sequence[Message], new: Sequence[Message]) -> set[int]:
    """The seqs of those `new` messages that were deleted from this same conversation.

    An ordinary request, which brings no reply that we did not see being made, costs no query.
    """
    if all(message.role != "assistant" or message.made_on for message in new):
        return set()
    reply = last_reply(history)
    if thread:
        proofs = {_by_id(thread): _by_id(thread), UNFILED: _unfiled_id(thread)}
    else:
        proofs = {proof: proof for proof in _as_continued(history)}
    for proof in _standing(owner_id, proofs):
        return _standing(owner_id, {message.seq: proof + _fingerprint(message) for message in new})
    if thread or not _standing(owner_id, {0: _fingerprint(history[0])}):
        return set()
    unfiled = _standing(owner_id, {message.seq: _fingerprint(message) for message in history})
    whole = all(message.seq in unfiled for message in history[: reply.stop])
    return unfiled & {message.seq for message in new} if whole else set()


def _by_history(history: Sequence[Message]) -> set[bytes]:
    """The forms in which a client with no id comes back: going on, asking again, or without a passing reminder."""
    reply = last_reply(history)
    asked = last_reply(history[: reply.start]).stop
    lasting = [m for n, m in enumerate(history) if not asked < n < reply.start or m.paired]
    forms = [history, lasting, history[: reply.start]] if asked else [history, lasting]
    return {_whole(form) for form in forms if form}


def _as_continued(history: History) -> list[bytes]:
    """The proofs of the conversations that this history may be, or go on from."""
    reply = last_reply(history)
    return [_whole(history[:end]) for end in (reply.start, reply.stop, len(history))]


def _standing(owner_id: int, wanted: Mapping[Key, bytes]) -> set[Key]:
    """Returns the keys of those values in `wanted` that have a tombstone."""
    if not database.fetch(ANY, [owner_id]):
        return set()
    digests = {key: keyed_number(data) for key, data in wanted.items()}
    found = set[int]()
    for some in sliced(list(digests.values()), BATCH):
        found.update(Tombstone.objects.filter(owner_id=owner_id, digest__in=some).values_list("digest", flat=True))
    return {key for key, tombstone in digests.items() if tombstone in found}


def _fingerprint(message: Message) -> bytes:
    """A match key outlasts the client's pruning, but tells results apart only if their call ids were issued."""
    return message.match_key if message.role == "assistant" or message.issued else message.key


def _whole(history: History) -> bytes:
    return digest("history", *(message.key for message in history))


def _by_start(began: datetime) -> bytes:
    return digest("began", began.astimezone(UTC).isoformat())


def _by_file(name: str) -> bytes:
    return digest("file", name)


def _by_id(name: str) -> bytes:
    return digest("id", name)


def _unfiled_id(name: str) -> bytes:
    return b"session:" + name.encode()
