"""Finding a local server's window. `make test-servers` does so with the real servers."""

import uuid

import pytest

from sessions.services.archive import snapshots
from sessions.services.revisions import reviews
from tests.work import fold, session_of, turn

WINDOW = 20_000


@pytest.fixture
def model():
    """A name of its own, since the server remembers each answer for a while."""
    return f"local-{uuid.uuid4().hex}"


def ollama(model):
    models = [{"name": "other:8b", "context_length": 1}, {"name": f"{model}:latest", "context_length": WINDOW}]
    return {"/api/ps": {"models": models}}


def llama_cpp(model):
    return {"/v1/models": {"data": [{"id": "any.gguf", "meta": {"n_ctx": WINDOW, "n_ctx_train": 131_072}}]}}


def vllm(model):
    return {"/v1/models": {"data": [{"id": "other", "max_model_len": 1}, {"id": model, "max_model_len": WINDOW}]}}


def window_of(user):
    return snapshots.snapshot(session_of(user).pk).situation.thresholds.window


@pytest.mark.parametrize("about", [ollama, llama_cpp, vllm])
def test_the_server_is_asked_once_and_without_a_key(make_agent, provider, user, model, about):
    provider.about = about(model)
    turn(make_agent("chat", model=model), provider, steps=2, lines=1)
    paths = [request.path for request in provider.window_checks]
    assert len(paths) == len(set(paths))
    assert not any(b"dummy-key" in str(request.headers).encode() for request in provider.window_checks)
    assert window_of(user) == WINDOW
    assert session_of(user).limit == WINDOW * 7 // 8


def test_ollama_is_asked_until_it_has_loaded_the_model(make_agent, provider, user, model):
    provider.about = {"/api/ps": {"models": []}}
    agent = make_agent("chat", model=model)
    agent.say("Hello.")
    assert window_of(user) is None
    provider.about = ollama(model)
    agent.say("Again.")
    assert window_of(user) == WINDOW


def test_the_policys_window_wins(make_agent, provider, user, policy, model):
    provider.about = ollama(model)
    policy(window=8_000)
    make_agent("chat", model=model).say("Hello.")
    assert (window_of(user), session_of(user).limit) == (8_000, 7_000)


@pytest.mark.parametrize("listed", [[], [{"id": "m"}], [{"id": "m", "max_model_len": -1}], [{"id": "m", "meta": 3}], 7])
def test_an_answer_without_a_window_leaves_it_unknown(make_agent, provider, user, model, listed):
    provider.about = {"/api/ps": {"error": "No such path."}, "/v1/models": {"data": listed}}
    make_agent("chat", model=model).say("Hello.")
    assert (window_of(user), session_of(user).calls) == (None, 1)


def test_a_listed_models_server_is_not_asked(agent, provider):
    agent.say("Hello.")
    assert provider.window_checks == []


@pytest.mark.parametrize("is_local", [True, False])
def test_a_reply_parts_a_pinned_round_from_the_index_only_for_a_local_server(
    make_agent, provider, user, policy, model, is_local
):
    policy(window=WINDOW)
    provider.about = llama_cpp(model) if is_local else {}
    agent = make_agent("chat", model=model)
    turn(agent, provider, steps=3, lines=5, topic="early")
    history = snapshots.snapshot(session_of(user).pk).surface.history
    reviews.pin(session_of(user).pk, user, [message for message in history if message.role == "tool"][1].parts[0].item)
    fold(agent, provider, user)
    roles = [message["role"] for message in provider.last.body["messages"]]
    assert roles[roles.index("tool") + 1] == ("assistant" if is_local else "user")
