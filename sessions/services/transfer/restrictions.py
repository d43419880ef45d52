"""What a restore keeps of the installation that it replaces: whatever was taken away after the backup.

One rule serves tokens, passwords, roles and shares: what the backup grants holds only if it is still in force. The
two audit trails say whether the installation can know that. It cannot for a stranger's backup, or for one that is
newer than itself.
"""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db import DatabaseError, transaction
from django.db.models import Model, QuerySet
from django.utils import timezone
from msgspec import Struct

from sessions.models import (
    AuditEntry,
    FollowedFolder,
    Installation,
    Message,
    Secret,
    Session,
    Share,
    SignInLink,
    SummaryModel,
    Token,
    Tombstone,
    Upstream,
)
from sessions.services.accounts import audit, installation
from sessions.services.archive import tombstones

BATCH = 500
T = TypeVar("T")


class Grant(NamedTuple):
    """A kind of row that lets someone in, or lets text in or out."""

    title: str
    rows: QuerySet[Any]  # those in force
    identity: tuple[str, ...]
    ended_by: set[audit.Action]
    ended: dict[str, object] | None = None  # the values that end one; with none, it is deleted


def _grants() -> list[Grant]:
    now = timezone.now()
    tokens = Token.objects.filter(revoked_at=None)
    approvers = Share.objects.filter(level=Share.Level.APPROVE)
    upstreams = Upstream.objects.filter(removed_at=None)
    share = ("session", "user")
    return [
        Grant("tokens", tokens, ("nonce",), {"token-revoked", "key-changed"}, {"revoked_at": now}),
        Grant("shares", Share.objects.all(), share, {"unshared", "deleted", "user-deleted"}),
        Grant("rights to approve", approvers, share, {"shared", "unshared"}, {"level": Share.Level.VIEW}),
        Grant("upstreams", upstreams, ("owner", "name"), {"upstream-removed"}, {"removed_at": now}),
        Grant("summary models", SummaryModel.objects.all(), ("owner", "upstream"), {"summary-model-changed"}),
        Grant("followed folders", FollowedFolder.objects.all(), ("owner", "path"), {"logs-unfollowed"}),
    ]


class PurgeRule(NamedTuple):
    """What recognises one spelling of a purged secret, held apart from any database."""

    user: str
    digest: bytes
    length: int
    prefilter: bytes

    def row(self, owner_id: int) -> Secret:
        return Secret(owner_id=owner_id, digest=self.digest, length=self.length, prefilter=self.prefilter)


class RestoreReport(Struct):
    returned: list[Session]  # deleted after the backup
    notes: list[str]  # what was kept, and what could not be


class Present:
    """The installation as it is before a restore, as far as it can be read."""

    def __init__(self) -> None:
        self.unreadable: list[str] = []
        self.key_fingerprint = self._read_key()
        self.users = {(user.username, user.date_joined): user for user in self._read("users", User.objects.all())}
        self.trail = self._read("audit trail", AuditEntry.objects.order_by("pk"))
        self.in_force = {each.title: set(self._read(each.title, _identities(each))) for each in _grants()}
        self.upstreams = self._read("upstreams' names", Upstream.objects.values_list("owner__username", "name", "url"))
        self.tombstones = self._read("deletions", Tombstone.objects.values_list("owner__username", "digest"))
        rules = self._read("purges", Secret.objects.values_list("owner__username", "digest", "length", "prefilter"))
        self.rules = {
            PurgeRule(user, bytes(digest), length, bytes(prefilter)) for user, digest, length, prefilter in rules
        }
        purged = Message.objects.filter(redacted=True).values_list("session__created_at", "pk")
        self.purged = self._read("purged messages", purged) if self.rules else []

    def changed_key_after(self, moment: datetime) -> bool:
        """Whether `accept-key` has since put this process's key in the place of another."""
        changed = any(entry.action == "key-changed" and entry.at > moment for entry in self.trail)
        return changed and self.key_fingerprint == installation.key_fingerprint()

    def _read_key(self) -> str:
        stored = self._read("key's fingerprint", Installation.objects.values_list("key_fingerprint", flat=True))
        return next(iter(stored), installation.key_fingerprint())

    def _read(self, title: str, rows: QuerySet[Any, T]) -> list[T]:
        try:
            with transaction.atomic():
                return list(rows)
        except (DatabaseError, ValueError):  # the latter for a value that is no longer a date, or JSON
            self.unreadable.append(title)
            return []


class History(NamedTuple):
    """How the installation stands to the backup."""

    later: list[AuditEntry]  # those that the backup lacks
    is_straight: bool  # it went on from the backup and never back before it, so it has known all that is in it

    def may_have(self, actions: Collection[str], user: User | None = None) -> bool:
        """Whether one of these, rather than the installation's being behind, may explain a difference."""
        done = (entry for entry in self.later if entry.action in actions)
        return self.is_straight or any(user is None or entry.detail.get("name") == user.username for entry in done)


def carry_over(present: Present, made_at: datetime) -> RestoreReport:
    """Call it in the restore's transaction, once the tables hold the backup."""
    SignInLink.objects.all().delete()
    notes: list[str] = []
    history = _history(present, made_at)
    if present.changed_key_after(made_at) and installation.accept_key():
        notes.append(
            "The secret key was changed after the backup, and stays changed. So the backup's tokens are revoked, and"
            " what was purged under the earlier key must be purged again."
        )
    notes += _keep_removals(present)
    returned: list[Session] = []
    if history:
        if "users" not in present.unreadable:
            notes += _restrict_users(present, history)
        notes += _end_grants(present, history)
        _reserve_upstreams(present)
        _keep_trail(history.later)
        deleted = {entry.session for entry in history.later if entry.action == "deleted"}
        returned = [session for session in Session.objects.order_by("pk") if session.pk in deleted]
    else:
        notes.append(
            "This installation has no record of the one that made the backup, so the backup's users, passwords, tokens"
            " and shares all hold. Repeat any revocation, password change or purge that was made there since."
        )
    if present.unreadable:
        notes.append(
            f"Not carried over, since it could not be read: {', '.join(present.unreadable)}."
            " Repeat any change made to these since the backup."
        )
    return RestoreReport(returned, notes)


def _history(present: Present, made_at: datetime) -> History | None:
    """Returns how the installation stands to the backup, or None if the two have no past in common."""
    backed_up = set(AuditEntry.objects.values_list("at", "action"))
    known = {(entry.at, entry.action) for entry in present.trail}
    if backed_up.isdisjoint(known) and present.users.keys().isdisjoint(
        User.objects.values_list("username", "date_joined")
    ):
        return None
    later = [entry for entry in present.trail if (entry.at, entry.action) not in backed_up]
    is_behind = not backed_up <= known and "audit trail" not in present.unreadable
    restored = (datetime.fromisoformat(entry.detail["made_at"]) for entry in later if entry.action == "restored")
    went_back = any(moment < made_at.replace(microsecond=0) for moment in restored)
    return History(later, not (is_behind or went_back))


def _restrict_users(present: Present, history: History) -> Iterator[str]:
    for user in User.objects.order_by("pk"):
        now = present.users.get((user.username, user.date_joined))
        if changes := list(_restrict(user, now, history)):
            yield f"{user.username} {', and '.join(changes)}."
        if now:  # signing in uses up an invitation
            user.last_login = max(filter(None, (user.last_login, now.last_login)), default=None)
        user.save()
    if present.users and not User.objects.filter(is_superuser=True, is_active=True).exists():
        yield "No admin is left. Make one with `foldctl user change NAME --admin --enable`."


def _restrict(user: User, now: User | None, history: History) -> Iterator[str]:
    """Take from the backup's user what they have lost since, and yield a clause for each change."""
    if now is None:
        if history.may_have({"user-deleted", "user-changed", "password-changed", "password-reset"}, user):
            user.is_active = user.is_superuser = False
            user.password = make_password(None)
            yield "was removed, and is back disabled, with no password and without their later purges"
        return
    if history.may_have({"user-changed"}, user):
        if user.is_active and not now.is_active:
            user.is_active = False
            yield "stays disabled"
        if user.is_superuser and not now.is_superuser:
            user.is_superuser = False
            yield "stays a member"
    # An invitation is signed with what stands in for a password, and is voided when whoever made it loses their role.
    is_voided = not (user.has_usable_password() or now.has_usable_password()) and history.may_have({"user-changed"})
    if user.password != now.password and (is_voided or history.may_have({"password-changed", "password-reset"}, user)):
        user.password = now.password
        yield "keeps their later password" if now.has_usable_password() else "has no password or earlier invitation"


def _identities(grant: Grant) -> QuerySet[Any, tuple[Any, ...]]:
    return grant.rows.values_list(*grant.identity)


def _end_grants(present: Present, history: History) -> Iterator[str]:
    counts = []
    for grant in _grants():
        if grant.title in present.unreadable or not history.may_have(grant.ended_by):
            continue
        ended = set(_identities(grant)) - present.in_force[grant.title]
        for identity in ended:
            row = grant.rows.filter(**dict(zip(grant.identity, identity, strict=True)))
            if grant.ended:
                row.update(**grant.ended)
            else:
                row.delete()
        if ended:
            counts.append(f"{grant.title} {len(ended)}")
    if counts:
        yield f"Revoked or ended since the backup, and still so: {', '.join(counts)}."


def _reserve_upstreams(present: Present) -> None:
    """A client may still hold the name of one that was added later, so it must never come to mean another address."""
    owners = _user_ids()
    rows = [
        Upstream(owner_id=owners[user], name=name, url=url, removed_at=timezone.now())
        for user, name, url in present.upstreams
        if user in owners
    ]
    _add(Upstream, rows)


def _keep_trail(later: list[AuditEntry]) -> None:
    """Add the audit entries made since the backup. They also tell the next restore what was taken away."""
    users = set(_user_ids().values())
    for entry in later:
        entry.pk = None
        if entry.actor_id not in users:
            entry.actor = None
        if entry.owner_id not in users:
            entry.owner = None
    _add(AuditEntry, later)


def _keep_removals(present: Present) -> Iterator[str]:
    """Keeps purged secrets and deleted sessions from being archived again. Their hashes hold only under their key."""
    owners = _user_ids()
    if Installation.objects.filter(key_fingerprint=present.key_fingerprint).exists():
        _add(Secret, [rule.row(owners[rule.user]) for rule in present.rules if rule.user in owners])
        _keep_tombstones(present, owners)
    elif present.rules:
        yield "What was purged here is not recognised under the backup's secret key. Purge it again."
    if lost := sorted({rule.user for rule in present.rules} - owners.keys()):
        yield f"The backup has no user named {' or '.join(lost)}, so their purges were not carried over."
    whole = Message.objects.filter(redacted=False).values_list("session", flat=True)
    if missed := {pk for began, row in present.purged for pk in whole.filter(pk=row, session__created_at=began)}:
        yield f"Purge again: text that was purged is back in session {', '.join(map(str, sorted(missed)))}."


def _keep_tombstones(present: Present, owners: dict[str, int]) -> None:
    """Carry the tombstones over, except those of the sessions that the backup brings back."""
    kept = {(owners[user], digest) for user, digest in present.tombstones if user in owners}
    for session in Session.objects.filter(owner__in={owner_id for owner_id, _ in kept}):
        kept -= {(session.user_id, digest) for digest in tombstones.marking(session)}
    _add(Tombstone, [Tombstone(owner_id=owner_id, digest=digest) for owner_id, digest in kept])


def _user_ids() -> dict[str, int]:
    return dict(User.objects.values_list("username", "pk"))


def _add(model: type[Model], rows: list[Any]) -> None:
    model._default_manager.bulk_create(rows, batch_size=BATCH, ignore_conflicts=True)
