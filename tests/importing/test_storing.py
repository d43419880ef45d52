import pytest

from sessions.models import Session
from sessions.services import database
from sessions.services.archive import snapshots, store
from sessions.services.tools import search_tool
from sessions.services.transfer.exports import export_lines
from sessions.services.transfer.verification import verify
from tests.logs.samples import START, Claude, Codex, eventful, lines, text, write
from tests.work import session_of, turn


def outline(user):
    """All that should not depend on how many imports it took."""
    session = session_of(user)
    assert verify(session).problems == []
    with store.reading(session.pk) as state:
        branches = [(b.kind, b.parent, b.thread, b.keys[:]) for b in state.branches.values()]
    requests = list(session.requests.order_by("at").values_list("branch__number", "length", "prompt", "output"))
    return branches, requests, session.calls, session.sent, round(session.cost, 9), session.damaged.count()


def test_a_log_becomes_a_session_with_its_branches_usage_and_times(load, user):
    [imported] = load(eventful().records).sessions.values()
    session = session_of(user)
    assert (imported.format, imported.model_calls, imported.tool_calls, imported.skipped) == ("claude-code", 5, 5, 0)
    assert (session.title, session.project, session.agent) == ("Fix the prices", "/projects/shop", "claude")
    assert (session.created_at.timestamp(), session.sent, session.live) == (START, 5000, False)
    assert session.cost == session.baseline_cost > 0
    assert [branch[:2] for branch in outline(user)[0]] == [("main", None), ("rewind", 0), ("compaction", 1)]
    asked = snapshots.at_request(session.requests.order_by("at")[1])
    assert [blocks[-1].text for blocks in asked.archive.read(asked.surface.history)] == ["Fix the prices", "{}", "Hay"]


def test_what_the_agents_compaction_hid_can_be_searched(load, user):
    load(eventful().records)
    found = search_tool.context_search(
        snapshots.snapshot(session_of(user).pk), search_tool.Search("needle"), whole_session=True
    )
    assert [hit["snippet"] for hit in found["hits"]] == ["The needle"]


def test_importing_again_or_an_older_copy_changes_nothing(load, user):
    records = eventful().records
    load(records)
    before = list(export_lines(session_of(user)))
    for copy in (records, records[:3]):
        [imported] = load(copy).sessions.values()
        assert (imported.added_messages, imported.added_calls) == (0, 0)
    assert list(export_lines(session_of(user))) == before


def test_following_a_log_as_it_is_written_ends_like_one_import(load, user, make_user):
    whole = lines(eventful().records).encode()
    follower = make_user()
    load(whole)
    for end in (*range(400, len(whole), 250), len(whole)):
        assert load(whole[:end], follower).failed == []
    assert outline(follower) == outline(user)


def test_short_transactions_give_the_same_session(load, user, make_user, monkeypatch):
    load(eventful().records)
    monkeypatch.setattr(database, "ROWS_AT_ONCE", 2)
    load(eventful().records, other := make_user())
    assert outline(other) == outline(user)


def test_a_sub_agents_file_joins_its_session_in_either_order(load, user):
    helper = Claude(isSidechain=True, agentId="one")
    main = Claude()
    helper.user("Look there")
    helper.step("h")
    main.user("Go")
    main.step("m")
    load(helper.records)
    load(main.records)
    assert [(kind, thread) for kind, _, thread, _ in outline(user)[0]] == [
        ("subagent", "claude-session/one"),
        ("main", "claude-session"),
    ]
    assert (session_of(user).title, session_of(user).calls) == ("Go", 2)


def test_the_calls_that_a_fork_repeats_are_billed_once(load, user):
    parent = Codex("parent")
    fork = Codex("fork", forked_from_id="parent")
    parent.say("user", "Go")
    parent.say("assistant", "Gone")
    parent.count(100)
    fork.records += parent.records
    fork.total = parent.total
    fork.say("user", "Again")
    fork.say("assistant", "Gone again")
    fork.count(200)
    load(parent.records)
    [imported] = load(fork.records).sessions.values()
    assert (imported.model_calls, imported.added_calls, imported.added_messages) == (2, 1, 4)
    assert dict(Session.objects.filter(owner=user).values_list("key", "sent")) == {"parent": 100, "fork": 200}


def test_one_bad_file_does_not_stop_a_folder_and_damaged_lines_are_kept(load, user, tmp_path):
    records = eventful().records
    write(tmp_path / "logs/a.json", ["{", '"messages": ['])
    write(tmp_path / "logs/b.json", [{"theme": "dark"}])
    write(tmp_path / "logs/c.jsonl", [*records[:2], "{torn", *records[2:]])
    report = load(tmp_path / "logs")
    assert ([problem.file[-6:] for problem in report.failed], report.passed_over) == (["a.json"], 1)
    assert str(report.damaged[0]).startswith(f"{tmp_path}/logs/c.jsonl:3: Invalid JSON")
    assert [bytes(line.raw) for line in session_of(user).damaged.all()] == [b"{torn"]
    assert session_of(user).calls == 5


def test_text_that_no_database_takes_is_stored_whole(load, user):
    claude = Claude("id\0\ud83d" * 99)
    claude.user("Odd \0 \ud83d <|endoftext|>")
    claude.reply("a\0", text("Yes"), model="model\0")
    assert load(claude.records).failed == []
    snapshot = snapshots.snapshot(session_of(user).pk)
    assert snapshot.archive.read(snapshot.surface.history)[0][0].text == "Odd \0 \ud83d <|endoftext|>"
    assert outline(user)[2] == 1


def logged(agent):
    """The Claude Code log of what the scripted agent has said and heard. Like a real one, it words some things anew."""
    claude = Claude(agent.session)
    for n, message in enumerate(agent.history):
        if message["role"] == "user":
            claude.user(message["content"])
            claude.add("attachment", attachment={"type": "date_change"})
        else:
            claude.reply(str(n), *message["content"])
    return claude


@pytest.mark.parametrize("named", [True, False])
def test_a_session_seen_live_and_imported_is_one_session_counted_once(load, user, make_agent, provider, named):
    agent = make_agent(session="claude-session" if named else None)
    turn(agent, provider, steps=2, lines=3)
    agent.session = "claude-session"
    claude = logged(agent)
    before = outline(user)
    load(claude.records)
    assert outline(user) == before
    claude.user("Now without the gateway")
    claude.step("later")
    for added in (3, 0):
        assert [each.added_messages for each in load(claude.records).sessions.values()] == [added]
    branches, _, calls, *_ = outline(user)
    assert (branches[0], len(branches), calls) == (before[0][0], 2, 4)


def test_an_imported_session_can_go_on_live(load, user, make_agent, provider):
    claude = Claude()
    agent = make_agent(session="claude-session")
    claude.user("Go")
    claude.step("a")
    claude.reply("b", text("Done"))
    load(claude.records)
    agent.history += [{key: record["message"][key] for key in ("role", "content")} for record in claude.records]
    reply = agent.say("More")
    claude.user("More")
    claude.reply("c", text(reply))
    load(claude.records)
    assert (session_of(user).calls, session_of(user).messages.count(), len(outline(user)[0])) == (3, 6, 1)
