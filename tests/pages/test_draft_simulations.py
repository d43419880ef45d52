"""A draft is simulated with the prices and the window that it would bring."""

import json

import pytest

from sessions.services.policy import policies
from sessions.services.reports.costs import simulations
from tests.work import settle, turn


@pytest.fixture
def simulate(client, user):
    def replayed(**fields):
        client.post("/policy/", {"action": "simulate", "shown": json.dumps(policies.layer(user.pk))} | fields)
        settle(user)
        return simulations.report_of(simulations.runs(user).first()).sessions[0]

    return replayed


def test_every_bill_is_at_the_drafts_prices(simulate, make_agent, provider):
    turn(make_agent("chat", model="house-model"), provider)
    assert not simulate().priced
    cheap = simulate(price_input="1")
    dear = simulate(price_input="3")
    assert dear.priced and dear.baseline.bill == pytest.approx(3 * cheap.baseline.bill)
    assert [each.bill for each in dear.results] == pytest.approx([3 * each.bill for each in cheap.results])


def test_a_window_that_the_draft_takes_away_does_not_hold_for_it(simulate, agent, provider, policy):
    turn(agent, provider, steps=8)
    policy(window=12_000)
    current, draft = simulate().results
    assert draft.revisions == 0 < current.revisions
