"""A job on a long session writes in short transactions, and one that is cut short leaves nothing half done."""

import uuid
from contextlib import contextmanager

import pytest
from django.db import connection

from sessions.agents.base.client import Client
from sessions.models import Content, Message, Session
from sessions.protocols.jsonbytes import dumps
from sessions.services import database
from sessions.services.archive import contents
from sessions.services.proxy import tickets
from sessions.services.retention import deletion, expiry, purges
from sessions.services.transfer import verification
from tests.team.remains import remains_of

pytestmark = pytest.mark.slow
on_sqlite = pytest.mark.skipif(not database.SQLITE, reason="The statements are traced through SQLite's driver.")
LENGTH = 4 * database.ROWS_AT_ONCE + 1


@pytest.fixture
def word():
    return f"word{uuid.uuid4().hex}"


def send(user, word, key="long"):
    roles = ("user", "assistant")
    history = [{"role": roles[n % 2], "content": f"Message {n} has {word}."} for n in range(LENGTH)]
    body = dumps({"model": "house-model", "max_tokens": 100, "messages": history})
    return tickets.prepare(user, "anthropic", body, Client("app", key, key), "anthropic")


@contextmanager
def transactions(measure=lambda statement: 0):
    """For each, how many rows it changed, and the sum of `measure` over its statements."""
    connection.ensure_connection()
    driver = connection.connection
    seen = []
    began = driver.total_changes
    measured = 0

    def trace(statement):
        nonlocal began, measured
        measured += measure(statement)
        if statement == "COMMIT":
            seen.append((driver.total_changes - began, measured))
            began = driver.total_changes
            measured = 0

    driver.set_trace_callback(trace)
    try:
        yield seen
    finally:
        driver.set_trace_callback(None)


@on_sqlite
def test_a_long_history_and_its_fork_store_their_content_in_batches(user, word):
    for key in ("long", "fork"):
        with transactions(lambda statement: statement.startswith("INSERT INTO agent_sessions_content")) as seen:
            assert send(user, word, key).branch is not None
        stored = [count for _, count in seen]
        assert sum(stored) >= LENGTH and max(stored) <= database.ROWS_AT_ONCE
    for session in Session.objects.filter(owner=user):
        assert session.messages.count() == LENGTH and verification.verify(session).problems == []


@on_sqlite
def test_a_purge_and_a_deletion_change_a_batch_of_rows_at_a_time(user, word):
    session = Session.objects.get(pk=send(user, word).session)
    with transactions() as seen:
        assert purges.purge(user, word).messages == LENGTH
        assert verification.verify(session).problems == []
        deletion.delete(session, user)
    assert max(rows for rows, _ in seen) <= 2 * database.ROWS_AT_ONCE + 1  # messages, their content and the session
    assert remains_of(user, word) == set() and not Content.objects.filter(owner=user).exists()


def test_a_purge_that_comes_while_a_long_history_is_stored_leaves_no_secret(server, user, word, monkeypatch):
    batches = database.batches

    def interrupted(items, size):
        for batch in batches(items, size):
            yield batch
            if isinstance(batch[0], contents.Packed):
                monkeypatch.undo()
                server.command("purge", "--user", user.username, input=word)

    monkeypatch.setattr(database, "batches", interrupted)
    assert send(user, word).branch is None
    assert not Message.objects.filter(session__owner=user).exists()
    session = Session.objects.get(pk=send(user, word).session)
    assert session.messages.count() == LENGTH and verification.verify(session).problems == []
    assert remains_of(user, word) == set()


def test_a_deletion_that_is_cut_short_holds_and_the_clean_up_finishes_it(user, word):
    deleted = Session.objects.get(pk=send(user, word).session)
    send(user, word)  # this process now remembers which session the id names
    deletion.remove(deleted, user)
    Message.objects.filter(session=deleted, seq__lt=10).delete()
    again = send(user, word)
    assert again.branch is not None and again.session != deleted.pk
    expiry.tidy()
    assert not Session.with_staged.filter(pk=deleted.pk).exists()
    assert remains_of(user, word) == set()
