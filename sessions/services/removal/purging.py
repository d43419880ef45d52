"""Purging a secret from a user's archive, and from everything made of it.

What the client sends is still forwarded as it is, and a message keeps the fingerprint of its original bytes. So a
live session goes on, on the same branch.
"""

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
from sessions.services.archive import contents, events, rows, store
from sessions.services.removal import redacting, rewriting, scrubbing, storage
from sessions.services.removal.scrubbing import SHORTEST
from sessions.services.users import audit

LONGEST = 8_192
BATCH = 100
JOB_WAIT = 20  # seconds


class Purged(Struct):
    sessions: int
    messages: int
    scoured: bool  # False if a reader or a full disk kept SQLite's files from being cleared


class Search:
    """Where one secret is in a user's archive. The secret must never reach a job or a log."""

    def __init__(self, user: User, secret: str) -> None:
        secret = secret.strip()
        if not SHORTEST <= len(secret) <= LONGEST:
            raise Refused("A secret to purge has from {least} to {limit:,} characters.", least=SHORTEST, limit=LONGEST)
        self.user = user
        self.rules = list(scrubbing.rules(user.pk, secret))
        self.remover = rewriting.Remover(scrubbing.without(secret), [secret])
        self.contents = set[int]()  # those that hold it
        self._scanned = set[int]()

    def scan(self) -> None:
        """Look through the content that has come since the last scan."""
        ids = sorted(set(Content.objects.filter(owner=self.user).values_list("pk", flat=True)) - self._scanned)
        self._scanned.update(ids)
        for some in sliced(ids, BATCH):
            for pk, (protocol, raw) in contents.load(some).items():
                try:
                    if redacting.scrubbed(protocol, raw, self.remover.original):
                        self.contents.add(pk)
                except redacting.Structural:
                    raise Refused("That text is part of how messages are written, so it cannot be purged.") from None

    def sessions(self) -> list[Session]:
        owned = self.user.agent_sessions.order_by("pk")
        holding = set[int]()
        for some in sliced(sorted(self.contents), BATCH):
            for column in ("messages__content", "branches__head", "requests__head"):
                holding.update(owned.filter(Q((f"{column}__in", some))).values_list("pk", flat=True))
        scrub = self.remover.original
        return [each for each in owned if each.pk in holding or rewriting.derived(each, scrub, save=False)]


def purge(user: User, secret: str) -> Purged:
    """Safe to repeat, which also finishes one that was cut short."""
    search = Search(user, secret)
    search.scan()
    with rows.writing():
        Secret.objects.bulk_create(search.rules, ignore_conflicts=True)
        audit.record(user, "purged", messages=len(search.contents))
    with rows.writing():  # from here on, every process scrubs what it stores
        user.agent_sessions.update(epoch=new_epoch(), version=F("version") + 1)
    search.scan()
    changed = {session.pk: _rewrite(session.pk, search) for session in search.sessions()}
    # A fold that was being planned meanwhile may quote the old text.
    for job_id, session_id in Job.objects.filter(owner=user, state=Job.State.RUNNING).values_list("pk", "session"):
        if session_id in changed:
            jobs.wait(job_id, JOB_WAIT)
    for session_id in changed:
        with suppress(NotFound), store.editing(session_id) as state:
            session = Session.objects.get(pk=session_id)
            scrub = search.remover.scrubs(session).derived
            if rewriting.derived(session, scrub):
                state.changes["epoch"] = new_epoch()
            rewriting.files(session_id, scrub)
    with rows.writing():
        storage.remove_unused(user.pk)
        jobs.forget_quoting(user.pk, lambda report: search.remover.derived(report) != report)
    return Purged(len(changed), sum(changed.values()), storage.scour(whatever_size=True))


def _rewrite(session_id: int, search: Search) -> int:
    """Returns how many of the session's messages changed."""
    with suppress(NotFound), store.editing(session_id) as state:
        session = Session.objects.get(pk=session_id)
        scrubs = search.remover.scrubs(session)
        changed, unsigned = rewriting.messages(session, search.contents, scrubs)
        for branch in state.branches.values() if unsigned else ():
            state.enter(branch, DroppedThinking(ranges.pack(unsigned)))
        state.flush()  # saving a branch later would put its old head back
        rewriting.heads(session, search.contents, scrubs.original)
        rewriting.derived(session, scrubs.derived)
        rewriting.files(session_id, scrubs.derived)  # now, since a repeated purge would not come to this session
        events.log(state, None, "purged", by=search.user.get_username(), messages=changed)
        state.changes["epoch"] = new_epoch()
        return changed
    return 0
