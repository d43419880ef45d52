"""Deleting a session, with all that was made from it."""

from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.db.models import F
from zstandard import ZstdError

from sessions.engine.history import ranges
from sessions.engine.history.messages import Message
from sessions.errors import NotFound
from sessions.models import Job, LogReading, PolicyLayer, Revision, Session, Share, Tombstone
from sessions.services import database
from sessions.services.accounts import audit, callers, user_admin
from sessions.services.archive import disk, store, tombstones
from sessions.services.archive.codecs import unpack
from sessions.services.archive.state import SessionState
from sessions.services.transfer import staging

REPORTING = (Job.Kind.IMPORT_LOGS, Job.Kind.IMPORT_UPLOAD, Job.Kind.SIMULATE)


def ends_way_back(session: Session) -> bool:
    """Whether a model may still want to fetch something of this session that was folded or released."""
    return session.live and session.revisions.filter(state=Revision.State.APPLIED).exists()


def delete(session: Session, user: User) -> None:
    """Delete a session for good. Safe to repeat. Content that another session holds too stays with that one."""
    remove(session, user)
    staging.discard_copies(session.user_id, session.key, session.created_at)
    disk.scour()


def delete_user(by: User | None, user: User) -> None:
    """Delete a user, with all their sessions."""
    user_admin.refuse_own(by, user)
    user_admin.change(by, user, active=False)
    for session in user.agent_sessions.all():
        remove(session, by)
    staging.discard_all(user.pk)
    database.delete(Tombstone.objects.filter(owner=user))
    with database.writing():
        audit.record(by, "user-deleted", owner=user, name=user.username)
        user.delete()
    disk.scour()


def remove(session: Session, user: User | None, idle_since: datetime | None = None) -> None:
    """Take a session from its owner, in one small write. Follow this with `staging.sweep` and `disk.scour`.

    With `idle_since`, a session that was active later stays.
    """
    owner_id = session.user_id
    row = Session.objects.filter(pk=session.pk, **({"active_at__lt": idle_since} if idle_since else {}))
    burial = Burial(session)
    burial.catch_up()
    with database.writing():
        callers.settings_changed(owner_id)  # its policy layer goes; this also puts one owner's deletions in a row
        if not row.update(version=F("version") + 1):
            return
        burial.catch_up()
        burial.buried.seal()
        tombstones.bury_names(session)
        audit.record(user, "deleted", session.pk, messages=burial.count, retention=idle_since is not None)
        _leave_reports(session)
        for model in (Share, Job, PolicyLayer, LogReading):
            model.objects.filter(session=session.pk).delete()
        row.update(owner=None, staged_for=owner_id)
    store.forget(session.pk)
    disk.remove_files(session.pk)


class Burial:
    """The tombstones of a session that may still be growing."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.buried = tombstones.Buried(session.user_id)
        self.count = 0  # of the messages read
        self._versions = defaultdict[int, list[Message]](list)  # by slot
        self._version = -1
        self._state = SessionState(session.pk)  # not the cached one, whose lock must be taken before the database's

    def catch_up(self) -> None:
        branches = list(self.session.branches.filter(version__gt=self._version))
        for shape in self.session.messages.filter(seq__gte=self.count).values_list("shape", flat=True):
            self.count += 1
            with suppress(msgspec.MsgspecError):  # damage must not keep a session from being deleted
                message = unpack(shape, Message)
                self._versions[message.slot].append(message)
        if self.session.format == "demo":  # which may be played again
            return
        for branch in branches:
            held = [message for slot in ranges.unpack(branch.path) for message in self._versions[slot]]
            self.buried.add(branch.thread, [] if branch.thread else self._history(branch.number), held)
            self._version = max(self._version, branch.version)

    def _history(self, number: int) -> list[Message]:
        with suppress(msgspec.MsgspecError, ZstdError, LookupError, NotFound):
            self._state.refresh()
            return self._state.branch(number).history
        self._state = SessionState(self.session.pk)
        return []


def _leave_reports(session: Session) -> None:
    """Take the session out of the reports on several. One that says nothing else goes with it."""
    damaged_files = set(session.damaged.values_list("file", flat=True))
    reports = Job.objects.filter(owner_id=session.user_id, session=None, kind__in=REPORTING)
    for pk, report in reports.values_list("pk", "result"):
        if not report or not _drop(report, "sessions", "session", {session.pk}):
            continue
        _drop(report, "damaged", "file", damaged_files)
        if report["sessions"] or report.get("sessions_count") or report.get("failed"):
            reports.filter(pk=pk).update(result=report)
        else:
            reports.filter(pk=pk).delete()


def _drop(report: dict[str, Any], name: str, field: str, values: Container[object]) -> int:
    """Remove entries from one of a report's lists, and from its count. Returns how many."""
    dropped = [entry for entry in report.get(name, ()) if entry[field] in values]
    if dropped:
        report[name] = [entry for entry in report[name] if entry[field] not in values]
    if f"{name}_count" in report:
        report[f"{name}_count"] -= len(dropped)
    return len(dropped)
