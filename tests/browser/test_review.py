import re

import pytest
from playwright.sync_api import expect

from sessions.models import Session
from sessions.services.revisions import reviews
from tests.standin import Call, Reply
from tests.work import LOW_TRIGGER, carries, in_results, revisions, session_of, turn

# A headless browser has no window to lose the focus, and no desktop to show a notification on.
IN_THE_BACKGROUND = """
    document.hasFocus = () => false;
    window.notified = [];
    window.Notification = class { static permission = "granted"; constructor(title) { notified.push(title); } };
"""


@pytest.fixture
def long_session(user, agent, provider, policy):
    policy(mode="review")
    turn(agent, provider, steps=8, topic="early")
    return session_of(user)


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_a_proposal_is_approved_searched_expanded_and_undone(page, go, user, agent, provider, policy):
    policy(**LOW_TRIGGER, mode="review")
    page.add_init_script(IN_THE_BACKGROUND)
    go("approvals")
    expect(page.get_by_text("Nothing to approve")).to_be_visible()
    turn(agent, provider, steps=9, topic="early")
    original = next(iter(provider.last.results.values()))

    expect(page).to_have_title(re.compile(r"^\(1\) Approvals"))
    assert page.evaluate("notified") == ["A proposal awaits your approval"]
    page.get_by_role("link", name="Review").click()
    previewed = page.locator("#replacement pre").text_content()
    page.get_by_role("button", name="Approve").dblclick()
    expect(page.locator("#approved")).to_be_visible()
    agent.say("Next.")
    assert carries(previewed, provider.last)
    assert not in_results("early0 line 77:", provider.last)

    go("archive", session_of(user).pk)
    page.get_by_role("searchbox").fill('"EARLY0 line 77:"')
    page.keyboard.press("Enter")
    hit = page.locator(".hit")
    expect(hit.locator(".badge")).to_have_text("Folded")
    hit.locator("mark").click()
    expect(page.locator("#match")).to_have_text("early0 line 77:")
    page.locator(".focus").get_by_role("link", name="Show all").click()
    expect(page.locator(".focus pre")).to_have_text(original)

    go("timeline", session_of(user).pk)
    expect(page.locator("[data-kind=folded]")).to_contain_text(f"by {user.username}")
    page.get_by_role("link", name="See what changed").click()
    press(page, "Undo")
    expect(page.locator("#revision-head .badge")).to_have_text(["Undone", "Paused"])
    agent.say("Again.")
    assert original in provider.last.results.values() and "[fold-index]" not in provider.last.text
    assert provider.refusals == []


def test_moving_the_cut_and_pinning_change_the_figures_and_what_is_sent(page, go, long_session, agent, provider):
    go("session", long_session.pk)
    press(page, "Dry-run a fold now")
    figures = page.locator("#figures .stats")
    heading = page.locator("h1")
    expect(heading).to_have_text("Fold 12 messages #1")
    first = figures.text_content()
    page.get_by_label("Cut", exact=True).press("ArrowLeft")
    expect(heading).to_have_text("Fold 10 messages #2")
    expect(page.get_by_label("Cut", exact=True)).to_be_focused()
    moved = figures.text_content()
    press(page, re.compile("^Pin T3$"))
    expect(heading).to_have_text("Fold 8 messages #3")
    assert len({first, moved, figures.text_content()}) == 3
    page.keyboard.press("a")
    expect(page.locator("#approved")).to_be_visible()
    agent.say("Next.")
    assert [n for n in range(8) if in_results(f"early{n} line 77:", provider.last)] == [0, 5, 6, 7]


def test_several_are_decided_by_keyboard_and_a_stale_one_is_refused(page, go, user, make_agent, provider):
    for _ in range(3):
        turn(make_agent(), provider, steps=4)
    sessions = list(Session.objects.filter(owner=user).order_by("pk"))
    for session in sessions:
        reviews.dry_run(session.pk, user)
    page.route("**/pulse/", lambda route: route.fulfill(status=204))  # the page goes stale
    go("approvals")
    reviews.dry_run(sessions[1].pk, user)
    for key in "jxjxa":
        page.keyboard.press(key)
    expect(page.locator(".toast.bad")).to_contain_text("Revision 1 is superseded")
    assert [one.state for one in revisions(user)] == ["approved", "superseded", "proposed", "proposed"]
    page.keyboard.press("*")
    page.keyboard.press("r")
    expect(page.get_by_text("Nothing to approve")).to_be_visible()
    assert [one.state for one in revisions(user)][2:] == ["rejected", "rejected"]


def test_a_release_has_a_card_only_once_it_applies(page, go, long_session, agent, provider):
    go("session", long_session.pk)
    press(page, re.compile("^Release T3$"))
    expect(page.locator("#held")).to_contain_text("Release queued")
    press(page, re.compile("^Release T5$"))
    expect(page.locator("#planner")).to_contain_text("2 releases are queued")
    page.get_by_role("link", name="Review the proposal").click()
    press(page, "Approve")
    expect(page.locator("#approved")).to_be_visible()
    go("timeline", long_session.pk)
    card = page.locator("[data-kind=released]")
    expect(card).to_have_count(0)
    agent.say("Next.")
    expect(card).to_contain_text(re.compile(r"Released context — estimated [\d,]+ tokens fewer"))
    expect(card.locator(".item").first).to_contain_text(re.compile("T3.*early0 line 0", re.DOTALL))
    assert not in_results("early0 line 77:", provider.last)


def test_compact_now_proposes_a_summary(page, go, long_session, agent, provider, summarizer):
    go("session", long_session.pk)
    page.get_by_label("More actions").click()
    press(page, "Compact now")
    page.get_by_role("link", name="Review the proposal").click()
    expect(page.locator("#replacement")).to_contain_text("The work so far, in brief.")
    press(page, "Approve")
    expect(page.locator("#approved")).to_be_visible()
    agent.say("Next.")
    assert "The work so far, in brief." in provider.last.text


def test_each_context_tool_has_its_own_card(page, go, long_session, agent, provider):
    calls = {
        "context_search": ({"query": '"early3 line 9:"'}, "1 hit"),
        "context_expand": ({"id": "§T3§", "limit": 100}, "100 of"),
        "context_status": ({}, "with the trigger at 747k"),
        "context_release": ({"ids": ["§T5§"], "reason": "Read."}, "T5"),
        "context_compact": ({"reason": "The phase is over."}, "The phase is over."),
    }
    provider.script(Reply(calls=[Call(name, arguments) for name, (arguments, _) in calls.items()]), "Done.")
    agent.say("Look back.")
    go("timeline", long_session.pk)
    for name, (_, shown) in calls.items():
        expect(page.locator(f"[data-tool={name}]")).to_contain_text(shown)
