"""Our own cache marks: the folded history is read again after the next fold, and kept for an hour where offered."""

import pytest

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.meter import Usage
from sessions.protocols import usages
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


def test_writes_are_priced_by_their_lives():
    reported = {"input_tokens": 0, "cache_creation_input_tokens": 1_000_000}
    split = reported | {"cache_creation": {"ephemeral_5m_input_tokens": 750_000, "ephemeral_1h_input_tokens": 250_000}}
    prices = Prices(4, 20, 0.2, 5, known=True, long_write=8)
    assert [prices.cost(usages.cache_apart(each)) for each in (reported, split)] == [5, 5.75]
    assert usages.cache_apart(reported) == Usage(1_000_000, 0, 1_000_000)
