"""Numbers that are slips are refused wherever they are typed, and a draft is replayed as it would hold."""

import json

import pytest

from sessions.models import PolicyLayer
from sessions.services.accounts import callers
from sessions.services.policy import policies
from sessions.services.policy.policy_files import BadPolicy, read_policy
from sessions.services.reports.costs import simulations
from tests.work import session_of, settle, turn


@pytest.mark.parametrize(
    ("name", "text"),
    [("window", "128"), ("window", "128.000"), ("window", "128k"), ("trigger_tokens", "50.000"),
     ("trigger_tokens", "1.000.000"), ("keep_recent", "1.500")],
)  # fmt: skip
def test_a_slip_is_refused_in_the_editor_and_in_a_file(client, user, name, text):
    page = client.post("/policy/", {"action": "save", name: text})
    assert list(page.context["form"].errors) == [name] and not user.policy_layers.exists()
    for file in (f"{name}: {text}", f'{{"{name}": {text}}}'):
        with pytest.raises(BadPolicy):
            read_policy(file.encode())


def test_three_decimals_are_read_where_a_fraction_is_meant():
    settings = read_policy(b"price_input: 1.250\ntrigger_ratio: 0.750\nwindow: 2e5").settings
    assert json.dumps(settings, sort_keys=True) == '{"price_input": 1.25, "trigger_ratio": 0.75, "window": 200000}'


def test_a_stored_small_window_still_holds_but_no_new_one_is_saved(client, user, policy):
    PolicyLayer.objects.create(owner=user, settings={"window": 128})
    policy(mode="review")
    assert policies.resolved(callers.caller(user.pk)).policy.window == 128
    assert 'value="128"' in client.get("/policy/").text
    with pytest.raises(policies.InvalidPolicy, match=r"window: .*2048"):
        policy(window=129)


def test_a_drafts_window_is_simulated_and_adopting_keeps_a_later_change(client, user, agent, provider, policy):
    turn(agent, provider, steps=8)
    client.post("/policy/", {"action": "simulate", "window": "12000", "shown": "{}"})
    settle(user)
    job = simulations.runs(user).get()
    current, draft = simulations.report_of(job).sessions[0].results
    assert current.revisions == 0 < draft.revisions

    client.post(f"/sessions/{session_of(user).pk}/simulation/", {"like": job.pk})
    settle(user)
    policy(mode="review")
    client.post(f"/simulation/{simulations.runs(user).first().pk}/adopt/", {"label": "draft"})
    assert [layer.settings for layer in user.policy_layers.all()] == [{"mode": "review", "window": 12_000}]


def test_a_draft_for_a_model_with_no_session_says_so(client, agent):
    agent.say("Hello.")
    assert "No session has a model that matches" in client.post("/policy/?model=x*", {"action": "simulate"}).text


def test_a_damaged_record_of_the_opened_layer_saves_nothing(client, user):
    assert client.post("/policy/", {"action": "save", "mode": "off", "shown": "[1"}).status_code == 400
    assert not user.policy_layers.exists()
