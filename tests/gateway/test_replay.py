"""What foldctl adds has a shape that providers take back."""

import json

import pytest

from sessions.protocols import anthropic, chat, sse
from sessions.protocols.wire import Expected, Outgoing
from tests.standin import Call, Reply
from tests.work import SMALL, extends, session_of, settle, turn

LOOK = [Call("context_status")]


def test_streamed_reasoning_is_replayed_whole_with_its_opaque_fields():
    def detail(index, **fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": index, **fields}]}

    sealed = {"type": "reasoning.encrypted", "index": 2, "data": "abc"}
    deltas = [
        *(detail(0, text="Look "), detail(0, text="first."), detail(0, signature="one"), detail(1, text="Then act.")),
        *({"reasoning_details": [sealed]}, {"content": "Yes.", "reasoning_opaque": "xyz"}),
    ]
    relay = chat.relay(Expected(), ())
    for delta in deltas:
        [event] = sse.Reader().feed(sse.encode({"id": "c", "choices": [{"delta": delta}]}, named=False))
        relay.feed(event)
    [message] = map(json.loads, relay.end_round().messages)
    assert message["reasoning_opaque"] == "xyz"
    assert message["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Look first.", "signature": "one"},
        {"type": "reasoning.text", "index": 1, "text": "Then act."},
        sealed,
    ]


def test_reasoning_that_is_only_an_id_is_not_replayed_when_nothing_is_stored(make_agent, provider):
    provider.objects_to = lambda request: b"rs_unstored" in request.raw
    provider.script(Reply(calls=LOOK, extra=[{"type": "reasoning", "id": "rs_unstored", "summary": []}]), "Seen.")
    assert make_agent("responses", stream=False).say("Look.") == "Seen."
    assert provider.last.results_of("context_status") and not provider.refusals


def test_a_client_that_may_chain_by_id_gets_the_tools_once_it_has_repeated_a_reply(make_agent, provider):
    turn(make_agent("responses", fields={"store": True}), provider, steps=1)
    assert ["context_search" in request.tools for request in provider.requests] == [False, True]


def test_a_waiting_server_tool_does_not_end_the_turn(agent, provider):
    waiting = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    agent.stream = False
    provider.script(Reply(calls=LOOK, extra=[waiting]), Reply("Nothing found.", extra=[found]))
    assert agent.say("Search.") == "Nothing found."
    assert [piece.kind for piece in provider.last.fresh] == ["result"]


def test_an_id_notice_goes_inside_the_result(agent, provider):
    turn(agent, provider, steps=2, lines=300)
    [result] = provider.last.fresh
    assert result.kind == "result" and result.text.endswith("all is well here\n\n[foldctl] ids: §T5§ run.")
    assert extends(provider.last, provider.requests[-2])


def test_a_notice_stands_apart_if_it_was_stored_so_or_the_result_takes_no_text():
    def sent(content, inside):
        message = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": content}]}
        envelope = anthropic.split(json.dumps({"model": "m", "messages": [message]}).encode())
        note = Outgoing("user", anthropic.user_text("ids"), note=True, inside=inside)
        body = anthropic.assemble(envelope, [Outgoing("user", envelope.messages[0]), note], ())
        return len(json.loads(body)["messages"])

    text = [{"type": "text", "text": "output"}]
    assert [sent(text, True), sent(text, False), sent([{"type": "tool_reference", "tool_name": "x"}], True)] == [
        1,
        2,
        2,
    ]


def test_the_providers_compaction_block_outlives_a_fold(agent, provider, policy, user):
    policy(**SMALL)
    agent.stream = False
    provider.script(Reply("Go on.", extra=[{"type": "compaction", "content": "All that came before."}]))
    agent.say("Begin.")
    turn(agent, provider, steps=9)
    settle(user)
    agent.say("Next.")
    assert "[fold-index]" in provider.last.text
    assert any("All that came before." in piece.text for piece in provider.last.of("other"))


@pytest.mark.parametrize("allowance", [0, 1])
def test_a_request_that_only_warms_the_cache_is_not_archived(agent, provider, user, allowance):
    agent.say("Hello.")
    agent.fields["max_tokens"] = allowance
    agent.say("Stay warm.")
    assert "Stay warm." in provider.last.text and session_of(user).messages.count() == 2
