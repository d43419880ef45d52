"""Purging a secret from a user's archive, and from everything made of it.

What the client sends is still forwarded as it is, and a message keeps the fingerprint of its original bytes. So a
live session goes on, on the same branch.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db.models import F, Max, Q
from more_itertools import sliced

from sessions.engine.history import ranges
from sessions.engine.history.ledger import DroppedThinking
from sessions.engine.history.messages import clean
from sessions.errors import NotFound, Refused
from sessions.models import AuditEntry, Content, Entry, Job, Revision, Secret, Session
from sessions.models.archive import new_epoch
from sessions.protocols import blanks
from sessions.services import database, jobs
from sessions.services.accounts import audit
from sessions.services.archive import contents, disk, events, redaction, rewrites, search_filters, store
from sessions.services.archive.redaction import PURGED, SHORTEST, Scrub, Scrubber, one_line
from sessions.services.archive.rewrites import Scrubs
from sessions.services.reports.costs import measurements
from sessions.services.retention import purges
from sessions.services.transfer import staging
from sessions.services.transfer.restrictions import PurgeRule

LONGEST = 8_192
BATCH = 100
JOB_WAIT = 20  # seconds
MOST_EXCERPTS = 8  # for each session
CONTEXT_CHARS = 40


@dataclass
class Purged:
    """`scoured` is false if a reader or a full disk kept SQLite's files from being cleared of the old text."""

    sessions: int
    messages: int
    scoured: bool


class SecretSearch:
    """Where one secret is in a user's archive. The secret must never reach a job or a log."""

    def __init__(self, user: User, secret: str) -> None:
        secret = secret.strip()
        if not SHORTEST <= len(secret) <= LONGEST:
            raise Refused("A secret to purge has from {least} to {limit:,} characters.", least=SHORTEST, limit=LONGEST)
        self.user = user
        self.rules = list(redaction.rules(user.pk, secret))
        self.remover = rewrites.Remover(redaction.without(secret), [secret])
        self.contents = set[int]()  # those that hold it
        self._scanned = set[int]()

    def scan(self) -> None:
        """Look through the content that has come since the last scan."""
        ids = sorted(set(Content.objects.filter(owner=self.user).values_list("pk", flat=True)) - self._scanned)
        self._scanned.update(ids)
        for some in sliced(ids, BATCH):
            for pk, (protocol, raw) in contents.load(some).items():
                try:
                    if redaction.scrubbed(protocol, raw, self.remover.original):
                        self.contents.add(pk)
                except redaction.Structural:
                    raise Refused("That text is part of how messages are written, so it cannot be purged.") from None

    def holding(self) -> set[int]:
        """The sessions that refer to any of that content."""
        found = set[int]()
        for some in sliced(sorted(self.contents), BATCH):
            for column in ("messages__content", "branches__head", "requests__head"):
                found.update(self.user.agent_sessions.filter(Q((f"{column}__in", some))).values_list("pk", flat=True))
        return found

    def sessions(self) -> list[Session]:
        holding = self.holding()
        scrub = self.remover.original
        owned = self.user.agent_sessions.order_by("pk")
        return [each for each in owned if each.pk in holding or rewrites.derived(each, scrub, save=False)]


def purge(user: User, secret: str) -> Purged:
    """Remove a secret from all of a user's sessions. Repeating it is safe, and finishes one that was cut short."""
    search = SecretSearch(user, secret)
    search.scan()
    with database.writing():
        Secret.objects.bulk_create(search.rules, ignore_conflicts=True)
        audit.record(user, "purged", messages=len(search.contents))
    with database.writing():  # from here on, every process scrubs what it stores
        user.agent_sessions.update(epoch=new_epoch(), version=F("version") + 1)
    staging.discard_all(user.pk)
    search.scan()
    changed = Counter({session.pk: _rewrite(session.pk, search) for session in search.sessions()})
    # Meanwhile a fold that was being planned may have quoted the old text, and a fork may have copied it.
    for job_id, session_id in Job.objects.filter(owner=user, state=Job.State.RUNNING).values_list("pk", "session"):
        if session_id in changed:
            jobs.wait(job_id, JOB_WAIT)
    search.scan()
    for session_id in sorted(changed.keys() | search.holding()):
        changed[session_id] += _rewrite(session_id, search)
        with suppress(NotFound), store.editing(session_id) as state:
            events.log(state, None, "purged", by=user.get_username(), messages=changed[session_id])
    disk.remove_unused(user.pk)
    search_filters.forget(user.pk)
    measurements.forget(user.pk)
    jobs.forget_quoting(user.pk, lambda report: search.remover.derived(report) != report)
    return Purged(len(changed), changed.total(), disk.scour(whatever_size=True))


def _rewrite(session_id: int, search: SecretSearch) -> int:
    """Returns how many of the session's messages changed."""
    changed = 0
    with suppress(NotFound, Session.DoesNotExist, FileNotFoundError):  # it has been deleted
        session = Session.objects.get(pk=session_id)
        scrubs = search.remover.scrubs(session)
        # Content last, since that is what brings a repeated purge back to this session.
        rewrites.files(session, scrubs.derived)
        rewrites.derived(session, scrubs.derived)
        rewrites.heads(session, search.contents, scrubs.original)
        for batch in rewrites.messages(session, search.contents, scrubs):
            if unsigned := [each.unsigned for each in batch if each.unsigned is not None]:
                with store.editing(session_id) as state:
                    for branch in state.branches.values():
                        state.enter(branch, DroppedThinking(ranges.pack(unsigned)))
            changed += rewrites.save(session, batch)
    return changed


@dataclass
class SessionPurge:
    """The title and the first few excerpts are as they would be afterwards, so none holds the secret.

    `folds` counts summaries, releases and proposals too, and `other` counts events and damaged lines.
    """

    session: int
    title: str
    title_changes: bool
    messages: int
    system_prompts: int
    folds: int
    other: int
    excerpts: list[str]


@dataclass
class PurgePreview:
    sessions: int
    messages: int
    changes: list[SessionPurge]


def preview(user: User, secret: str) -> PurgePreview:
    """Returns what a purge would change, without writing anything. It refuses what a purge would."""
    search = SecretSearch(user, secret)
    search.scan()
    changes = [_changes(session, search) for session in search.sessions()]
    return PurgePreview(len(changes), sum(each.messages for each in changes), changes)


def _changes(session: Session, search: SecretSearch) -> SessionPurge:
    excerpts: dict[str, None] = {}

    def watched(scrub: Scrub) -> Scrub:
        def noting(text: str) -> str:
            if (scrubbed := scrub(text)) != text:
                excerpts.update(dict.fromkeys(_excerpts(scrubbed)))
            return scrubbed

        return noting

    plain = search.remover.scrubs(session)
    scrubs = Scrubs(watched(plain.original), watched(plain.derived))
    messages = sum(map(len, rewrites.messages(session, search.contents, scrubs)))
    heads = rewrites.heads(session, search.contents, scrubs.original, save=False)
    rows = rewrites.derived(session, scrubs.derived, save=False)
    title = plain.derived(session.title)
    return SessionPurge(
        session=session.pk,
        title=title,
        title_changes=title != session.title,
        messages=messages,
        system_prompts=heads,
        folds=sum(isinstance(row, Entry | Revision) for row in rows),
        other=sum(not isinstance(row, Entry | Revision | Session) for row in rows),
        excerpts=list(excerpts)[:MOST_EXCERPTS],
    )


def _excerpts(text: str) -> Iterator[str]:
    for found in re.finditer(re.escape(PURGED), text):
        start = max(0, found.start() - CONTEXT_CHARS)
        end = found.end() + CONTEXT_CHARS
        yield "…" * (start > 0) + clean(one_line(text[start:end])) + "…" * (end < len(text))


def repeat(rules: Collection[PurgeRule]) -> None:
    """Purge a backup's scratch store of these rules' secrets. The restore brings the rules and audit entries."""
    Job.objects.filter(state=Job.State.RUNNING).update(state=Job.State.QUEUED)  # or a purge would wait for them
    last = {model: model.objects.aggregate(last=Max("pk"))["last"] or 0 for model in (Secret, AuditEntry)}
    for user in User.objects.filter(username__in={rule.user for rule in rules}):
        staging.discard_all(user.pk)
        scrubber = Scrubber(rule.row(user.pk) for rule in rules if rule.user == user.username)
        for secret in sorted(_secrets_held(user, scrubber), key=len, reverse=True):
            purges.purge(user, secret)
    for model, pk in last.items():
        model.objects.filter(pk__gt=pk).delete()


def _secrets_held(user: User, scrubber: Scrubber) -> set[str]:
    """A hash finds only a whole copy. With that in hand, a purge finds the parts that were cut from it too."""
    found = set[str]()

    def look(text: str) -> str:
        scrubber.text(text, on_secret=found.add)
        return text

    for some in sliced(list(Content.objects.filter(owner=user).values_list("pk", flat=True)), contents.BATCH):
        for _, raw in contents.load(some).values():
            blanks.edited(raw, look)
    for session in user.agent_sessions.all():
        rewrites.derived(session, look, save=False)
        rewrites.files(session, look)
    jobs.forget_quoting(user.pk, lambda report: scrubber.text(report) != report)
    return found
