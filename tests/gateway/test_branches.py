"""Recognising sessions and branches, and staying valid through whatever a client does to its history."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessions.models import Content, Session
from sessions.services.archive import snapshots
from sessions.services.revisions import reviews
from sessions.services.tools import expand_tool, search_tool
from sessions.services.transfer import verification
from tests.standin import Broken, Call, Cut, Refused, Reply, Status
from tests.work import SMALL, extends, in_results, revisions, session_of, settle, step, turn


@pytest.fixture(autouse=True)
def valid_throughout(policy, provider, user):
    policy(**SMALL)
    yield
    assert provider.refusals == []
    for session in Session.objects.filter(owner=user):
        assert verification.verify(session).problems == []
        assert not session.events.filter(kind="error").exists()


def kinds(user):
    return list(session_of(user).branches.order_by("number").values_list("kind", flat=True))


def fold(agent, provider, user, topic="early"):
    for n in range(3):
        turn(agent, provider, f"Task {n}.", topic=f"{topic}{n}-")
        settle(user)
    agent.say("Next.")
    assert "[fold-index]" in provider.last.text


def found(user, text):
    return search_tool.context_search(snapshots.snapshot(session_of(user).pk), search_tool.Search(text))["hits"]


@pytest.mark.parametrize("session", [None, "with-a-header"])
def test_respelled_history_is_the_same_branch(make_agent, provider, user, session):
    agent = make_agent(session=session, drift=True)
    for _ in range(3):
        provider.script(Reply(calls=[Call("run", {"topic": "b", "lines": 2}), Call("run", {"output": "a"})]), "Done.")
        agent.say("Again.")
    assert kinds(user) == ["main"]
    assert session_of(user).messages.count() == len(agent.history)


def test_identical_openings_without_a_header_are_separate_sessions(make_agent, provider, user):
    agents = [make_agent(session=None) for _ in range(2)]
    for text in ("Hello.", "More."):
        for agent in agents:
            turn(agent, provider, text, steps=1, lines=1)
    assert [session.calls for session in Session.objects.filter(owner=user)] == [4, 4]


@pytest.mark.parametrize("session", [None, "with-a-header"])
@pytest.mark.parametrize("fault", [Status(529), Cut()])
def test_a_retry_after_a_failure_adds_nothing(make_agent, provider, user, session, fault):
    agent = make_agent(session=session)
    provider.script(fault)
    with pytest.raises((Refused, Broken)):
        agent.say("Hello.")
    agent.work()
    assert provider.requests[0].raw == provider.requests[1].raw
    assert kinds(user) == ["main"]
    assert session_of(user).messages.count() == 2


def test_a_retry_after_a_reply_keeps_both_replies_and_the_fold(agent, provider, user):
    fold(agent, provider, user)
    before = provider.last
    agent.history.pop()
    agent.work()
    assert provider.last.raw == before.raw
    assert kinds(user) == ["main", "retry"]


def test_a_rewind_into_a_fold_shows_history_as_it_was(agent, provider, user):
    fold(agent, provider, user)
    agent.rewind(3)
    agent.say("Another way.")
    assert in_results("early0-0 line 149", provider.last)
    assert "[fold-index]" not in provider.last.text
    assert len(provider.last.of("thinking")) == 4
    assert found(user, "early2-0 line 1") == []
    fold(agent, provider, user, "later")
    assert kinds(user) == ["main", "rewind"]


def test_an_approved_fold_survives_a_side_request_that_extends_the_history(agent, provider, user, policy):
    policy(mode="review")
    turn(agent, provider, steps=9)
    settle(user)
    reviews.approve(revisions(user)[0], user)
    agent.fork().say("Suggest what the user might type next.")
    agent.say("The real next message.")
    assert "[fold-index]" in provider.last.text


def test_a_proposal_follows_the_conversation_to_its_new_branch(agent, provider, user, policy):
    policy(mode="review")
    turn(agent, provider, steps=9)
    settle(user)
    agent.history.pop()
    agent.work()
    settle(user)
    [proposal] = revisions(user)
    reviews.approve(proposal, user)
    agent.say("Next.")
    assert reviews.preview(proposal).change.fold.text in provider.last.text


def test_a_proposal_follows_a_rewind_to_the_first_message_of_its_tail(agent, provider, user, policy):
    policy(mode="review")
    turn(agent, provider, steps=9)
    settle(user)
    [proposal] = revisions(user)
    cut = reviews.preview(proposal).change.fold.cut
    del agent.history[cut + 2 :]
    agent.history[-1]["content"][0]["content"] = "Another outcome."
    agent.work()
    assert (kinds(user), revisions(user)[0].state) == (["main", "rewind"], "proposed")


@pytest.mark.parametrize(("session", "state"), [(None, "superseded"), ("with-a-header", "applied")])
def test_only_with_an_id_does_a_fold_apply_over_a_result_that_was_pruned_since(
    make_agent, provider, user, policy, session, state
):
    policy(mode="review")
    agent = make_agent(session=session)
    turn(agent, provider, steps=9)
    settle(user)
    reviews.approve(revisions(user)[0], user)
    agent.prune(agent.history[1]["content"][-1]["id"])
    agent.say("Next.")
    assert revisions(user)[0].state == state


def test_a_session_is_titled_by_the_users_first_words_however_late(agent, provider, user):
    for n in range(5):
        agent.say(f"<system-reminder>Carry on {n}.</system-reminder>")
    assert session_of(user).title == ""
    agent.say("Fix the build.")
    agent.say("And the docs.")
    assert session_of(user).title == "Fix the build."


def test_sub_agents_and_titles_are_branches_apart(make_agent, provider, user):
    header = {"x-claude-code-session-id": uuid.uuid4().hex}
    make_agent(session=None, headers=header, tools={}, system="Write a title.").say("Fix the build.")
    assert provider.last.tools == []
    main = make_agent(session=None, headers=header)
    fold(main, provider, user)
    before = provider.last
    make_agent(session=None, headers=header | {"x-claude-code-agent-id": "a1"}).say("Look for callers.")
    assert "[fold-index]" not in provider.last.text
    main.say("Go on.")
    assert extends(provider.last, before)
    assert kinds(user) == ["side", "main", "subagent"]
    assert session_of(user).title == "Task 0."


def test_a_result_pruned_inside_a_fold_changes_nothing_and_stays_whole(agent, provider, user):
    fold(agent, provider, user)
    before = provider.last
    [hit] = found(user, "early0-0 line 149")
    agent.prune(agent.calls[0][0])
    agent.say("Go on.")
    assert extends(provider.last, before)
    assert kinds(user) == ["main"]
    assert found(user, "early0-0 line 149")[0]["id"] == hit["id"]
    expanded = expand_tool.expand(snapshots.snapshot(session_of(user).pk), expand_tool.Expand(hit["id"], limit=16_000))
    assert expanded.fields["text"].endswith("early0-0 line 149: all is well here")


def test_a_result_pruned_in_the_tail_drops_only_the_thinking_after_it(agent, provider, user):
    turn(agent, provider, steps=3)
    stored = Content.objects.filter(owner=user).count()
    agent.prune(agent.calls[1][0])
    agent.say("Go on.")
    assert len(provider.last.of("thinking")) == 2
    assert Content.objects.filter(owner=user).count() == stored + 3


@pytest.mark.parametrize("keep", [0, 2])
def test_the_session_carries_on_after_the_clients_own_compaction(agent, provider, user, keep):
    fold(agent, provider, user)
    agent.compact("Our own summary.", keep)
    turn(agent, provider, steps=1)
    assert "Our own summary." in provider.last.text
    assert kinds(user) == ["main", "compaction"]
    assert found(user, "early0-0 line 149")
    fold(agent, provider, user, "later")


def test_words_rewritten_inside_a_fold_reach_the_model(agent, provider, user):
    fold(agent, provider, user)
    fold(agent, provider, user, "later")
    agent.history[agent.turns[1]] = {"role": "user", "content": "Task 1, but in Rust."}
    agent.say("Go on.")
    assert "Task 1, but in Rust." in provider.last.text


def test_a_client_that_strips_thinking_stays_on_its_branch(agent, provider, user):
    for _ in range(3):
        turn(agent, provider, steps=1, lines=1)
        for message in agent.history:
            if message["role"] == "assistant":
                message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
    agent.say("Go on.")
    assert kinds(user) == ["main"]


def test_a_changed_system_prompt_drops_thinking_for_good(agent, provider):
    turn(agent, provider, steps=2, lines=1)
    first = agent.system
    agent.system = "Today is another day."
    agent.say("Go on.")
    agent.system = first
    agent.say("And on.")
    assert provider.last.of("thinking") == []


def test_system_messages_stay_in_legal_places(agent, provider, user):
    for text in ("Start.", "Go on."):
        agent.add(text)
        agent.history.append({"role": "system", "content": f"A rule given with {text}"})
        provider.script(step(), "Done.")
        agent.work()
    fold(agent, provider, user)
    fold(agent, provider, user, "later")
    assert [piece.text for piece in provider.last.pieces if "A rule given" in piece.text] == [
        "A rule given with Start.",
        "A rule given with Go on.",
    ]


def test_counting_tokens_sees_the_surface_and_stores_nothing(agent, provider, user):
    fold(agent, provider, user)
    session = session_of(user)
    agent.add("Not sent yet.")
    counted = json.loads(agent.post("/v1/messages/count_tokens", json.dumps(agent.body()).encode()))
    assert session.messages.count() == len(agent.history) - 1
    agent.work()
    assert counted["input_tokens"] == provider.last.tokens


def test_simultaneous_requests_on_one_history_each_get_a_valid_branch(agent, provider, user):
    turn(agent, provider, steps=1)
    provider.delay = 0.01
    twins = [agent.fork() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda twin: [twin.say("Same words."), twin.say("More.")], twins))
    assert len(kinds(user)) == 4


def test_with_no_id_a_request_gets_no_hidden_round_that_only_one_of_two_twins_made(make_agent, provider):
    plain, searching = (make_agent(session=None) for _ in range(2))
    provider.script("Hello.", Reply(calls=[Call("context_search", {"query": "private"})]), "Hello.")
    plain.say("Hi.")
    searching.say("Hi.")
    plain.say("Go on.")
    assert not provider.last.of("call")


def test_a_failed_request_does_not_break_a_chain_of_held_responses(make_agent, provider, user):
    agent = make_agent("responses", session=None, stream=False, tools={})
    agent.say("First.")
    agent.history = []
    agent.fields = {"previous_response_id": json.loads(agent.received)["id"]}
    provider.script(Status(500))
    with pytest.raises(Refused):
        agent.say("Second.")
    agent.work()
    assert session_of(user).calls == 2
