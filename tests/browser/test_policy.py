"""Tuning a policy, and trying one before adopting it."""

import pytest
from playwright.sync_api import expect

from sessions.services.policy import policies
from tests.standin import Call, Reply
from tests.work import session_of, turn

pytestmark = pytest.mark.slow


def test_a_policy_is_checked_while_typed_then_saved_and_read_from_a_file(page, go, user):
    policies.learn(user.pk, "openai", "small", limit=9_000)
    go("policy")
    page.get_by_role("radio", name="cautious").check()
    expect(page.locator("#from-keep_recent")).to_have_text("from the preset")
    page.get_by_role("radio", name="Review").check()
    page.get_by_text("When to fold").click()
    page.get_by_label("target_tokens").fill("190,000")
    expect(page.locator("#warnings")).to_contain_text("not below the trigger")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Forget").click()
    expect(page.get_by_text("Learned from errors")).to_have_count(0)
    assert policies.layer(user.pk) == {"preset": "cautious", "mode": "review", "target_tokens": 190_000}
    page.get_by_role("link", name="Read a plugin's file").click()
    page.get_by_label("Or paste it").fill("scheduling:\n  paybackTurns: 8\n")
    page.get_by_role("button", name="Read", exact=True).click()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("radio", name="fold-context")).to_be_checked()
    assert policies.layer(user.pk) == {"preset": "fold-context", "mode": "review", "payback_turns": 8}


def test_a_draft_is_simulated_and_adopted(page, go, agent, provider, user):
    name = "src/<b>/forgotten_module.py"
    provider.script(Reply(calls=[Call("run", {"lines": 200, "topic": "filler " * 30 + name})]))
    turn(agent, provider, steps=4)
    provider.script(Reply(calls=[Call("run", {"path": name})]))
    agent.say("Open it.")
    session = session_of(user)
    go("session-policy", session.pk)
    page.get_by_role("radio", name="fold-context").check()
    expect(page.locator("#from-trigger_ratio")).to_have_text("from the preset")
    page.get_by_text("When to fold").click()
    page.get_by_label("trigger_tokens").fill("5000")
    page.get_by_role("button", name="Simulate first").click()
    expect(page.get_by_role("img", name="Prompt size at each step")).to_be_visible()
    page.get_by_role("link", name="from 2").first.click()
    expect(page.locator("main")).to_contain_text(name)
    page.go_back()
    page.get_by_role("button", name="Adopt here").click()
    expect(page.get_by_role("radio", name="fold-context")).to_be_checked()
    assert policies.layer(user.pk, session_id=session.pk) == {"preset": "fold-context", "trigger_tokens": 5_000}


def test_the_api_docs_draw_under_their_policy(page):
    page.goto("/api/docs")
    expect(page.get_by_text("Get Profile")).to_be_visible()


def test_only_the_settings_that_apply_are_listed(page, go, user):
    policies.save(user.pk, {"reminder_large_tokens": 9_000})
    go("policy")
    expect(page.locator("main h2").first).to_have_text("Mode")
    for group in ("Emergencies", "Reminders"):
        page.get_by_text(group, exact=True).click()
    expect(page.locator("#group-5 .setting:visible label")).to_have_text(["reminders", "reminder_large_tokens"])
    expect(page.get_by_label("emergency_folds")).to_be_hidden()
    page.get_by_role("radio", name="Review").check()
    expect(page.get_by_label("emergency_folds")).to_be_visible()
    page.get_by_label("reminders", exact=True).select_option("true")
    expect(page.get_by_label("reminder_stale_steps")).to_be_visible()
    page.get_by_role("radio", name="Off").check()
    expect(page.get_by_text("Summaries", exact=True)).to_be_hidden()
    page.get_by_label("Show all").check()
    expect(page.get_by_text("Summaries", exact=True)).to_be_visible()
