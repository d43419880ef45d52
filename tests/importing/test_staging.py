"""An import writes in short transactions, and its session is seen whole or not at all."""

import os
import signal
import subprocess
import sys
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from sessions.models import Content, Message, Session
from sessions.services import database
from sessions.services.accounts import permissions
from sessions.services.retention import deletion, expiry, purges
from sessions.services.transfer import imports
from sessions.services.transfer.verification import verify
from tests.importing.test_out_again import exported
from tests.logs.samples import Claude, write
from tests.work import session_of

STEPS = 20
SECRET = "hunter2-hunter2"
KILLED = """
import os, signal, sys
from pathlib import Path
from foldctl import boot
boot.open_store()
from sessions.models import Message
from sessions.services import database
from sessions.services.transfer import imports

def progress(done, total):
    if Message.objects.filter(session__staged_for=sys.argv[1]).exists():
        os.kill(os.getpid(), signal.SIGKILL)

database.ROWS_AT_ONCE = 5
report = imports.ImportReport()
imports.import_files(int(sys.argv[1]), imports.find([Path(sys.argv[2])], report), report, progress)
"""


@pytest.fixture(params=["log", "export"])
def file(request, load, make_user, tmp_path):
    claude = Claude()
    claude.user(f"The password is {SECRET}.")
    for n in range(STEPS):
        claude.step(f"step{n}", f"Output {n}. " * 100)
    path = write(tmp_path / "folder/long.jsonl", claude.records)
    if request.param == "export":
        load(path, source := make_user())
        path.write_bytes(exported(session_of(source)))
    return path


def staged_messages(user):
    return Message.objects.filter(session__staged_for=user).count()


def run(user, path, meanwhile):
    """`meanwhile` is called between transactions, once there are staged messages."""

    def progress(done, total):
        if staged_messages(user):
            assert not connection.in_atomic_block
            meanwhile()

    report = imports.ImportReport()
    imports.import_files(user.pk, imports.find([path], report), report, progress)
    return report


def once(act):
    waiting = [act]
    return lambda: waiting and waiting.pop()()


def assert_whole_and_alone(user):
    session = session_of(user)
    assert (session.messages.count(), session.calls, verify(session).problems) == (2 * STEPS + 1, STEPS, [])
    assert not Session.with_staged.filter(staged_for=user).exists()


@pytest.mark.parametrize("bound", ["ROWS_AT_ONCE", "BYTES_AT_ONCE"])
def test_a_session_is_written_in_parts_and_seen_only_when_whole(user, file, monkeypatch, bound):
    monkeypatch.setattr(database, bound, 5)
    seen = {}
    run(user, file, lambda: seen.update({staged_messages(user): permissions.sessions_for(user).count()}))
    assert len(seen) >= 8
    assert set(seen.values()) == {0}
    assert_whole_and_alone(user)


def test_an_import_that_fails_midway_leaves_nothing(user, file, monkeypatch):
    monkeypatch.setattr(database, "ROWS_AT_ONCE", 5)
    assert run(user, file, once(lambda: 1 / 0)).failed
    assert not Session.with_staged.filter(staged_for=user).exists()
    assert not Content.objects.filter(owner=user).exists()


@pytest.mark.slow
@pytest.mark.parametrize("cleaner", ["tidying", "importing again"])
def test_what_a_killed_import_wrote_is_never_seen_and_is_removed(load, user, file, cleaner):
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "foldctl.settings"}
    killed = subprocess.run([sys.executable, "-c", KILLED, str(user.pk), file], env=env)
    assert (killed.returncode, staged_messages(user) > 0, user.agent_sessions.count()) == (-signal.SIGKILL, True, 0)
    if cleaner == "tidying":
        Session.with_staged.filter(staged_for=user).update(staged_until=timezone.now() - timedelta(seconds=1))
        expiry.tidy()
        assert not Content.objects.filter(owner=user).exists()
    load(file)
    assert_whole_and_alone(user)


def test_two_imports_of_one_file_at_once_give_one_session(load, user, file, monkeypatch):
    monkeypatch.setattr(database, "ROWS_AT_ONCE", 5)
    assert run(user, file, once(lambda: load(file))).failed == []
    assert_whole_and_alone(user)


def test_a_purge_during_an_import_reaches_its_session(user, file, monkeypatch):
    monkeypatch.setattr(database, "ROWS_AT_ONCE", 5)
    assert run(user, file, once(lambda: purges.purge(user, SECRET))).failed == []
    assert_whole_and_alone(user)
    assert SECRET.encode() not in exported(session_of(user))


def test_a_deletion_during_an_import_of_a_folder_holds(load, user, file, monkeypatch):
    def import_and_delete():
        load(file)
        deletion.delete(session_of(user), user)

    monkeypatch.setattr(database, "ROWS_AT_ONCE", 5)
    assert run(user, file.parent, once(import_and_delete)).deleted == 1
    assert not Content.objects.filter(owner=user).exists()
