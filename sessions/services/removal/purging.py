"""Purging a secret from a user's archive, and from everything made of it.

What the client sends is still forwarded as it is, and a message keeps the fingerprint of its original bytes. So a
live session goes on, on the same branch.
"""

from collections.abc import Iterator
from contextlib import suppress

from django.contrib.auth.models import User
from django.db.models import F, Q
from more_itertools import sliced
from msgspec import Struct

from sessions.engine import ranges
from sessions.engine.ledger import DroppedThinking
from sessions.errors import NotFound, Refused
from sessions.models import Content, Job, Secret, Session
from sessions.models.archive import new_epoch
from sessions.services import jobs
from sessions.services.archive import events, rows, store
from sessions.services.archive.packing import unsqueeze
from sessions.services.removal import redacting, rewriting, scrubbing, storage
from sessions.services.removal.scrubbing import SHORTEST, Scrub, Scrubber
from sessions.services.users import audit

LONGEST = 8_192
BATCH = 100
JOB_WAIT = 20  # seconds


class Purged(Struct):
    sessions: int
    messages: int
    scoured: bool  # False if a reader or a full disk kept SQLite's files from being cleared


def purge(user: User, secret: str) -> Purged:
    """Safe to repeat, which also finishes one that was cut short. The secret must never reach a job or a log."""
    secret = secret.strip()
    if not SHORTEST <= len(secret) <= LONGEST:
        raise Refused(f"A secret to purge has from {SHORTEST} to {LONGEST:,} characters.")
    rules = list(scrubbing.rules(user.pk, secret))
    whole, pieces, seen = Scrubber(rules).text, scrubbing.without_pieces(secret), set[int]()
    found = set(_holding(user, whole, seen))
    with rows.writing():
        Secret.objects.bulk_create(rules, ignore_conflicts=True)
        audit.record(user, "purged", messages=len(found))
    with rows.writing():  # from here on, every process scrubs what it stores
        user.agent_sessions.update(epoch=new_epoch(), version=F("version") + 1)
    found.update(_holding(user, whole, seen))
    changed = {pk: _rewrite(pk, found, whole, pieces, user) for pk in _sessions(user, found, whole)}
    # A fold that was being planned meanwhile may quote the old text.
    for job_id, session_id in Job.objects.filter(owner=user, state=Job.State.RUNNING).values_list("pk", "session"):
        if session_id in changed:
            jobs.wait(job_id, JOB_WAIT)
    for session_id in changed:
        with suppress(NotFound), store.editing(session_id) as state:
            if rewriting.derived(Session.objects.get(pk=session_id), pieces):
                state.changes["epoch"] = new_epoch()
            rewriting.files(session_id, pieces)
    with rows.writing():
        storage.remove_unused(user.pk)
        jobs.forget_quoting(user.pk, lambda report: pieces(report) != report)
    return Purged(len(changed), sum(changed.values()), storage.scour(whatever_size=True))


def _holding(user: User, scrub: Scrub, seen: set[int]) -> Iterator[int]:
    """Among the user's contents that are not yet `seen`."""
    ids = sorted(set(Content.objects.filter(owner=user).values_list("pk", flat=True)) - seen)
    seen.update(ids)
    for some in sliced(ids, BATCH):
        batch = Content.objects.filter(pk__in=some)
        for pk, protocol, packed in batch.values_list("pk", "protocol", "packed"):
            try:
                yield from [pk] if redacting.scrubbed(protocol, unsqueeze(packed), scrub) else ()
            except redacting.Structural:
                raise Refused("That text is part of how messages are written, so it cannot be purged.") from None


def _sessions(user: User, content_ids: set[int], scrub: Scrub) -> list[int]:
    ids, found = sorted(content_ids), set[int]()
    for some in sliced(ids, BATCH):
        for column in ("messages__content", "branches__head", "requests__head"):
            found.update(user.agent_sessions.filter(Q((f"{column}__in", some))).values_list("pk", flat=True))
    others = (session for session in user.agent_sessions.all() if session.pk not in found)
    return sorted(found | {session.pk for session in others if rewriting.derived(session, scrub, save=False)})


def _rewrite(session_id: int, content_ids: set[int], whole: Scrub, pieces: Scrub, user: User) -> int:
    """Returns how many of the session's messages changed."""
    with suppress(NotFound), store.editing(session_id) as state:
        session = Session.objects.get(pk=session_id)
        changed, unsigned = rewriting.messages(session, content_ids, whole, pieces)
        for branch in state.branches.values() if unsigned else ():
            state.enter(branch, DroppedThinking(ranges.pack(unsigned)))
        state.flush()  # saving a branch later would put its old head back
        rewriting.heads(session, content_ids, whole)
        rewriting.derived(session, pieces)
        events.log(state, None, "purged", by=user.get_username(), messages=changed)
        state.changes["epoch"] = new_epoch()
        return changed
    return 0
