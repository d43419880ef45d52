"""What a folded request looks like to providers with rules of their own."""

import json
from itertools import pairwise

import pytest

from sessions.services.archive import snapshots
from sessions.services.retention import deletion
from sessions.services.transfer import verification
from tests.standin import Call, Reply
from tests.work import SMALL, events, extends, fold, session_of, settle, step, turn

SAFEGUARDS = {"safeguards": [{"type": "dangerous_tool_use"}]}
PRINTED = "ImportError: only a tool has said this"


def fail_once(agent, provider):
    provider.script(Reply(calls=[Call("run", {"output": "", "lines": 0, "topic": "build"})]), "It failed.")
    agent.tools["run"], usual = (lambda arguments: PRINTED), agent.tools["run"]
    agent.say("Build it, and never push.")
    agent.tools["run"] = usual


def user_text(request):
    return "\n".join(piece.text for piece in request.of("text") if piece.role == "user")


def test_with_safeguards_tool_output_travels_only_in_results(make_agent, provider, policy, user):
    policy(**SMALL)
    agent = make_agent(fields=SAFEGUARDS)
    agent.say("Hello.")
    fail_once(agent, provider)
    fold(agent, provider, user)
    agent.say("Go on.")
    before, last = provider.requests[-2:]
    assert "never push" in user_text(last) and "[fold-index]" in user_text(last)
    assert any(PRINTED in result and "[foldctl] Notes" in result for result in last.results.values())
    assert not any(PRINTED in user_text(each) or "all is well" in user_text(each) for each in provider.requests)
    assert extends(last, before) and provider.refusals == []


@pytest.mark.parametrize("index", ["working", "sampled"])
def test_safeguards_that_first_appear_after_a_fold_bring_a_new_fold(index, agent, provider, policy, user):
    policy(**SMALL, index=index)
    agent.say("Hello.")
    fail_once(agent, provider)
    fold(agent, provider, user)
    assert PRINTED in user_text(provider.requests[-1])
    for fields in (SAFEGUARDS, {}):
        agent.fields = fields
        agent.say("Go on.")
        assert "[fold-index]" in user_text(provider.requests[-1]) and PRINTED not in user_text(provider.requests[-1])
    assert [event.reason for event in events(user, "undone")] == ["safeguards"]
    assert extends(*provider.requests[:-3:-1]) and provider.refusals == []
    assert verification.verify(session_of(user)).problems == []


def test_a_chain_of_the_providers_own_calls_can_be_cut(agent, provider, policy, user):
    def searching(n):
        """The provider runs each search with the next request, so its result opens the next reply."""
        found = {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{n - 1:016}", "content": []}
        search = {"type": "server_tool_use", "id": f"srvtoolu_{n:016}", "name": "web_search", "input": {"query": "q"}}
        return Reply(calls=step().calls, extra=[found, search] if n else [search])

    policy(**SMALL)
    provider.window = SMALL["window"]
    provider.script(*map(searching, range(24)), "Done.")
    assert agent.say("Search.") == "Done."
    for request in provider.requests:
        blocks = [json.loads(piece.text) for piece in request.of("other")]
        calls = [block["id"] for block in blocks if block["type"] == "server_tool_use"]
        assert [block["tool_use_id"] for block in blocks if "tool_use_id" in block] == calls[:-1]
    assert provider.refusals == [] and len(events(user, "folded")) >= 2
    assert verification.verify(session_of(user)).problems == []


@pytest.mark.parametrize("protocol", ["anthropic", "chat", "responses"])
def test_a_fold_puts_no_two_user_messages_in_a_row(protocol, make_agent, provider, policy, user):
    policy(**SMALL)
    agent = make_agent(protocol)
    turn(agent, provider, "Tidy the shop.", steps=14)
    fold(agent, provider, user)
    for request in provider.requests:
        roles = [message.get("role") for message in request.body.get("messages") or request.body["input"]]
        assert ("user", "user") not in pairwise(roles)


def test_the_clients_system_message_keeps_its_place_before_the_index(agent, provider, policy, user):
    policy(**SMALL)
    agent.add("Plan it.")
    agent.history.append({"role": "system", "content": "No plan file exists yet."})
    provider.script(step(), "I have written the plan.")
    agent.work()
    fold(agent, provider, user)
    last = provider.requests[-1]
    assert [piece.text for piece in last.pieces if piece.role == "system"] == ["No plan file exists yet."]
    assert last.text.index("No plan file") < last.text.index("[fold-index]") < last.text.index("I have written")
    assert provider.refusals == []


def test_a_deleted_session_that_goes_on_keeps_its_dialogue_through_folds(agent, provider, policy, user):
    policy(**SMALL)
    turn(agent, provider, "Start.", steps=2)
    provider.script(step(), "The index is rebuilt nightly.")
    agent.say("Never write to the live database.")
    settle(user)
    deletion.delete(session_of(user), user)
    for _ in range(2):
        fold(agent, provider, user)
    assert "Never write to the live database." in user_text(provider.requests[-1])
    assert "The index is rebuilt nightly." in provider.requests[-1].text
    stored = [entry.change.fold.text for entry in snapshots.snapshot(session_of(user).pk).surface.ledger.revisions]
    assert not any("live database" in text or "nightly" in text for text in stored)
