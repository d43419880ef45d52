from playwright.sync_api import expect

from tests.browser.test_accessibility import faults
from tests.work import session_of

KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC9fK2mQ7x\nLp4Rt8V=\n-----END PRIVATE KEY-----"


def test_a_key_of_several_lines_is_previewed_and_then_purged(page, go, agent, user):
    agent.say(f'Use <b class="hostile">{KEY}</b> here.')
    go("data")
    page.get_by_label("The exact text").fill(KEY)
    page.get_by_role("button", name="Show what will change").click()
    expect(page.get_by_text("Messages: 1. Sessions: 1.")).to_be_visible()
    assert faults(page) == []
    assert "MIIEvQ" in session_of(user).title
    page.get_by_role("button", name="Purge").click()
    expect(page.get_by_text("Messages changed: 1.")).to_be_visible()
    assert "MIIEvQ" not in session_of(user).title
