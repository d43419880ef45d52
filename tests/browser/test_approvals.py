"""Looking changes nothing, no state is hidden, and a decision is made on today's figures."""

import re

import pytest
from playwright.sync_api import expect

from sessions.services.revisions import reviews
from tests.approvals.conftest import proposal, session
from tests.standin import Reply
from tests.work import in_results, revisions, session_of, settle, turn

pytestmark = pytest.mark.slow

__all__ = ["proposal", "session"]


def button(page, name):
    return page.get_by_role("button", name=name)


def test_a_dry_run_is_tried_and_discarded_beside_an_approved_fold(page, go, proposal, user, agent, provider):
    reviews.approve(proposal, user)
    go("session", proposal.session_id)
    button(page, "Dry-run a fold now").click()
    expect(page.locator(".rival")).to_contain_text("Approving it cancels revision 1")
    button(page, re.compile("^Pin T3$")).click()
    expect(button(page, "Unpin T3").first).to_be_visible()
    go("timeline", proposal.session_id)
    page.locator("#groups").get_by_role("link", name="Folds").click()
    expect(page.locator("#groups [aria-current]")).to_have_text("Folds")
    expect(page.locator("#cards > li").first).to_contain_text(re.compile(f"Dry run.*by {user.username}", re.DOTALL))
    page.get_by_role("link", name="Fold #3").click()
    button(page, "Discard").click()
    expect(page.locator("#planner")).to_contain_text("A revision is approved")
    agent.say("Next.")
    assert not in_results("early0 line 77:", provider.last) and session_of(user).pinned == []


@pytest.mark.parametrize("width", [1280, 390])
def test_a_second_click_on_approve_does_not_reject(open_page, proposal, user, width):
    page = open_page(viewport={"width": width, "height": 800})
    page.goto(f"/sessions/{proposal.session_id}/revisions/1/")
    box = button(page, "Approve").bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.click(*middle)
    expect(page.locator("#approved")).to_be_visible()
    assert button(page, "Approve").bounding_box() == box and button(page, "Approve").is_disabled()
    assert width > 800 or box["height"] >= 44


@pytest.mark.slow
def test_a_pause_shows_wherever_the_session_does(page, go, proposal, user, agent):
    reviews.approve(proposal, user)
    agent.say("Next.")
    go("revision", proposal.session_id, 1)
    button(page, "Undo").click()
    expect(button(page, "Resume")).to_be_visible()
    for name, *arguments in (["overview"], ["approvals"], ["sessions"], ["archive", proposal.session_id]):
        go(name, *arguments)
        expect(page.locator(".paused").first).to_contain_text(re.compile("Paused.*Resume", re.DOTALL))
    button(page, "Resume").click()
    expect(page.locator(".paused")).to_have_count(0)
    page.get_by_label("More actions").click()
    button(page, "Pause automatic folding").click()
    expect(button(page, "Resume")).to_be_visible()


def test_a_small_release_is_priced_proposed_and_cancelled(page, go, session, user, agent, provider, policy):
    policy(release_payback_requests=1)
    provider.script(Reply("Done.", thinking="Let me weigh this. " * 200))
    agent.say("Think.")
    go("session", session.pk)
    button(page, re.compile("^Release T3$")).scroll_into_view_if_needed()
    button(page, re.compile("^Release T3$")).hover()
    expect(page.locator("#tip")).to_contain_text(re.compile(r"1\.\d+k of later thinking"))
    for name in ("^Release T3$", "^Release T5$"):
        button(page, re.compile(name)).click()
        expect(page.locator("#held")).to_contain_text(name[9:-1])
    page.locator("#held").get_by_role("button", name="Cancel the release of T5").click()
    expect(page.locator("#planner")).to_contain_text(re.compile("of thinking lost.*1 release is queued", re.DOTALL))
    go("approvals")
    page.get_by_role("link", name="Review").click()
    expect(page.locator("#volumes")).to_contain_text("Thinking")
    button(page, "Approve").click()
    expect(page.locator("#approved")).to_be_visible()
    agent.say("Next.")
    assert "early0 line 77:" not in provider.last.text and "early1 line 77:" in provider.last.text
    go("timeline", session.pk)
    expect(page.locator("[data-kind=released]")).to_contain_text(re.compile(r"1,\d+ of them were later thinking"))


def test_an_open_proposal_keeps_its_text_while_its_figures_move(page, go, proposal, user, agent, provider, policy):
    go("revision", proposal.session_id, 1)
    expect(page.locator("#dialogue-user summary")).to_contain_text("Kept 2")
    text = page.locator("#replacement pre").text_content()
    figures = page.locator("#figures .stats").text_content()
    turn(agent, provider, "Never touch the lexer.", steps=4)
    agent.say("Go on.")
    policy(window=24_000)
    agent.say("And on.")
    expect(page.locator("#behind")).to_be_visible()
    expect(page.locator("#final")).to_contain_text("cannot be undone")
    assert page.locator("#replacement pre").text_content() == text
    assert page.locator("#figures .stats").text_content() != figures
    button(page, "Plan it afresh").click()
    expect(page.locator("h1")).to_contain_text("#2")
    expect(page.locator("#behind")).to_have_count(0)
    expect(page.locator("#dialogue-user")).to_contain_text(re.compile("Never touch the lexer.*Quoted", re.DOTALL))
    settle(user)
    assert [one.state for one in revisions(user)] == ["superseded", "proposed"]
