"""A draft goes whole to the layer that it was written for, and an older tab undoes nothing."""

import pytest
from django.utils import translation
from playwright.sync_api import expect

from sessions.services.policy import policies
from sessions.services.reports.costs import simulations
from tests.work import session_of, turn

pytestmark = pytest.mark.slow


def test_a_models_draft_is_simulated_on_its_sessions_and_adopted_for_it_alone(page, user, make_agent, provider):
    turn(make_agent(model="claude-opus-4-5"), provider, steps=1)
    opus = session_of(user)
    make_agent(model="claude-haiku-4-5").say("Hello.")
    policies.save(user.pk, {"preset": "cautious"})
    page.goto("/policy/?model=claude-opus-*")
    page.get_by_role("radio", name="Thrifty").check()
    expect(page.locator("#from-index_detail")).to_have_text("from the preset")
    expect(page.get_by_label("index_detail")).to_have_attribute("placeholder", "0.6")
    page.get_by_role("radio", name="Review").check()
    page.get_by_text("The model", exact=True).click()
    for typed, complaint in (("128", "2048"), ("50.000", "no point")):
        page.get_by_label("window", exact=True).fill(typed)
        expect(page.locator("#from-window")).to_contain_text(complaint)
    page.get_by_label("window", exact=True).fill("50,000")
    page.get_by_label("price_input").fill("2.5")
    page.get_by_role("button", name="Simulate first").click()
    page.get_by_role("button", name="Adopt").click()

    expect(page.locator("h1")).to_have_text("Policy for claude-opus-*")
    wanted = {"preset": "thrifty", "mode": "review", "window": 50_000, "price_input": 2.5}
    assert policies.layer(user.pk, "claude-opus-*") == wanted
    assert policies.layer(user.pk) == {"preset": "cautious"}
    assert [each.session for each in simulations.report_of(simulations.runs(user).get()).sessions] == [opus.pk]


def test_an_older_tab_saves_only_what_was_edited_in_it(page, go, user, policy):
    policy(mode="auto", keep_recent=9)
    go("policy")
    policy(mode="review")
    page.get_by_role("radio", name="Cautious").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#toasts .warn")).to_contain_text("stay as they were set there: mode.")
    expect(page.get_by_role("radio", name="Review")).to_be_checked()
    assert policies.layer(user.pk) == {"preset": "cautious", "mode": "review", "keep_recent": 9}


def test_modes_and_presets_are_named_in_the_viewers_language(open_page, agent):
    agent.say("Hello.")
    page = open_page(locale="zh-CN")
    with translation.override("zh-hans"):
        thrifty = translation.gettext("Thrifty")
    for address in ("/simulation/", "/policy/"):
        page.goto(address)
        expect(page.locator(".choice:has([value=thrifty]) b")).to_have_text(thrifty)
    expect(page.locator(".choice:has([value=review]) b")).to_have_text("审阅")
