"""Search by words gives the same hits whether the index has caught up or not."""

import random
import re
import uuid
from urllib.parse import urlencode

import pytest
from django.test import Client

from sessions.engine.search.words import Text, Wording, stems_in
from sessions.models import SearchChunk
from sessions.services import database
from sessions.services.accounts import permissions
from sessions.services.archive import disk, search, search_filters, word_index
from sessions.services.reports.transcripts.search_results import Query, Results
from sessions.services.retention import deletion, purges
from sessions.services.transfer import verification
from tests.imported import import_log
from tests.logs.samples import Claude, result, use
from tests.search.test_filters import PIECES, filtered
from tests.team.remains import remains_of

NEVER = "Never touch billing."
BILLED = "the customer was billed twice"
NAMES = "parseHTTPHeader in src/retry_policies.py"
CHINESE = "数据库密码在这里"
SIGNS = "x =>> unzebraed"
OUTPUTS = [NEVER, BILLED, NAMES, CHINESE, SIGNS]


@pytest.fixture(autouse=True)
def small_archives_are_indexed(monkeypatch):
    monkeypatch.setattr(search_filters, "RUN", 4)
    monkeypatch.setattr(search_filters, "FEWEST_MESSAGES", 0)
    monkeypatch.setattr(search, "SCANNED_WHOLE", 0)


@pytest.fixture
def load(user, tmp_path):
    def run(outputs, owner=user):
        log = Claude()
        log.user("Go.")
        for number, output in enumerate(outputs):
            call = f"toolu_{number:_>20}"
            log.reply(str(number), use(call) | {"input": {"file_path": f"file{number}.py"}})
            log.user([result(call, output)])
        return import_log(owner, tmp_path, log.records)

    return run


@pytest.fixture(params=["scanned", "indexed"])
def stored(request, load):
    return load if request.param == "scanned" else lambda outputs: filtered(load(outputs))


def hits(user, text, mode="best"):
    return list(Results(permissions.sessions_for(user), Query(text, role="tool", mode=mode)).hits())


def texts(user, text, mode="best"):
    return [hit.excerpt.text for hit in hits(user, text, mode)]


def index_size():
    """The bytes in SQLite's inverted index, deleted entries included."""
    return database.fetch("SELECT sum(length(block)) FROM agent_sessions_words_data")[0] if database.SQLITE else 0


def test_words_forms_parts_of_names_chinese_and_exact_text_are_found(user, stored):
    expected = {
        "billing never": [NEVER, BILLED], "bills": [BILLED, NEVER], "billing": [NEVER, BILLED],
        "http header": [NAMES], "RetryPolicy": [NAMES], "parsehttpheaders": [NAMES],
        "密": [CHINESE], "密码 数据库": [CHINESE], "码库": [],
        "=>>": [SIGNS], "zebra": [SIGNS], "ouch bil": [NEVER],
        '"billing never"': [], '"was billed" bill': [BILLED], "“touch billing”": [NEVER], "giraffe": [],
    }  # fmt: skip
    stored(OUTPUTS)
    assert {text: texts(user, text) for text in expected} == expected


def test_in_time_order_a_hit_has_all_the_words(user, stored):
    stored(OUTPUTS)
    assert texts(user, "billing", "newest") == [BILLED, NEVER]
    assert texts(user, "billing never", "newest") == [NEVER]


def test_exact_text_comes_first_among_more_matches_than_one_pool(user, stored):
    stored(["precache miss", *(f"miss {n} in the cache" for n in range(55))])
    found = texts(user, "cache miss")
    assert (found[0], len(set(found))) == ("precache miss", 56)


def test_repeats_are_one_hit_the_latest_with_its_file_whatever_their_line_numbers(user, stored):
    stored(["1\tlimit = 5\n2\tdone", "8\tlimit = 5\n9\tdone", "1\tlimit = 6\n2\tdone"])
    assert [(hit.message.seq, hit.subject) for hit in hits(user, "limit")] == [(6, "file2.py"), (4, "file1.py")]


def test_the_passage_is_where_the_words_meet(user, stored):
    stored(["heron\n" + "padding line\n" * 500 + "a grey heron flew\n" + "padding line\n" * 500])
    [hit] = hits(user, "herons grey")
    assert [text for text, is_match in hit.excerpt.pieces() if is_match] == ["grey", "heron"]
    assert set(hit.excerpt.text.split("\n")) == {"padding line", "a grey heron flew"}


@pytest.mark.parametrize("seed", range(5))
def test_the_index_has_each_word_that_reading_finds(seed):
    chance = random.Random(seed)
    pieces = [*PIECES, "Using", "URLs", "policies", "İ", "dying", "Ωμέγα"]
    text = "".join(chance.choices(pieces, k=200))
    for term in Wording.of(" ".join(chance.sample(pieces, 12))).terms:
        assert not any(Text(text).forms(term)) or term.stem in stems_in(text) or len(term.stem) == 1


def test_any_stretch_of_an_indexed_text_is_found_exactly(user, load):
    chance = random.Random(1)
    text = "".join(chance.choices([*PIECES, "URLs", "İ", "x" * 90, "ﬁ"], k=600))
    filtered(load([text]))
    for start in chance.sample(range(len(text) - 40), 60):
        assert texts(user, text[start : start + 40], "literal"), text[start : start + 40]


def test_the_index_is_used_and_later_messages_are_found_before_it_has_them(user, load):
    filtered(load(OUTPUTS))
    session = load([*OUTPUTS, "bills came later"])
    assert texts(user, "billed") == [BILLED, "bills came later", NEVER]
    assert texts(user, '"ls came la"') == ["bills came later"]
    SearchChunk.objects.filter(content__messages__in=session.messages.filter(seq=2)).delete()
    assert texts(user, "billed") == [BILLED, "bills came later"]
    assert verification.verify(session).problems == ["The word index of messages 0 to 3 does not match them."]


def test_sessions_that_share_their_messages_share_the_index_until_the_last_is_deleted(user, load):
    own = SearchChunk.objects.filter(content__owner=user)
    session = filtered(load(OUTPUTS))
    size = own.count()
    fork = user.agent_sessions.create(active_at=session.active_at)
    for row in session.messages.values("seq", "content_id", "role", "shape"):
        fork.messages.create(**row)
    assert filtered(fork).search_filters.exists() and own.count() == size
    deletion.delete(session, user)
    assert (texts(user, "bills"), verification.verify(fork).problems) == ([BILLED, NEVER], [])
    deletion.delete(fork, user)
    assert not own.exists()


def test_another_users_words_are_found_only_in_what_is_shared(user, make_user, load):
    friend = make_user()
    filtered(load(["my own bills"], friend))
    session = filtered(load(OUTPUTS))
    assert texts(friend, "billed never") == ["my own bills"]
    permissions.share(session, user, friend.username, "view")
    assert NEVER in texts(friend, "billed never")


@pytest.mark.parametrize("removal", ["purge", "deletion"])
def test_a_removed_word_is_in_no_byte_of_the_database_and_leaves_the_index(user, load, removal):
    secret = uuid.uuid4().hex
    disk.rebuild()
    empty = index_size()
    session = filtered(load([" ".join(f"word{n}" for n in range(1_000)) + f" key {secret}"]))
    term = Wording.of(secret).terms[0]
    assert word_index.holders([user.pk], term) and (index_size() > empty + 3_000 or not database.SQLITE)
    if removal == "purge":
        purges.purge(user, secret)
    else:
        deletion.delete(session, user)
    assert (remains_of(user, secret), word_index.holders([user.pk], term)) == (set(), set())
    assert index_size() < empty + 500


def test_the_page_filters_by_its_address_and_a_hit_opens_on_its_words(user, load):
    client = Client(headers={"host": "localhost"})
    client.force_login(user)
    session = load(["a heron\n" + "padding\n" * 3_000 + "a <b>grey</b> heron"])
    user.agent_sessions.update(project="/srv/birds")
    day = session.created_at.date()

    def page(**filters):
        return client.get(f"/search/?{urlencode({'q': 'herons grey'} | filters)}").text

    marked = "&lt;b&gt;<mark>grey</mark>&lt;/b&gt; <mark>heron</mark>"
    assert marked in page(project="/srv/birds", role="tool", tool="read", since=day, until=day)
    for filters in ({"project": "/srv"}, {"role": "user"}, {"since": "2999-01-01"}, {"until": "0001-01-01"}):
        assert "No hits" in page(**filters)
    address = page().partition('class="snippet mono" href="')[2].partition('"')[0].replace("&amp;", "&")
    assert '<mark id="match">grey' in client.get(address, follow=True).text


def test_the_page_and_the_command_name_the_words_that_the_best_hit_lacks(server, user, load, client):
    load(OUTPUTS)
    client.force_login(user)
    for words, notices in (("giraffe bills", ["giraffe"]), ("never bills", []), ("ouch bil", [])):
        page = client.get("/search/", {"q": words}, headers={"host": "localhost"}).text
        printed = server.command("search", words, "--user", user.username).stderr
        assert [re.findall("does not have: (.*)", text) for text in (page, printed)] == [notices] * 2
