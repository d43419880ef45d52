"""Deleting a session, with all that was made from it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec
from django.contrib.auth.models import User
from django.db.models import F
from more_itertools import map_reduce
from zstandard import ZstdError

from sessions.engine.history import ranges
from sessions.engine.history.messages import Message
from sessions.models import Session
from sessions.services import database, jobs
from sessions.services.accounts import audit, callers, user_admin
from sessions.services.archive import disk, store, tombstones
from sessions.services.archive.codecs import unpack
from sessions.services.archive.state import SessionState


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
    """Follow this with `storage.scour`. With `idle_since`, a session that was active later stays."""
    owner_id = session.owner_id
    mentions = re.compile(rf'"session(_id)?": {session.pk}\b')
    row = Session.objects.filter(pk=session.pk, **({"active_at__lt": idle_since} if idle_since else {}))
    with database.writing():
        callers.settings_changed(owner_id)  # its policy layer goes; this also puts one owner's deletions in a row
        if not row.update(version=F("version") + 1):
            return
        messages = list(_messages(session))
        if session.format != "demo":  # which may be played again
            _buried(session, messages).erect(owner_id)
        audit.record(user, "deleted", session.pk, messages=len(messages), retention=idle_since is not None)
        row.delete()
        disk.remove_unused(owner_id)
        jobs.forget_quoting(owner_id, lambda report: bool(mentions.search(report)))
    store.forget(session.pk)
    disk.remove_files(session.pk)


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
