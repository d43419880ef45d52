"""The proof that a session is whole: read afresh from the store, checked against its hashes, and rebuilt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import zstandard
from more_itertools import chunked

from sessions import models
from sessions.engine.conditions.meter import Meter
from sessions.engine.history import items, ranges
from sessions.engine.history.ledger import Applied, Edited, Entry, Ledger, Undone
from sessions.engine.history.messages import Message, Part
from sessions.engine.history.surface import Surface
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Malformed
from sessions.services.archive import contents, rewrites, search_filters
from sessions.services.archive.branches import Route
from sessions.services.archive.codecs import decompress, unpack
from sessions.services.archive.state import short_hash
from sessions.services.reports.costs import effects, measurements, savings, tallies
from sessions.services.revisions import records
from sessions.services.revisions.lifecycle import change_of

UNREADABLE = (zstandard.ZstdError, msgspec.MsgspecError, LookupError, TypeError, ValueError, MemoryError)
BATCH = 100  # contents in memory at once


@dataclass
class Verdict:
    messages: int
    branches: int
    requests: int
    problems: list[str]  # none for a session that is whole


def verify(session: models.Session) -> Verdict:
    # The session may be growing. Rows are read before those that they name, so all of those are there.
    requests = list(session.requests.order_by("pk").values_list("pk", "branch_id", "length", "entries", "hidden"))
    revisions = list(session.revisions.select_related("entry").order_by("number"))
    branches = list(session.branches.order_by("number"))
    problems = list(_heads(session))
    entries = _entries(session, problems)
    archive = _messages(session, problems)
    if not problems:
        for branch in branches:
            own = [request for request in requests if request[1] == branch.pk]
            try:
                found = list(_branch(session, branch, archive, entries, own))
            except UNREADABLE as error:
                found = [f"it cannot be rebuilt ({error!r})"]
            problems += [f"Branch {branch.number}: {problem}." for problem in dict.fromkeys(found)]
        problems += _revisions(session, revisions, entries)
        problems += search_filters.problems(session.pk)
        for measure in (tallies.COSTS, effects.EFFECTS, savings.SAVINGS):
            problems += measurements.damage(measure, session)
    return Verdict(len(archive), len(branches), len(requests), problems)


def _heads(session: models.Session) -> Iterator[str]:
    for pk in sorted(rewrites.head_ids(session)):
        if _original(models.Content.objects.filter(pk=pk).first()) is None:
            yield f"The system prompt and tools in content {pk} do not match their hash."


def _original(content: models.Content | None) -> bytes | None:
    if content is None:
        return None
    try:
        raw = decompress(content.packed)
    except UNREADABLE:
        return None
    whole = (contents.digest_of(content.protocol, raw), len(raw)) == (bytes(content.digest), content.size)
    return raw if whole and content.protocol in WIRES else None


def _entries(session: models.Session, problems: list[str]) -> list[Entry]:
    entries = []
    for n, (seq, packed) in enumerate(session.entries.order_by("seq").values_list("seq", "packed")):
        if seq != n:
            problems.append(f"Ledger entry {n} is missing.")
            break
        try:
            entries.append(unpack(decompress(packed), Entry))
        except UNREADABLE:
            problems.append(f"Ledger entry {seq} is damaged.")
    return entries


def _messages(session: models.Session, problems: list[str]) -> list[Message]:
    archive: list[Message] = []
    rows = list(session.messages.order_by("seq"))
    for batch in chunked(enumerate(rows), BATCH):
        stored = models.Content.objects.in_bulk([row.content_id for _, row in batch])
        for seq, row in batch:
            if row.seq != seq:
                problems.append(f"Message {seq} is missing.")
                return archive
            try:
                archive.append(unpack(row.shape, Message))
                problem = _message(row, archive[-1], stored.get(row.content_id))
            except UNREADABLE:
                problem = "its description is damaged"
            if problem:
                problems.append(f"Message {seq}: {problem}.")
    return archive


def _message(row: models.Message, message: Message, content: models.Content | None) -> str:
    """Returns what is wrong with a message, or "" if nothing is."""
    if content is None or (raw := _original(content)) is None:
        return "its content is missing or does not match its hash"
    parsed = contents.parse(content.protocol, raw)
    if contents.searched(content.searched) != contents.search_text(parsed.blocks).encode():
        return "its search text does not match its content"
    if (message.seq, message.role) != (row.seq, row.role) or not 0 <= message.slot <= message.seq:
        return "its row does not match its content"
    if row.redacted:  # its keys and sizes are those of the bytes that the client sent
        alike = [part.kind for part in message.parts] == [block.kind for block in parsed.blocks]
        return "" if alike else "its parts do not match its content"
    identity = parsed.identity(content.protocol)
    if (message.role, message.key, message.match_key) != (identity.role, identity.key, identity.match_key):
        return "its keys do not match its content"
    if row.reply_hash not in (None, short_hash(message.match_key)):
        return "its row does not match its content"
    if _layout(message.parts) != _layout(items.measure(parsed, lambda text: 0)) or message.size != len(raw):
        return "its parts or attachments do not match its content"
    return "" if message.tokens == sum(part.tokens for part in message.parts) else "its token counts do not add up"


def _layout(parts: Iterable[Part]) -> list[tuple[object, ...]]:
    return [(part.kind, part.call, part.nth, part.size, part.error) for part in parts]


def _branch(
    session: models.Session,
    branch: models.Branch,
    archive: list[Message],
    entries: list[Entry],
    requests: Sequence[tuple[int, int, int, int, list[int]]],
) -> Iterator[str]:
    if not (_within(branch.path, len(archive)) and _within(branch.ledger, len(entries))):
        yield "it names a message or a ledger entry that is not stored"
        return
    if branch.protocol not in WIRES or not (branch.parent is None or 0 <= branch.parent < branch.number):
        yield "its protocol or its parent is unknown"
    unpack(branch.meter, Meter)
    route = unpack(branch.route, Route)
    slots = ranges.unpack(branch.path)
    own = [entries[seq] for seq in ranges.unpack(branch.ledger)]
    moments = {(len(own), len(slots))}
    for pk, _, length, entered, hidden in requests:
        if length > len(slots) or entered > len(own) or not all(0 <= seq < len(archive) for seq in hidden):
            yield f"request {pk} names a message or a ledger entry that the branch does not have"
        else:
            moments.add((entered, length))
    # Between revisions each request extends the last, so rebuilding the last rebuilds them all.
    ordered = sorted(moments)
    revised = (Applied, Undone, Edited)
    lasts = [a for a, b in pairwise(ordered) if any(isinstance(entry, revised) for entry in own[a[0] : b[0]])]
    for entered, length in [*lasts, ordered[-1]]:
        ledger = Ledger(archive, own[:entered])
        surface = Surface(ledger, route.head, False, ledger.history(slots)[:length])
        yield from _pairing(surface)
        yield from _reach(surface)
    yield from _rewrites(session, surface)


def _within(runs: Sequence[Sequence[int]], count: int) -> bool:
    return all(0 <= first <= last < count for first, last in runs) and ranges.count(runs) <= count


def _pairing(surface: Surface) -> Iterator[str]:
    """Yields a problem for each call that a fold parts from its result. The client may leave a call open."""
    covered = surface.ledger.covered
    called = {}
    for message in surface.line:
        for part in message.parts:
            if part.kind == "call":
                called[part.call] = message.slot
            elif part.kind == "result":
                slot = called.pop(part.call, message.slot)
                if (slot in covered) != (message.slot in covered) and part.call not in surface.ledger.unpaired:
                    yield f"a fold parts the call in message {slot} from its result"


def _reach(surface: Surface) -> Iterator[str]:
    """Follow the pointers from the texts on the surface, as the model would."""
    ledger = surface.ledger
    tiers = ledger.tiers
    seen = set()
    reached = set[int]()
    pointers = [fold.tier for fold in ledger.folds if f"tier={fold.tier}" in fold.text]
    for tier in pointers:
        if tier not in tiers:
            yield f"a pointer names tier {tier}, which is not stored"
        elif tier not in seen:
            seen.add(tier)
            reached.update(ranges.unpack(tiers[tier].span))
            pointers += tiers[tier].older
    if lost := sorted((ledger.covered - reached) & {message.slot for message in surface.line}):
        yield f"no tier pointer leads to {len(lost)} folded messages, of which the first is {lost[0]}"


def _rewrites(session: models.Session, surface: Surface) -> Iterator[str]:
    rewritten = {piece.message.seq: piece.rewrite for piece in surface.pieces if piece.message and piece.rewrite}
    for seq, rewrite in rewritten.items():
        protocol, packed = session.messages.values_list("content__protocol", "content__packed").get(seq=seq)
        try:
            WIRES[protocol].rewrite(decompress(packed), rewrite)
        except Malformed:
            yield f"message {seq} cannot take its placeholder"


def _revisions(session: models.Session, revisions: Iterable[models.Revision], entries: list[Entry]) -> Iterator[str]:
    applied = {entry.revision for entry in entries if isinstance(entry, Applied)}
    undone = {entry.revision for entry in entries if isinstance(entry, Undone)}
    in_ledger: dict[str, set[int]] = {
        models.Revision.State.APPLIED: applied,
        models.Revision.State.UNDONE: applied & undone,
    }
    for number in sorted(applied - set(session.revisions.values_list("number", flat=True))):
        yield f"Revision {number} is in a ledger, but is not stored."
    for revision in revisions:
        if revision.state in in_ledger and revision.number not in in_ledger[revision.state]:
            yield f"Revision {revision.number} is marked {revision.state}, but no ledger has it so."
        try:
            differing = list(records.disagreements(revision, change_of(revision)))
        except UNREADABLE:
            yield f"Revision {revision.number} is damaged."
            continue
        # A live session may have replaced the revision since it was read.
        if differing and session.revisions.filter(pk=revision.pk, state=revision.state).exists():
            yield f"Revision {revision.number} disagrees with its rows on: {', '.join(differing)}."
