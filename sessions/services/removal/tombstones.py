"""Knowing a deleted conversation again when its client, still running, sends it once more."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from more_itertools import sliced

from sessions.engine.align import is_distinct
from sessions.engine.messages import Message
from sessions.models import Session, Tombstone
from sessions.services.removal.scrubbing import keyed_number

BATCH = 500


def erect(owner_id: int, names: Iterable[str], messages: Iterable[Message]) -> None:
    """`names` are the client's ids for the session and its threads."""
    stones = {_name(name): False for name in names if name}
    for message in messages:
        digest = _digest(message)
        stones[digest] = stones.get(digest, False) or bool(message.made_on) or message.issued
    Tombstone.objects.bulk_create(
        [Tombstone(owner_id=owner_id, digest=digest, witness=witness) for digest, witness in stones.items()],
        batch_size=BATCH, ignore_conflicts=True,
    )  # fmt: skip


def was_deleted(owner_id: int, name: str) -> bool:
    """By the client's id for a session, unless it has been imported again."""
    buried = Tombstone.objects.filter(owner_id=owner_id, digest=_name(name)).exists()
    return buried and not Session.objects.filter(owner_id=owner_id, key=name, live=False).exists()


def deleted_among(owner_id: int, threads: Iterable[str], messages: Sequence[Message]) -> set[int]:
    """The seqs of those new messages that were deleted, if they come as the same conversation.

    The same words in another conversation are archived as usual. An ordinary request, which brings no history that
    we did not see being made, costs no query.
    """
    if not any(m.slot != m.seq or (m.role == "assistant" and not m.made_on) for m in messages):
        return set()
    names, digests = set(map(_name, threads)), {message.seq: _digest(message) for message in messages}
    wanted, stones = [*names, *digests.values()], dict[int, bool]()
    for some in sliced(wanted, BATCH):
        found = Tombstone.objects.filter(owner_id=owner_id, digest__in=some)
        stones |= found.values_list("digest", "witness")
    deleted = {seq for seq, digest in digests.items() if digest in stones}
    opening = {message.seq for message in takewhile(lambda message: message.seq in deleted, messages)}
    witnesses = (message for message in messages if stones.get(digests[message.seq]))
    proved = any(m.seq in opening or is_distinct(m) or m.issued for m in witnesses)
    return deleted if proved or not names.isdisjoint(stones) else set()


def _digest(message: Message) -> int:
    """A mark outlasts the client's pruning, but tells results apart only if their call ids were issued."""
    return keyed_number(message.mark if message.role == "assistant" or message.issued else message.key)


def _name(name: str) -> int:
    return keyed_number(b"session:" + name.encode())
