"""An update never turns the focused control into another, and after each act the focus lands somewhere sensible."""

import re

import pytest
from playwright.sync_api import expect

from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.revisions import reviews
from tests.approvals.conftest import proposal, session
from tests.work import revisions, session_of, settle, turn

pytestmark = pytest.mark.slow

__all__ = ["proposal", "session"]


def button(page, name):
    return page.get_by_role("button", name=name)


def posts(page):
    """A list that fills with the addresses that the page sends forms to."""
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    return sent


def test_space_after_approve_scrolls(page, go, proposal, user):
    go("revision", proposal.session_id, 1)
    sent = posts(page)
    button(page, "Approve").click()
    expect(page.locator("#approved")).to_be_visible()
    expect(page.locator("#decide")).to_be_focused()
    page.keyboard.press("Space")
    page.wait_for_function("() => scrollY > 0")
    assert len(sent) == 1 and revisions(user)[0].state == "approved"


def test_a_refresh_does_not_turn_the_focused_button_into_another(page, go, proposal, user, make_agent, provider):
    turn(make_agent(), provider, "Another task.", steps=10)  # its proposal's link takes a place beside the buttons
    settle(user)
    go("revision", proposal.session_id, 1)
    button(page, "Approve").focus()
    reviews.approve(proposal, user)
    expect(page.locator("#approved")).to_be_visible()
    expect(page.get_by_role("link", name="Next proposal")).to_be_visible()
    expect(page.locator("#decide")).to_be_focused()
    go("session", proposal.session_id)
    button(page, re.compile("^Release T5$")).focus()
    reviews.pause(proposal.session_id, user)
    expect(button(page, "Resume")).to_be_visible()
    expect(button(page, re.compile("^Release T5$"))).to_be_focused()


def test_undo_leads_to_resume_by_keyboard(page, go, proposal, user, agent):
    reviews.approve(proposal, user)
    agent.say("Next.")
    go("revision", proposal.session_id, 1)
    button(page, "Undo").focus()
    page.keyboard.down("Enter")
    expect(button(page, "Resume")).to_be_focused()
    sent = posts(page)
    page.keyboard.down("Enter")  # it is still held
    page.keyboard.up("Enter")
    page.wait_for_timeout(200)
    assert sent == []
    page.keyboard.press("Enter")
    expect(button(page, "Resume")).to_have_count(0)
    expect(page.locator("#revision-head")).to_be_focused()


def test_a_verdict_in_the_queue_moves_on_to_the_next_row(page, go, user, make_agent, provider):
    for name in ("One", "Two", "Three", "Four"):
        turn(make_agent(), provider, name, steps=4)
    for each in Session.objects.filter(owner=user).order_by("pk"):
        reviews.dry_run(each.pk, user)
    go("approvals")
    for keys, following in (("jjxr", "Three"), ("jxr", "Three"), ("xr", "One")):
        rows = page.locator("[data-row]").count()
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("[data-row]")).to_have_count(rows - 1)
        expect(page.locator("#queue").get_by_role("link", name=following)).to_be_focused()
    for key in "xr":
        page.keyboard.press(key)
    expect(page.get_by_text("Nothing to approve")).to_be_visible()
    expect(page.locator("main")).to_be_focused()


def test_the_focus_stays_near_after_pausing_and_resuming_on_profile(page, go, session):
    go("session", session.pk)
    page.get_by_label("More actions").press("Enter")
    button(page, "Pause automatic folding").press("Enter")
    expect(button(page, "Resume")).to_be_visible()
    expect(page.locator("#session-head")).to_be_focused()
    button(page, "Resume").press("Enter")
    expect(button(page, "Resume")).to_have_count(0)
    expect(page.locator("#session-head")).to_be_focused()


def test_a_pin_leaves_the_focus_in_its_row(page, go, session):
    go("session", session.pk)
    pin = button(page, re.compile(r"^Pin T\d+$")).nth(1)
    item = pin.get_attribute("aria-label").split()[1]
    pin.press("Enter")
    expect(button(page, f"Unpin {item}").first).to_be_visible()
    expect(page.locator("li:focus")).to_contain_text(item)


def test_the_focus_survives_a_form_that_loads_the_page_again(page, go, user, agent, make_user):
    agent.say("Hello.")
    other = make_user()
    permissions.share(session_of(user), user, other.username, "view")
    go("session-settings", session_of(user).pk)
    level = page.get_by_label(f"What {other.username} can do")
    with page.expect_navigation():
        level.press("ArrowDown")
    expect(level).to_have_value("approve")
    expect(level).to_be_focused()


def test_a_form_that_comes_back_with_an_error_takes_the_focus_to_it(open_page):
    page = open_page("status of 400")
    page.goto("/policy/")
    page.get_by_text("When to fold").click()
    page.get_by_label("keep_recent", exact=True).fill("0")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_be_focused()


def test_approving_while_the_cut_is_on_its_way_says_to_wait(page, go, proposal, user):
    go("revision", proposal.session_id, 1)
    held = []
    page.route("**/rework/", lambda route: held.append(route))
    with page.expect_request("**/rework/"):
        page.get_by_label("Cut", exact=True).press("ArrowLeft")
    page.keyboard.press("a")
    expect(page.locator(".toast.warn:visible")).to_contain_text("still on its way")
    held.pop().continue_()
    expect(page.locator("h1")).to_contain_text("#2")
    expect(page.locator(".toast.warn:visible")).to_contain_text("still on its way")
    page.keyboard.press("a")
    expect(page.locator("#approved")).to_be_visible()
    assert [one.state for one in revisions(user)] == ["superseded", "approved"]
