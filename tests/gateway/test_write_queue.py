"""Writers take turns, and a request does not wait for one that takes long."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from django.db import connection

from sessions.models import Account, Request
from sessions.services import database
from sessions.services.archive import store
from sessions.services.transfer import verification
from tests.server import until
from tests.standin import Reply
from tests.team.remains import containing
from tests.work import SMALL, events, extends, fold, session_of, settle, turn

on_sqlite = pytest.mark.skipif(not database.SQLITE, reason="On PostgreSQL, short writers do not share a queue.")
ENDLESS_JOB = """
import time
from foldctl import boot
boot.open_store()
from sessions.services import database
while True:
    with database.writing():
        print(flush=True)
        time.sleep(0.05)
"""


@contextmanager
def holding(transaction):
    """Another thread is in that transaction until the block ends."""
    began, done = Event(), Event()

    def hold():
        with transaction():
            began.set()
            done.wait()
        connection.close()

    with ThreadPoolExecutor(1) as threads:
        held = threads.submit(hold)
        try:
            until(lambda: began.is_set() or held.done())
            yield
        finally:
            done.set()
            held.result()


@contextmanager
def long_write():
    with database.writing(long=True):
        if not database.SQLITE:
            database.fetch("LOCK agent_sessions_content, agent_sessions_request IN EXCLUSIVE MODE")
        yield


def test_during_a_long_write_a_request_keeps_its_fold_and_the_next_one_archives_it(agent, provider, policy, user):
    policy(**SMALL)
    fold(agent, provider, user)
    settle(user)
    before = provider.last
    with holding(long_write):
        assert agent.say("Said meanwhile.")
    assert extends(provider.last, before) and "[fold-index]" in provider.last.text
    messages = session_of(user).messages.all()
    assert not containing(messages, "Said meanwhile")
    agent.say("Afterwards.")
    assert len(containing(messages, "Said meanwhile")) == 1
    assert provider.refusals == [] and verification.verify(session_of(user)).problems == []


def test_a_reply_that_ends_during_a_long_write_reaches_its_client(agent, provider, user):
    locked = Event()
    provider.script(lambda request: locked.wait() and Reply("Made meanwhile."))
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(agent.say, "Hello.")
        until(lambda: Request.objects.filter(session__owner=user).exists())
        with holding(long_write):
            locked.set()
            assert reply.result(20) == "Made meanwhile."
    agent.say("Afterwards.")
    assert len(containing(session_of(user).messages.all(), "Made meanwhile")) == 1


def test_a_short_write_that_is_slow_does_not_leave_a_request_unrecorded(agent, user):
    agent.say("Hello.")
    session = session_of(user)
    with ThreadPoolExecutor() as threads:
        with holding(lambda: store.editing(session.pk)):
            reply = threads.submit(agent.say, "On a busy machine.")
            time.sleep(2 * database.REQUEST_WAIT)
        assert reply.result()
    assert session_of(user).calls == 2


@on_sqlite
def test_a_job_that_waits_for_a_long_write_does_not_keep_its_session_locked(agent, user):
    agent.say("Hello.")
    session = session_of(user)
    waiting = Event()

    def edit():
        with store.loaded(session.pk).lock:
            waiting.set()
        with store.editing(session.pk) as state:
            state.changes["paused"] = True

    def read():
        with store.reading(session.pk) as state:
            return state.paused

    with ThreadPoolExecutor() as threads:
        with holding(long_write):
            edited = threads.submit(edit)
            waiting.wait()
            time.sleep(0.1)
            assert threads.submit(read).result(10) is False
        edited.result()
    assert read() is True


@on_sqlite
@pytest.mark.slow
def test_another_processs_run_of_short_transactions_lets_every_writer_in(server, agent, provider, user):
    command = [sys.executable, "-c", ENDLESS_JOB]
    with subprocess.Popen(command, env=server.env, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            turn(agent, provider, steps=5, lines=1)
            with database.writing():
                Account.objects.update_or_create(user=user, defaults={"retention_days": 9})
        finally:
            job.kill()
    assert session_of(user).calls == 6 and not events(user, "archive-failed")
