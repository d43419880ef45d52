"""Our own cache marks: the folded history is read again after the next fold, and kept for an hour where offered."""

import pytest

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import Usage
from sessions.protocols import anthropic, usages
from sessions.protocols.jsonbytes import dumps, loads
from sessions.protocols.wire import Outgoing
from sessions.services.revisions import reviews
from tests.work import session_of, turn


def marks(request):
    blocks = [*request.body["system"], *(block for message in request.body["messages"] for block in message["content"])]
    return [block["cache_control"].get("ttl", "5m") for block in blocks if "cache_control" in block]


def fold(agent, provider, user):
    turn(agent, provider, "Keep the old flags. " * 200, steps=6)
    reviews.approve(reviews.dry_run(session_of(user).pk, user), user)
    agent.say("Go on.")


@pytest.mark.parametrize(
    "offered, wanted, lives",
    [(True, True, ["1h", "1h", "5m", "5m"]), (False, True, ["5m"] * 4), (True, False, ["5m"] * 4)],
)
def test_the_folded_history_is_cached_from_one_fold_to_the_next(agent, provider, user, policy, offered, wanted, lives):
    policy(long_cache=wanted)
    provider.long_lives = offered
    agent.say("Begin.")
    assert marks(provider.last) == ["5m", "5m"]
    fold(agent, provider, user)
    assert marks(provider.last) == lives
    lasting = provider.last.text.partition("[foldctl] Notes")[0]
    fold(agent, provider, user)
    assert provider.last.text.startswith(lasting) and provider.last.usage.read > 1_000
    assert provider.refusals == []


def test_the_hour_is_not_bought_for_a_system_prompt_that_has_just_changed(agent, provider, user):
    provider.long_lives = True
    fold(agent, provider, user)
    assert "1h" in marks(provider.last)
    agent.system += " The time is 10:01."
    agent.say("Go on.")
    assert "1h" not in marks(provider.last)


def test_a_client_that_names_five_minutes_keeps_them(agent, provider, user):
    provider.long_lives = True
    agent.fields["system"] = [{"type": "text", "text": "Work.", "cache_control": {"type": "ephemeral", "ttl": "5m"}}]
    fold(agent, provider, user)
    assert marks(provider.last) == ["5m"] * 4


def test_a_subscribers_marks_are_not_lengthened(make_agent, provider, user):
    provider.long_lives = True
    fold(make_agent(headers={"authorization": "Bearer sk-ant-oat01-dummy"}), provider, user)
    assert marks(provider.last) == ["5m"] * 4


def said(role, text, life=None, **kind):
    mark = {"cache_control": {"type": "ephemeral", "ttl": life}} if life else {}
    return Outgoing(role, dumps({"role": role, "content": [{"type": "text", "text": text} | mark]}), **kind)


@pytest.mark.parametrize("joins", [False, True])
def test_marks_stay_in_order_when_a_system_message_moves_past_the_index(joins):
    messages = [
        said("user", "Begin."),
        said("system", "The house rules.", "1h"),
        said("user", "Dialogue", index=True, lasting=True, joins=joins),
        said("user", "Notes", index=True, joins=joins),
        said("assistant", "Ready."),
        said("user", "Go on.", "5m"),
    ]
    body = loads(anthropic.assemble(anthropic.split(b'{"model":"m","messages":[]}'), messages, ()))
    blocks = [block for message in body["messages"] for block in message["content"] if "cache_control" in block]
    lives = [(block["text"], block["cache_control"]["ttl"]) for block in blocks]
    assert lives == [("Dialogue", "1h"), ("Notes", "1h"), ("The house rules.", "1h"), ("Go on.", "5m")]


def marked_texts(request):
    messages = request.body.get("input") or request.body["messages"]
    parts = (part for each in messages if isinstance(each.get("content"), list) for part in each["content"])
    return [part["text"] for part in parts if part.get("prompt_cache_breakpoint") == {"mode": "explicit"}]


@pytest.mark.parametrize("protocol", ["responses", "chat"])
def test_from_gpt_5_6_a_fold_keeps_the_breakpoints_of_the_last(make_agent, provider, user, protocol):
    agent = make_agent(protocol, model="gpt-5.6")
    fold(agent, provider, user)
    first = marked_texts(provider.last)
    fold(agent, provider, user)
    second = marked_texts(provider.last)
    assert first and second[: len(first)] == first and len(second) > len(first)
    assert provider.refusals == []


@pytest.mark.parametrize(("model", "headers"), [("gpt-5.5", {}), ("gpt-5.6", {"chatgpt-account-id": "account"})])
def test_no_breakpoint_goes_where_it_may_be_refused(make_agent, provider, user, model, headers):
    fold(make_agent("responses", model=model, headers=headers), provider, user)
    assert "[fold-index]" in provider.last.text and marked_texts(provider.last) == []


def test_writes_are_priced_by_their_lives():
    reported = {"input_tokens": 0, "cache_creation_input_tokens": 1_000_000}
    split = reported | {"cache_creation": {"ephemeral_5m_input_tokens": 750_000, "ephemeral_1h_input_tokens": 250_000}}
    prices = Prices(4, 20, 0.2, 5, known=True, long_write=8)
    assert [prices.cost(usages.cache_apart(each)) for each in (reported, split)] == [5, 5.75]
    assert usages.cache_apart(reported) == Usage(1_000_000, 0, 1_000_000)
