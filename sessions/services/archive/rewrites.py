"""Changing one session's stored rows and files, which only a purge may do.

What to change is worked out with no lock held, and written in short transactions. Each checks that its rows are still
as they were read.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import NamedTuple

from django.db.models import F, Model
from more_itertools import sliced
from msgspec import structs

from sessions import models
from sessions.engine.history.ledger import Applied, Asked, Change, Entry, Rounds
from sessions.engine.history.messages import Message, digest
from sessions.errors import NotFound
from sessions.models import Session
from sessions.models.archive import new_epoch
from sessions.protocols import blanks
from sessions.services import database
from sessions.services.archive import contents, disk, redaction
from sessions.services.archive.codecs import compress, decompress, pack, unpack
from sessions.services.archive.fragments import PartRemover
from sessions.services.archive.redaction import Redacted, Scrub, Scrubber, one_line


class Scrubs(NamedTuple):
    original: Scrub  # for what the client sent
    derived: Scrub  # for what was made from that: folds, titles, and the context tools' rounds


class Remover:
    """Removes secrets that it has in hand, and so also the parts that were cut from them."""

    def __init__(self, whole: Scrub, secrets: Iterable[str]) -> None:
        self._whole = whole
        self._fragments = PartRemover(secrets)

    def original(self, text: str) -> str:
        return self._fragments.from_original(self._whole(text))

    def derived(self, text: str, was_said: Callable[[str], bool] = lambda words: False) -> str:
        return self._whole(self._fragments.from_derived(text, was_said))

    def scrubs(self, session: Session) -> Scrubs:
        @cache
        def remaining() -> str:
            return "\n".join(one_line(self.original(text)) for text in _sent_texts(session))

        return Scrubs(self.original, partial(self.derived, was_said=cache(lambda words: words in remaining())))


class Rewritten(NamedTuple):
    """A message as it is to be."""

    pk: int
    old_content: int
    content: contents.Packed
    shape: bytes
    unsigned: int | None  # its slot, if its thinking becomes void


def messages(session: Session, content_ids: Collection[int], scrubs: Scrubs) -> Iterator[Sequence[Rewritten]]:
    """Returns the messages that have anything to scrub, scrubbed, in batches for `save`."""
    return database.batches(_rewritten(session, content_ids, scrubs), lambda each: each.content.stored_size())


def _rewritten(session: Session, content_ids: Collection[int], scrubs: Scrubs) -> Iterator[Rewritten]:
    hidden = _hidden(session)
    for pk, seq, content_id, shape in session.messages.order_by("seq").values_list("pk", "seq", "content", "shape"):
        if content_id not in content_ids and seq not in hidden:
            continue
        if not (stored := contents.load([content_id])):  # another purge or a deletion has taken it
            continue
        protocol, raw = stored[content_id]
        ways = [scrubs.derived, scrubs.original] if seq in hidden else [scrubs.original]
        if not (redacted := _scrubbed(protocol, raw, ways)):
            continue
        message: Message = unpack(shape, Message)
        for part in message.parts:
            part.standing = scrubs.original(part.standing)
        if seq in hidden:  # the model is sent the stored bytes, so the surface has changed
            message.key = digest(redacted.raw)
        unsigned = message.slot if seq in hidden and message.thinking else None
        yield Rewritten(pk, content_id, contents.Packed.of(protocol, *redacted), pack(message), unsigned)


def save(session: Session, batch: Sequence[Rewritten]) -> int:
    """Point messages at their scrubbed content. Returns how many; one that another purge has changed is left."""
    with _changing(session):
        now = dict(models.Message.objects.filter(pk__in=[each.pk for each in batch]).values_list("pk", "content"))
        due = [each for each in batch if now.get(each.pk) == each.old_content]
        for each, content_id in zip(due, contents.store_many(session.user_id, [e.content for e in due]), strict=True):
            database.update(models.Message, each.pk, content_id=content_id, shape=each.shape, redacted=True)
    return len(due)


def heads(session: Session, content_ids: Collection[int], scrub: Scrub, save: bool = True) -> int:
    """Returns how many of its system prompts, each with its tools, are among that content."""
    held = contents.load(pk for pk in head_ids(session) if pk in content_ids)
    for pk, (protocol, raw) in held.items():
        scrubbed = blanks.edited(raw, scrub)
        if save and scrubbed != raw:
            with _changing(session):
                head = contents.store(session.user_id, protocol, scrubbed)
                session.branches.filter(head=pk).update(head=head)
                session.requests.filter(head=pk).update(head=head)
    return len(held)


def derived(session: Session, scrub: Scrub, save: bool = True) -> list[Model]:
    """Scrub all that is not content. Returns the rows that had anything to scrub."""
    found = []
    for row, values in _derived(session, scrub):
        if changes := {name: value for name, value in values.items() if value != getattr(row, name)}:
            found.append(row)
            if save and not _update(session, row, changes):
                session.refresh_from_db(fields=["title", "project"])
                return derived(session, scrub)
    return found


def _update(session: Session, row: Model, changes: dict[str, object]) -> bool:
    """Returns False if the row has changed since it was read, as a revision does when it is applied."""
    stored = type(row)._base_manager.filter(pk=row.pk)
    with _changing(session):
        is_same = stored.values(*changes).first() == {name: getattr(row, name) for name in changes}
        return is_same and bool(stored.update(**changes))


@contextmanager
def _changing(session: Session) -> Iterator[None]:
    """A transaction under the session's lock, after which every cache of it starts again."""
    with database.writing():
        row = Session.with_staged.filter(pk=session.pk).exclude(owner=None, staged_until=None)
        if not row.update(epoch=new_epoch(), version=F("version") + 1):
            raise NotFound("There is no session {session}.", session=session.pk)
        yield


def restored(session: Session) -> None:
    """Remove purged secrets and their parts from a session that was imported from an older export."""
    if not (scrubber := Scrubber.of(session.user_id)):
        return
    ids = {*session.messages.values_list("content", flat=True), *head_ids(session)}
    secrets = set[str]()
    for pk in ids:
        blanks.edited(contents.load_one(pk)[1], partial(scrubber.text, on_secret=secrets.add))
    scrubs = Remover(scrubber.text, secrets).scrubs(session)
    for batch in messages(session, ids, scrubs):
        save(session, batch)
    heads(session, ids, scrubs.original)
    derived(session, scrubs.derived)
    disk.remove_unused(session.user_id)


def files(session: Session, scrub: Scrub) -> None:
    edited = cache(partial(blanks.edited, change=scrub))
    for path in disk.files_of(session.pk):
        lines = path.read_bytes().split(b"\n")
        if list(map(edited, lines)) != lines:
            with _changing(session):  # it may have grown meanwhile
                path.write_bytes(b"\n".join(map(edited, path.read_bytes().split(b"\n"))))


def _scrubbed(protocol: str, raw: bytes, scrubs: list[Scrub]) -> Redacted | None:
    """Returns the message under the first scrub that leaves its blocks in place, or None."""
    for scrub in scrubs:
        with suppress(redaction.Structural):
            return redaction.scrubbed(protocol, raw, scrub)
    return None


def head_ids(session: Session) -> set[int]:
    holders = (session.branches, session.requests)
    return {pk for each in holders for pk in each.values_list("head", flat=True) if pk}


def _sent_texts(session: Session) -> Iterator[str]:
    """All that the client sent, in each spelling that an excerpt of it may have."""
    yield from map(contents.head_text, head_ids(session))
    hidden = _hidden(session)
    ids = {pk for seq, pk in session.messages.values_list("seq", "content") if seq not in hidden}
    for some in sliced(sorted(ids), contents.BATCH):
        for protocol, raw in contents.load(some).values():
            for block in contents.parse(protocol, raw).blocks:
                yield from {block.text, contents.readable(block)}


def _hidden(session: Session) -> set[int]:
    entries = (unpack(decompress(packed), Entry) for packed in session.entries.values_list("packed", flat=True))
    linked = (entry.messages for entry in entries if isinstance(entry, Rounds))
    return set[int]().union(*linked, *session.requests.values_list("hidden", flat=True))


def _derived(session: Session, scrub: Scrub) -> Iterator[tuple[Model, dict[str, object]]]:
    """Each row, with the values that its columns should have."""
    yield session, {"title": scrub(session.title), "project": scrub(session.project)}
    for revision in session.revisions.exclude(packed=b""):  # before the entries, into which its text can move
        change = unpack(decompress(revision.packed), Change)
        if (planned := _change(change, scrub)) != change:
            yield revision, {"packed": compress(pack(planned))}
    for row in session.entries.all():
        entry = unpack(decompress(row.packed), Entry)
        if (scrubbed := _entry(entry, scrub)) != entry:
            yield row, {"packed": compress(pack(scrubbed))}
    for event in session.events.exclude(kind="profile"):
        yield event, {"data": {name: blanks.map_text(value, scrub) for name, value in event.data.items()}}
    for line in session.damaged.all():
        raw = blanks.edited(bytes(line.raw), scrub)
        yield line, {"raw": raw, "reason": scrub(line.reason), "file": scrub(line.file)}


def _entry(entry: Entry, scrub: Scrub) -> Entry:
    if isinstance(entry, Applied):
        return structs.replace(entry, change=_change(entry.change, scrub))
    return structs.replace(entry, reason=scrub(entry.reason)) if isinstance(entry, Asked) else entry


def _change(change: Change, scrub: Scrub) -> Change:
    fold = change.fold and change.fold.reworded(scrub)
    releases = tuple(structs.replace(release, text=scrub(release.text)) for release in change.releases)
    return structs.replace(change, fold=fold, releases=releases)
