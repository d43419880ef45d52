import json
import os
import secrets
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessions.errors import Refused
from sessions.models import AuditEntry, DamagedLine, Secret, Session
from sessions.services.archive import disk, redaction
from sessions.services.retention import deletion, purges
from sessions.services.revisions import reviews
from sessions.services.transfer import exports, imports, verification
from tests.api.clients import Api, token_of
from tests.server import until
from tests.standin import Call, Reply
from tests.team.remains import analyze, containing, postgres_files_holding, remains_of, rows_of
from tests.team.test_deleting import FILES
from tests.team.visitor import Visitor
from tests.work import HISTORY_FOLD, SMALL, events, extends, fold, revisions, session_of, settle, turn

URL = "postgresql://shop:pw@localhost:5432/production"
RULE = "Never touch production, only test against localhost:5432."


@pytest.fixture
def secret():
    """With signs that JSON escapes, between two halves that can be looked for."""
    return f'sk-{secrets.token_hex(8)}"é/\\{secrets.token_hex(8)}'


def traces(user, secret):
    return remains_of(user, secret[3:15], secret[-12:])


@pytest.mark.parametrize("protocol", ["anthropic", "chat", "responses"])
def test_a_secret_leaves_everything_and_stays_out_of_a_live_session(
    protocol, make_agent, provider, policy, user, secret
):
    policy(**SMALL | FILES)
    agent = make_agent(protocol, system=f"The key is {secret}.", drift=True)
    echo = Call("run", {"output": json.dumps({"key": secret})})
    provider.script(Reply(f"I will use {secret}.", thinking=f"So {secret}.", calls=[echo]))
    turn(agent, provider, f"{'Use this key, and more. ' * 4}{secret} It is cut short in the title.", steps=4)
    fold(agent, provider, user)
    search = Call("context_search", {"query": secret[:12]})
    release = Call("context_release", {"ids": ["T9"], "reason": f"It held {secret}."})
    provider.script(Reply(thinking=f"Where was {secret}?", calls=[search, release]), Reply("Found.", thinking="Good."))
    agent.say("Find it.")
    settle(user)
    session = session_of(user)
    DamagedLine.objects.create(
        session=session, file="log", line=1, reason="Invalid", raw=json.dumps([secret])[:-1].encode()
    )
    assert {"Content.packed", "Content.searched", "Entry.packed", "Session.title", "DamagedLine.raw"} <= traces(
        user, secret
    )

    analyze()
    purged = purges.purge(user, f" {secret}\n")
    assert (purged.sessions, purged.scoured) == (1, True) and purged.messages >= 4
    assert traces(user, secret) == set()

    agent.say(f"Once more: {secret}")
    before = provider.last
    assert secret in before.text  # what the client sends is not ours to change
    provider.script(Reply(f"Again {secret}.", calls=[Call("run", {"output": secret})]))
    turn(agent, provider, steps=0)
    assert extends(provider.last, before) or revisions(user, state="applied")[1:]
    fold(agent, provider, user)
    make_agent(protocol).say(f"{'A new session with the key. ' * 4}{secret}")
    settle(user)
    assert provider.refusals == [] and not events(user, "error")
    assert traces(user, secret) == set()
    assert session.branches.count() == 1
    assert [verification.verify(each).problems for each in Session.objects.filter(owner=user)] == [[], []]
    assert AuditEntry.objects.filter(owner=user, action="purged").count() == 1


@pytest.mark.parametrize("settings", [SMALL, HISTORY_FOLD], ids=["default", "history-fold"])
def test_ordinary_words_in_a_secret_stay_in_the_index_the_titles_and_the_files(
    settings, make_agent, provider, policy, user
):
    policy(**settings | FILES)
    agent = make_agent()
    turn(agent, provider, RULE, steps=1)
    turn(agent, provider, f"{RULE} Connect to {URL} and look.", steps=1)
    fold(agent, provider, user)
    make_agent().say(f"{'Long words. ' * 7}Connect to {URL}")
    make_agent().say("Deploy postgresql to production")
    ruled, cut, other = Session.objects.filter(owner=user).order_by("pk")
    assert cut.title.endswith("postgresql://shop:pw@loca…")
    [before] = (piece.text for piece in provider.requests[-3].pieces if "[fold-index]" in piece.text)
    assert RULE in before and URL in before

    assert purges.purge(user, URL).sessions == 2
    agent.say("And on.")
    assert before.replace(URL, "[purged]") in provider.last.text
    titles = Session.objects.filter(owner=user).order_by("pk").values_list("title", flat=True)
    assert list(titles) == [RULE, f"{'Long words. ' * 7}Connect to [purged]…", other.title]
    files = "".join(path.read_text() for path in disk.files_of(ruled.pk))
    assert files.count(RULE) >= 2 and "shop:pw" not in files


def test_a_preview_changes_nothing_and_says_what_the_purge_then_does(server, agent, provider, policy, user, secret):
    policy(**SMALL)
    turn(agent, provider, f"Key {secret} for you.", steps=1)
    turn(agent, provider, f"Again {secret} here.", steps=1)
    fold(agent, provider, user)
    with Api(server.url, token_of(user)) as api:
        before = rows_of(user)
        preview = api("POST", "/purge/preview", {"secret": secret})
        assert rows_of(user) == before
        purged = api("POST", "/purge", {"secret": secret})
    [change] = preview["changes"]
    assert (preview["sessions"], preview["messages"]) == (purged["sessions"], purged["messages"]) == (1, 2)
    assert (change["title"], change["title_changes"]) == (session_of(user).title, True)
    assert change["folds"] == sum(new != old for new, old in zip(rows_of(user)["Entry"], before["Entry"], strict=True))
    assert change["folds"] >= 1
    assert change["excerpts"][:2] == ["Key [purged] for you.", "Again [purged] here."]
    assert secret[3:15] not in str(preview)


def test_the_page_shows_the_changes_before_it_makes_them(server, agent, user):
    agent.say(f"Use {URL} here.")
    visitor = Visitor(server.url, user)
    refused = visitor.submit("/settings/data/purge/", secret="short")
    assert refused.status_code == 400 and "from 8" in refused.text and ">\nshort</textarea>" in refused.text
    assert "Use [purged] here." in visitor.submit("/settings/data/purge/", secret=URL).text
    assert URL in session_of(user).title and not Secret.objects.filter(owner=user).exists()
    visitor.submit("/settings/data/purge/", secret=URL, confirmed="on")
    assert session_of(user).title == "Use [purged] here."


@pytest.mark.slow
def test_the_command_asks_at_a_terminal_and_still_takes_a_pipe(server, agent, user):
    agent.say(f"Use {URL} here.")
    purge = ("purge", "--user", user.username)
    assert "Use [purged] here." in server.command(*purge, "--dry-run", input=URL).stdout
    keyboard, terminal = os.openpty()

    def echoes():
        return termios.tcgetattr(terminal)[3] & termios.ECHO

    with ThreadPoolExecutor() as threads:
        asked = threads.submit(server.command, *purge, stdin=terminal, start_new_session=True, check=False, timeout=60)
        until(lambda: not echoes())  # turning the echo off or on drops what has been typed
        os.write(keyboard, f"{URL}\n".encode())
        until(echoes)
        os.write(keyboard, b"n\n")
        assert "Use [purged] here." in asked.result().stderr
    os.close(keyboard)
    os.close(terminal)
    assert URL in session_of(user).title
    assert server.command(*purge, input=URL).stdout == "Messages changed: 1. Sessions changed: 1.\n"


@pytest.mark.skipif(not os.environ.get("TEST_POSTGRES_URL"), reason="SQLite's files are searched by every test here.")
def test_vacuum_clears_postgresqls_files_of_what_was_purged_or_deleted(make_agent, user):
    words = [f"word{secrets.token_hex(8)}" for _ in range(2)]
    for word in words:
        make_agent().say(f"About {word}.")
    assert all(map(postgres_files_holding, words))
    purges.purge(user, words[0])
    deletion.delete(Session.objects.filter(owner=user).latest("pk"), user)
    disk.rebuild()
    assert [postgres_files_holding(word) for word in words] == [[], []]


def test_a_waiting_proposal_loses_the_secret_and_can_still_be_approved(agent, provider, policy, user, secret):
    policy(**SMALL | {"mode": "review"})
    turn(agent, provider, steps=1)
    turn(agent, provider, f"Key {secret}", steps=1)
    turn(agent, provider, steps=7)
    settle(user)
    assert "Revision.packed" in traces(user, secret)
    purges.purge(user, secret)
    assert traces(user, secret) == set()
    reviews.approve(revisions(user, state="proposed")[0], user)
    agent.say("Go on.")
    assert "[purged]" in provider.last.text and secret[3:15] not in provider.last.text


def test_imports_of_an_older_export_and_of_a_log_are_scrubbed(agent, user, secret, tmp_path):
    agent.say(f"{'Use this key, and more. ' * 4}{secret} It is cut short in the title.")
    (tmp_path / "export.jsonl").write_bytes(b"".join(exports.export_lines(session_of(user))))
    said = [{"role": "user", "content": f"Also {secret}"}, {"role": "assistant", "content": "Noted."}]
    (tmp_path / "chat.json").write_text(json.dumps(said))
    deletion.delete(session_of(user), user)
    assert purges.purge(user, secret).sessions == 0
    report = imports.ImportReport()
    imports.import_files(user.pk, imports.find(sorted(tmp_path.iterdir()), report), report, lambda *_: None)
    assert (report.failed, len(report.sessions)) == ([], 2)
    assert not {place for place in traces(user, secret) if "sqlite" not in place}


def test_another_users_archive_is_not_touched(agent, user, make_user, secret):
    agent.say(f"Key {secret}")
    assert purges.purge(make_user(), secret).sessions == 0
    agent.say(f"Again {secret}")
    assert len(containing(session_of(user).messages.all(), secret)) == 2


@pytest.mark.parametrize("text, why", [("short", "from 8"), ("x" * 9_000, "from 8"), ("tool_result", "how messages")])
def test_what_cannot_be_purged_is_refused_and_changes_nothing(text, why, agent, provider, user):
    turn(agent, provider, steps=1, lines=1)
    with pytest.raises(Refused, match=why):
        purges.purge(user, text)
    assert not Secret.objects.filter(owner=user).exists()
    assert not session_of(user).messages.filter(redacted=True).exists()


@settings(max_examples=40, deadline=None)
@given(st.text(min_size=8), st.lists(st.text(), min_size=2, max_size=4))
def test_the_hashes_find_what_the_text_would(secret, around):
    scrub = redaction.Scrubber(redaction.rules(1, secret)).text
    assert secret not in scrub(secret.join(around)).replace(redaction.PURGED, "\ud800")
    if not any(form in around[0] for form in redaction.spellings(secret)):
        assert scrub(around[0]) == around[0]


def test_the_lines_of_a_long_secret_are_found_between_line_numbers():
    lines = [secrets.token_urlsafe(48) for _ in range(3)]
    scrub = redaction.Scrubber(redaction.rules(1, "\r\n".join(lines))).text
    assert scrub("".join(f"{n}\t{line}\n" for n, line in enumerate(lines))) == "0\t[purged]\n1\t[purged]\n2\t[purged]\n"
