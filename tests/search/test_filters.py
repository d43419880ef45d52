"""Filters only save time: with them or without, a search has the same hits."""

import random
import uuid

import pytest
from django.utils import timezone

from sessions.models import SearchChunk, SearchFilter, Session
from sessions.services.archive import contents, search_filters
from sessions.services.archive.codecs import compress
from sessions.services.archive.search_filters import Probe, Sets
from sessions.services.reports.transcripts.search_results import Query
from sessions.services.retention import deletion, purges
from sessions.services.transfer import verification
from tests.imported import import_log
from tests.logs.samples import Claude
from tests.pages.test_session_pages import everything
from tests.team.remains import remains_of

PIECES = ["a", "of", "the", "Straße", "__init__", "42", "折叠", "é", " ", " ", "  ", "\n", "\r\n", "\t", ".", "=>", "/"]
OUTPUTS = ["the cache is cold", "折叠了 => Straße", "line one\r\nline two", "key", "cold is the night"]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(search_filters, "RUN", 2)
    monkeypatch.setattr(search_filters, "FEWEST_MESSAGES", 5)


@pytest.fixture
def load(user, tmp_path):
    def run(outputs):
        log = Claude()
        log.user("Go.")
        for number, output in enumerate(outputs):
            log.step(str(number), output)
        return import_log(user, tmp_path, log.records)

    return run


def missing(session):
    return [run for run in search_filters.missing() if run[0] == session.pk]


def filtered(session):
    for run in missing(session):
        search_filters.make(*run)
    return session


def seqs(user, text):
    return [seq for _, seq in everything(user, Query(text))]


@pytest.mark.parametrize("seed", range(5))
def test_no_part_of_a_text_is_ruled_out(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(PIECES, k=80)).casefold()
    stored = {column: compress(held) for column, held in Sets.of([b"other", text.encode()])._asdict().items()}
    for start in range(len(text)):
        for end in range(start + 1, start + 25):
            probe = Probe([text[start:end].encode()])
            assert probe.may_match(stored[column] for column in probe.needs), text[start:end]


def test_the_hits_are_the_same_with_filters(user, load):
    expected = {
        "COLD": [10, 2], "he cache i": [2], "叠": [4], "=>": [4], "STRASSE": [4], "one\nline": [6], "y": [8],
        "cache cold": [], "龘": [], "=>>": [],
    }  # fmt: skip
    session = load(OUTPUTS)
    assert {text: seqs(user, text) for text in expected} == expected
    assert filtered(session).search_filters.count() == 6
    assert {text: seqs(user, text) for text in expected} == expected


@pytest.mark.parametrize("text", ["zebra", "龘", "=>>", "cold cache"])
def test_a_text_that_is_nowhere_reads_no_message(user, load, monkeypatch, text):
    filtered(load(OUTPUTS))
    monkeypatch.delattr(contents, "searched")
    assert seqs(user, text) == []


def test_messages_that_came_after_a_filter_are_found_and_then_filtered(user, load):
    filtered(load(OUTPUTS))
    session = load([*OUTPUTS, "a late zebra"])
    assert seqs(user, "zebra") == [12]
    assert missing(session) == [(session.pk, 10), (session.pk, 12)]
    assert missing(filtered(session)) == []
    assert seqs(user, "zebra") == [12]


def test_a_small_archive_and_a_session_in_use_get_no_filter(user, load):
    assert missing(load(OUTPUTS[:1])) == []
    session = load(OUTPUTS)
    user.agent_sessions.update(active_at=timezone.now())
    assert missing(session) == []


def test_a_purge_leaves_no_word_in_a_filter_and_its_mark_is_found(user, load):
    secret = uuid.uuid4().hex
    session = filtered(load([*OUTPUTS, f"key={secret}"]))
    assert "SearchFilter.words" in remains_of(user, secret)
    purges.purge(user, secret)
    assert remains_of(user, secret) == set()
    filtered(session)
    assert (seqs(user, secret), seqs(user, "[purged]")) == ([], [12])


def test_a_filter_that_was_being_made_during_a_purge_is_not_stored(user, load, monkeypatch):
    session = load(OUTPUTS)
    made = Sets.of
    monkeypatch.setattr(Sets, "of", lambda texts: purges.purge(user, "cold is the night") and made(texts))
    search_filters.make(session.pk, 10)
    assert not session.search_filters.exists()


def test_the_gateways_own_worker_waits_for_a_pause(user, load, settings):
    settings.REDIS_URL = ""
    session = load(OUTPUTS)
    Session.objects.create(owner=user)
    search_filters.catch_up()
    assert not session.search_filters.exists()


def test_filters_go_with_their_session(user, load):
    session = filtered(load(OUTPUTS))
    deletion.delete(session, user)
    assert not SearchFilter.objects.filter(session=session.pk).exists()
    assert not SearchChunk.objects.filter(content__owner=user).exists()


def test_a_damaged_filter_hides_nothing_and_verify_names_a_wrong_one(user, load):
    session = filtered(load(OUTPUTS))
    third = session.search_filters.filter(first=4)
    third.update(words=b"damaged")
    assert (seqs(user, "strasse"), verification.verify(session).problems) == ([4], [])
    third.update(words=compress(b"wrong"))
    assert verification.verify(session).problems == ["The search filter of messages 4 to 5 does not match them."]
