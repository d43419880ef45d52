"""An act applies to what the person saw: an older tab names what has changed, and changes nothing."""

import re

import pytest
from django.contrib.auth.models import User
from playwright.sync_api import expect

from sessions.services.accounts import permissions, user_admin
from sessions.services.policy import policies
from sessions.services.retention import deletion, expiry
from sessions.services.revisions import reviews
from tests.approvals.conftest import proposal, session
from tests.work import in_results, revisions, session_of, turn

pytestmark = pytest.mark.slow

__all__ = ["proposal", "session"]


@pytest.fixture
def tabs(page):
    """Opens an address in two tabs. The second is the older: it hears of no change."""

    def opened(address):
        older = page.context.new_page()
        older.route("**/pulse/**", lambda route: route.fulfill(status=204))
        for tab in (page, older):
            tab.on("dialog", lambda dialog: dialog.accept())
            tab.goto(address)
        return page, older

    return opened


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def refusal(page):
    return expect(page.locator(".toast.bad"))


def save_keep_recent(page, value):
    page.get_by_text("When to fold").click()
    page.get_by_label("keep_recent", exact=True).fill(value)
    press(page, "Save")


def test_a_setting_saved_in_two_tabs_is_named_and_then_replaced_knowingly(tabs, user):
    newer, older = tabs("/policy/")
    newer.get_by_role("radio", name="Review").check()
    save_keep_recent(newer, "30")
    expect(newer.locator(".toast.good")).to_be_visible()
    older.get_by_role("radio", name="Off").check()
    save_keep_recent(older, "12")
    expect(older.locator("#clashes")).to_contain_text("mode is now Review. keep_recent is now 30.")
    expect(older.locator("#clashes")).to_be_focused()
    expect(older.get_by_label("keep_recent", exact=True)).to_have_value("12")
    assert policies.layer(user.pk) == {"mode": "review", "keep_recent": 30}
    press(older, "Save")
    expect(older.locator(".toast.good")).to_be_visible()
    assert policies.layer(user.pk) == {"mode": "off", "keep_recent": 12}


def test_an_older_tab_does_not_reset_a_newer_policy(tabs, user):
    policies.save(user.pk, {"preset": "thrifty"})
    newer, older = tabs("/policy/")
    save_keep_recent(newer, "30")
    expect(newer.locator(".toast.good")).to_be_visible()
    press(older, "Reset")
    refusal(older).to_contain_text("keep_recent is now 30.")
    assert policies.layer(user.pk) == {"preset": "thrifty", "keep_recent": 30}


def test_a_draft_is_shown_with_its_result_survives_back_and_clashes_when_adopted(page, go, user, agent, provider):
    turn(agent, provider, steps=2)
    go("policy")
    page.get_by_role("radio", name="Thrifty").check()
    expect(page.locator("#from-index_detail")).to_have_text("from the preset")
    page.get_by_text("When to fold").click()
    field = page.get_by_label("keep_recent", exact=True)
    field.fill("12")
    press(page, "Simulate first")
    expect(page.locator("#draft")).to_contain_text(re.compile(r"keep_recent\s+not set\s+12"))
    result = page.url
    page.go_back()
    expect(field).to_have_value("12")
    expect(field).to_be_visible()
    expect(page.get_by_role("radio", name="Thrifty")).to_be_checked()
    page.goto(result)
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(3)  # the usual policies, to compare next
    policies.save(user.pk, {"keep_recent": 30})
    press(page, "Adopt")
    expect(page.locator("#clashes")).to_contain_text("keep_recent is now 30.")
    assert policies.layer(user.pk) == {"keep_recent": 30}


def test_a_preset_is_not_adopted_over_a_newer_policy(page, go, user, agent, provider):
    turn(agent, provider, steps=2)
    page.on("dialog", lambda dialog: dialog.accept())
    go("simulation")
    press(page, "Simulate")
    expect(page.get_by_role("button", name="Adopt")).to_have_count(2)
    policies.save(user.pk, {"keep_recent": 30, "mode": "review"})
    press(page, "Adopt")
    refusal(page).to_have_text(re.compile(r"out of date\. keep_recent is now 30\.\s*$"))
    press(page, "Adopt")
    expect(page.locator(".toast.good")).to_contain_text("Adopted")
    assert policies.layer(user.pk) == {"preset": "thrifty", "mode": "review"}


def test_a_file_is_not_read_over_a_policy_that_its_preview_did_not_show(open_page, user):
    page = open_page("status of 400")
    page.goto("/policy/import/")
    page.get_by_label("Or paste it").fill("keep_recent: 12")
    press(page, "Read")
    expect(page.get_by_role("row", name="keep_recent")).to_contain_text("not set")
    policies.save(user.pk, {"keep_recent": 30})
    press(page, "Save")
    expect(page.locator(".notice.bad")).to_contain_text("keep_recent is now 30.")
    assert policies.layer(user.pk) == {"keep_recent": 30}


def test_an_older_tab_does_not_share_again(tabs, user, agent, make_user):
    agent.say("Hello.")
    shared = session_of(user)
    other = make_user()
    permissions.share(shared, user, other.username, "view")
    newer, older = tabs(f"/sessions/{shared.pk}/settings/")
    press(newer, "Remove")
    expect(newer.get_by_text("Private")).to_be_visible()
    expect(newer.locator("#sharing")).to_be_focused()
    older.get_by_label(f"What {other.username} can do").select_option("approve")
    refusal(older).to_contain_text(f"no longer shared with {other.username}")
    assert not shared.shares.exists()


def test_an_older_tab_does_not_replace_a_newer_title(tabs, user, agent):
    agent.say("Hello.")
    newer, older = tabs(f"/sessions/{session_of(user).pk}/")
    for tab, title in ((newer, "Parser"), (older, "Lexer")):
        tab.get_by_label("More actions").click()
        tab.get_by_label("Title").fill(title)
        tab.keyboard.press("Enter")
        expect(newer.locator("h1")).to_have_text("Parser")
    expect(older.locator("main")).to_contain_text("The title is now “Parser”.")
    assert session_of(user).title == "Parser"
    press(older, "Rename")
    expect(older.locator("h1")).to_have_text("Lexer")


def test_an_older_tab_does_not_turn_off_a_newer_retention(page, go, user):
    expiry.set_retention(user, 90)
    go("data")
    expiry.set_retention(user, 30)
    press(page, "Turn retention off")
    refusal(page).to_contain_text("is now 30")
    assert expiry.retention(user) == 30


def test_an_older_tab_does_not_delete_whoever_has_the_name_now(page, go, user, make_user):
    user_admin.change(None, user, admin=True)
    name = (gone := make_user()).username
    page.on("dialog", lambda dialog: dialog.accept())
    go("users")
    deletion.delete_user(None, gone)
    user_admin.create(None, name)
    page.get_by_label(f"Change {name}", exact=True).click()
    press(page, "Delete")
    refusal(page).to_contain_text("another person's account")
    assert User.objects.filter(username=name).exists()
    user.delete()  # or later tests would meet an admin


def test_an_older_tab_does_not_reject_what_was_approved(tabs, proposal, user):
    newer, older = tabs(f"/sessions/{proposal.session_id}/revisions/1/")
    press(newer, "Approve")
    expect(newer.locator("#approved")).to_be_visible()
    press(older, "Reject")
    refusal(older).to_contain_text("Revision 1 is now approved.")
    assert revisions(user)[0].state == "approved"
    press(older, "Reject")
    expect(older.locator("#skipped")).to_be_visible()


def test_an_older_tab_does_not_cancel_an_approval_by_approving_another(tabs, proposal, user):
    trial = reviews.dry_run(proposal.session_id, user)
    _, older = tabs(f"/sessions/{proposal.session_id}/revisions/{trial.number}/")
    expect(older.locator(".rival")).to_contain_text("exclude each other")
    reviews.approve(proposal, user)
    press(older, "Approve")
    refusal(older).to_contain_text("Revision 1 is now approved.")
    expect(older.locator(".rival")).to_contain_text("Approving it cancels revision 1")
    assert [one.state for one in revisions(user)] == ["approved", "proposed"]


def test_a_fold_and_a_release_are_said_to_exclude_each_other(page, go, proposal, user, agent, provider):
    go("session", proposal.session_id)
    press(page, re.compile("^Release T3$"))
    expect(page.locator("#held")).to_contain_text("T3")
    expect(page.locator("#planner a")).to_have_text(["Fold #1", "Release #2"])
    expect(page.locator("#planner button")).to_have_count(0)
    go("timeline", proposal.session_id)
    expect(page.locator(".timeline")).to_contain_text("Proposed Release #2")
    go("approvals")
    expect(page.locator("#queue .badge")).to_have_text(["Excludes #2", "Excludes #1"])
    expect(page.locator("#waiting")).to_have_text("2")
    for key in "*a":
        page.keyboard.press(key)
    refusal(page).to_contain_text("Revisions 1, 2 exclude each other, so none was approved")
    expect(page.locator(".toast.good")).to_have_count(0)
    assert [one.state for one in revisions(user)] == ["proposed", "proposed"]


def test_a_pin_renews_the_proposal_that_would_have_removed_it(page, go, proposal, user, agent, provider):
    go("session", proposal.session_id)
    press(page, re.compile("^Pin T3$"))
    expect(page.locator(".toast.warn:visible")).to_contain_text(
        "Revision 1 is renewed with the pin, and waits as revision 2"
    )
    go("timeline", proposal.session_id)
    expect(page.locator(".timeline")).to_contain_text("Proposed Fold #2")
    page.get_by_role("link", name="Review the proposal").click()
    press(page, "Approve")
    expect(page.locator("#approved")).to_be_visible()
    agent.say("Next.")
    assert in_results("early0 line 77:", provider.last) and not in_results("early1 line 77:", provider.last)


def test_a_proposal_that_has_fallen_behind_can_be_cut_at_todays_history(page, go, proposal, agent, provider):
    turn(agent, provider, steps=4)
    go("revision", proposal.session_id, 1)
    slider = page.get_by_label("Cut", exact=True)
    slider.press("End")
    expect(page.locator("h1")).to_contain_text("#2")
    expect(page.locator("#move")).to_contain_text(re.compile("The last (message stays|2 messages stay)"))
    expect(slider).to_have_value(slider.get_attribute("max"))
