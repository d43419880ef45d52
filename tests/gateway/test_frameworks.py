"""Habits of agent frameworks, which send no session id. `make test-agents` runs the frameworks themselves."""

import pytest
from django.urls import reverse

from sessions.models import Session
from sessions.services.archive import snapshots
from sessions.services.reports.activity import remedies
from sessions.services.transfer import verification
from tests.standin import Call, Reply
from tests.work import SMALL, session_of, settle, step


def in_a_user_message(reply, thought):
    return [{"role": "user", "content": f"<assistant_thinking>\n{thought}\n</assistant_thinking>"}, reply]


def in_its_text(reply, thought):
    return [reply | {"content": [{"type": "text", "text": f"<think>\n{thought}\n</think>"}, *reply["content"]]}]


def step_and_move_thinking(agent, move):
    """As pydantic-ai sends back thinking that has no signature."""
    at = len(agent.history)
    agent.step()
    reply = agent.history[at]
    thought = "\n".join(block["thinking"] for block in reply["content"] if block["type"] == "thinking")
    content = [block for block in reply["content"] if block["type"] != "thinking"]
    agent.history[at : at + 1] = move(reply | {"content": content}, thought)


@pytest.fixture
def local_agent(make_agent, provider):
    provider.flavour = "llama.cpp"

    def make(session=None):
        agent = make_agent(model="qwen3-local", session=session)
        agent.add("Read the logs.")
        return agent

    return make


@pytest.mark.parametrize("session", [None, "with-an-id"])
@pytest.mark.parametrize("move", [in_a_user_message, in_its_text])
def test_thinking_sent_back_as_text_is_the_same_reply(local_agent, provider, user, policy, move, session):
    policy(**SMALL)
    agent = local_agent(session)
    for n in range(12):
        provider.script(step(topic=f"log{n}"))
        step_and_move_thinking(agent, move)
        settle(user)
    assert "[fold-index]" in provider.last.text
    provider.script(Reply(thinking="Gone.", calls=[Call("context_search", {"query": "log0 line 99:"})]), step(), step())
    step_and_move_thinking(agent, move)
    step_and_move_thinking(agent, move)
    assert "log0 line 99:" in provider.last.results_of("context_search")[0]
    assert provider.refusals == []
    assert session_of(user).branches.count() == 1
    assert verification.verify(session_of(user)).problems == []
    assert sum(message.speaks for message in snapshots.snapshot(session_of(user).pk).surface.history) == 1


@pytest.mark.parametrize("move", [in_a_user_message, in_its_text])
def test_other_words_in_such_tags_start_another_session(local_agent, provider, user, move):
    agent = local_agent()
    provider.script(step(lines=1))
    step_and_move_thinking(agent, lambda reply, _: move(reply, "What it never thought."))
    agent.step()
    assert Session.objects.filter(owner=user).count() == 2


def by_thread(agent, reply):
    agent.fields["thread"] = {"type": "continue", "previous_message_id": reply["id"]}
    agent.history = []


def by_response_id(agent, reply):
    agent.fields["previous_response_id"] = reply["id"]
    agent.history = []


def by_reference(agent, reply):
    agent.history += [{"type": "item_reference", "id": item["id"]} for item in reply["output"]]


@pytest.mark.parametrize("session", [None, "with-an-id"])
@pytest.mark.parametrize(
    ("leave", "cure"),
    [(by_thread, "thread=False"), (by_response_id, "no previous_response_id"), (by_reference, "store: false")],
)
def test_held_history_is_one_session_that_names_its_cure(make_agent, provider, user, client, leave, cure, session):
    provider.binds = False
    agent = make_agent("responses", session=session, fields={"store": True})
    if leave is by_thread:
        agent = make_agent("anthropic", session=session, fields={"thread": {"type": "create"}})
    agent.add("Read the logs.")
    for n in range(4):
        provider.script(step())
        body = agent.body()
        reply = agent.send(body)
        assert provider.last.body == body
        [(call, _, _)] = agent.voice.read(reply)[2]
        leave(agent, reply)
        agent.history += agent.voice.results([(call, f"Log {n} is fine. " * 50 * (n + 1), None)])
    stored = session_of(user)
    assert (stored.calls, stored.prompt, stored.title) == (4, provider.last.tokens, "Read the logs.")
    assert cure in remedies.in_english(stored.pk, stored.obstacle)
    client.force_login(user)
    assert cure in client.get(reverse("session", args=[stored.pk]), headers={"host": "localhost"}).text
    history = snapshots.snapshot(stored.pk).surface.history
    assert history[0].speaks
    assert sum(part.kind == "result" for message in history for part in message.parts) == 3
    assert verification.verify(stored).problems == []
