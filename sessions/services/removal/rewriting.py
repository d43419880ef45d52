"""Changing one session's stored rows and files, which only a purge may do. Callers hold the session's lock."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain

from django.db.models import Model
from msgspec import structs

from sessions.engine.ledger import Applied, Asked, Change, Entry, Rounds
from sessions.engine.messages import Message, digest
from sessions.models import Session
from sessions.protocols import blanking
from sessions.services.archive import contents
from sessions.services.archive.packing import pack, squeeze, unpack, unsqueeze
from sessions.services.removal import redacting, storage
from sessions.services.removal.redacting import Redacted
from sessions.services.removal.scrubbing import Scrub, Scrubber


def messages(session: Session, content_ids: Collection[int], whole: Scrub, pieces: Scrub) -> tuple[int, list[int]]:
    """Point them at scrubbed content. Returns how many changed, and whose thinking is void."""
    hidden, changed, unsigned = _hidden(session), 0, []
    for row in session.messages.order_by("seq"):
        if row.content_id not in content_ids and row.seq not in hidden:
            continue
        protocol, raw = contents.load_one(row.content_id)
        ours = row.seq in hidden and row.role != "assistant"  # our tools' answers quote excerpts
        if not (redacted := _scrubbed(protocol, raw, [pieces, whole] if ours else [whole])):
            continue
        message: Message = unpack(row.shape, Message)
        for part in message.parts:
            part.standing = whole(part.standing)
        if row.seq in hidden:  # the model is sent the stored bytes, so the surface has changed
            message.key = digest(redacted.raw)
            unsigned += [message.slot] if message.thinking else []
        row.content_id = contents.store(session.owner_id, protocol, *redacted)
        row.shape, row.redacted, changed = pack(message), True, changed + 1
        row.save(update_fields=["content", "shape", "redacted"])
    return changed, unsigned


def heads(session: Session, content_ids: Collection[int], scrub: Scrub) -> None:
    for holders in (session.branches, session.requests):
        held = {pk for pk in holders.values_list("head", flat=True) if pk in content_ids}
        for pk, (protocol, raw) in contents.load(held).items():
            holders.filter(head=pk).update(head=contents.store(session.owner_id, protocol, blanking.edited(raw, scrub)))


def derived(session: Session, scrub: Scrub, save: bool = True) -> bool:
    """Scrub all that is not content. Returns whether there was anything to scrub."""
    found = False
    for row, values in _derived(session, scrub):
        if changes := {name: value for name, value in values.items() if value != getattr(row, name)}:
            found = True
            if save:
                type(row)._default_manager.filter(pk=row.pk).update(**changes)
    return found


def restored(session: Session) -> None:
    """An export that was made before a purge must not bring the secret back."""
    if scrubber := Scrubber.of(session.owner_id):
        used = [session.messages.values_list("content"), session.branches.values_list("head")]
        ids = {pk for (pk,) in chain(*used, session.requests.values_list("head")) if pk}
        messages(session, ids, scrubber.text, scrubber.text)
        heads(session, ids, scrubber.text)
        derived(session, scrubber.text)
        storage.remove_unused(session.owner_id)


def files(session_id: int, scrub: Scrub) -> None:
    for path in storage.files_of(session_id):
        lines = path.read_bytes().split(b"\n")
        if (scrubbed := [blanking.edited(line, scrub) for line in lines]) != lines:
            path.write_bytes(b"\n".join(scrubbed))


def _scrubbed(protocol: str, raw: bytes, scrubs: list[Scrub]) -> Redacted | None:
    """By the first way that leaves the message's blocks as they are."""
    for scrub in scrubs:
        with suppress(redacting.Structural):
            return redacting.scrubbed(protocol, raw, scrub)
    return None


def _hidden(session: Session) -> set[int]:
    entries = (unpack(unsqueeze(packed), Entry) for packed in session.entries.values_list("packed", flat=True))
    linked = (entry.messages for entry in entries if isinstance(entry, Rounds))
    return set[int]().union(*linked, *session.requests.values_list("hidden", flat=True))


def _derived(session: Session, scrub: Scrub) -> Iterator[tuple[Model, dict[str, object]]]:
    """Each row, with the values that its columns should have."""
    yield session, {"title": scrub(session.title), "project": scrub(session.project)}
    for row in session.entries.all():
        entry = unpack(unsqueeze(row.packed), Entry)
        if (scrubbed := _entry(entry, scrub)) != entry:
            yield row, {"packed": squeeze(pack(scrubbed))}
    for revision in session.revisions.exclude(packed=b""):
        change = unpack(unsqueeze(revision.packed), Change)
        if (planned := _change(change, scrub)) != change:
            yield revision, {"packed": squeeze(pack(planned))}
    for event in session.events.exclude(mark="profile"):
        yield event, {"data": {name: blanking.map_text(value, scrub) for name, value in event.data.items()}}
    for line in session.damaged.all():
        raw = blanking.edited(bytes(line.raw), scrub)
        yield line, {"raw": raw, "reason": scrub(line.reason), "file": scrub(line.file)}


def _entry(entry: Entry, scrub: Scrub) -> Entry:
    if isinstance(entry, Applied):
        return structs.replace(entry, change=_change(entry.change, scrub))
    return structs.replace(entry, reason=scrub(entry.reason)) if isinstance(entry, Asked) else entry


def _change(change: Change, scrub: Scrub) -> Change:
    fold = change.fold and structs.replace(change.fold, text=scrub(change.fold.text))
    releases = tuple(structs.replace(release, text=scrub(release.text)) for release in change.releases)
    return structs.replace(change, fold=fold, releases=releases)
