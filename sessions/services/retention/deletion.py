"""Deleting a session, with all that was made from it."""

from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.db.models import F
from more_itertools import map_reduce
from zstandard import ZstdError

from sessions.engine.history import ranges
from sessions.engine.history.messages import Message
from sessions.models import Job, Session
from sessions.services import database
from sessions.services.accounts import audit, callers, user_admin
from sessions.services.archive import disk, store, tombstones
from sessions.services.archive.codecs import unpack
from sessions.services.archive.state import SessionState

REPORTING = (Job.Kind.IMPORT_LOGS, Job.Kind.IMPORT_UPLOAD, Job.Kind.SIMULATE)


def delete(session: Session, user: User) -> None:
    """Safe to repeat. Content that another session holds too stays with that one."""
    remove(session, user)
    disk.scour()


def delete_user(by: User | None, user: User) -> None:
    """With all their sessions."""
    user_admin.refuse_own(by, user)
    user_admin.change(by, user, active=False)
    for session in user.agent_sessions.all():
        remove(session, by)
    with database.writing():
        audit.record(by, "user-deleted", owner=user, name=user.username)
        user.delete()
    disk.scour()


def remove(session: Session, user: User | None, idle_since: datetime | None = None) -> None:
    """Follow this with `disk.scour`. With `idle_since`, a session that was active later stays."""
    owner_id = session.owner_id
    row = Session.objects.filter(pk=session.pk, **({"active_at__lt": idle_since} if idle_since else {}))
    with database.writing():
        callers.settings_changed(owner_id)  # its policy layer goes; this also puts one owner's deletions in a row
        if not row.update(version=F("version") + 1):
            return
        messages = list(_messages(session))
        if session.format != "demo":  # which may be played again
            _buried(session, messages).erect(owner_id)
        audit.record(user, "deleted", session.pk, messages=len(messages), retention=idle_since is not None)
        _leave_reports(session)
        row.delete()
        disk.remove_unused(owner_id)
    store.forget(session.pk)
    disk.remove_files(session.pk)


def _leave_reports(session: Session) -> None:
    """Take the session out of the reports on several. One that says nothing else goes with it."""
    damaged_files = set(session.damaged.values_list("file", flat=True))
    reports = Job.objects.filter(owner_id=session.owner_id, session=None, kind__in=REPORTING)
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


def _buried(session: Session, messages: list[Message]) -> tombstones.Buried:
    buried = tombstones.Buried(session.key)
    versions = map_reduce(messages, lambda message: message.slot)
    for branch in session.branches.all():
        held = [message for slot in ranges.unpack(branch.path) for message in versions.get(slot, ())]
        buried.add(branch.thread, [] if branch.thread else _history(session, branch.number), held)
    return buried


def _history(session: Session, number: int) -> list[Message]:
    state = SessionState(session.pk)  # not the cached one, whose lock must be taken before the database's
    with suppress(msgspec.MsgspecError, ZstdError, LookupError):
        state.refresh()
        return state.branch(number).history
    return []


def _messages(session: Session) -> Iterator[Message]:
    for shape in session.messages.values_list("shape", flat=True):
        with suppress(msgspec.MsgspecError):  # damage must not keep a session from being deleted
            yield unpack(shape, Message)
