"""What an open page does when it is refreshed, when a form is sent from it, and when the server fails it."""

import re

import pytest
from django.urls import reverse
from playwright.sync_api import expect

from sessions.models import Session
from sessions.services.revisions import reviews
from tests.work import revisions, session_of, turn

pytestmark = pytest.mark.slow

FAILED = "Failed to load resource|htmx:sendError"


def test_a_refresh_keeps_typed_text_and_filters_keep_their_address(page, go, make_agent):
    make_agent().say("First job")
    go("sessions")
    field = page.get_by_role("searchbox")
    titles = page.locator("tbody a.strong")
    field.press_sequentially("Fir")
    make_agent().say("Second job")
    expect(titles).to_have_text(["Second job", "First job"])
    page.keyboard.type("st")
    expect(field).to_have_value("First")
    page.keyboard.press("Enter")
    expect(titles).to_have_text(["First job"])
    expect(page).to_have_url("/sessions/?q=First&sort=active")
    make_agent().say("First again")
    expect(titles).to_have_text(["First again", "First job"])
    page.reload()
    expect(titles).to_have_text(["First again", "First job"])
    page.go_back()
    expect(titles).to_have_count(3)


def test_a_refresh_keeps_a_tick_on_its_own_proposal(page, go, user, make_agent, provider):
    for name in ("One", "Two", "Three"):
        turn(make_agent(), provider, name, steps=4)
    one, two, three = Session.objects.filter(owner=user).order_by("pk")
    first = reviews.dry_run(one.pk, user)
    reviews.dry_run(two.pk, user)
    go("approvals")
    page.get_by_role("checkbox", name="Two").check()
    reviews.reject(first, user)
    reviews.dry_run(three.pk, user)
    expect(page.locator("#queue a.strong")).to_have_text(["Two", "Three"])
    expect(page.locator("#queue input:checked")).to_have_attribute("aria-label", "Two")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Three").click(modifiers=["ControlOrMeta"])
    expect(opened.value.locator("h1")).to_contain_text("Fold")


def test_a_slider_moved_again_before_the_answer_is_sent_afterwards(page, go, user, agent, provider, policy):
    policy(mode="review")
    turn(agent, provider, steps=8)
    session = session_of(user)
    go("revision", session.pk, reviews.dry_run(session.pk, user).number)
    held = []
    page.route("**/1/rework/", lambda route: held.append(route))
    with page.expect_request("**/rework/"):
        page.get_by_label("Cut", exact=True).press("ArrowLeft")
    page.get_by_label("Cut", exact=True).press("ArrowLeft")
    held.pop().continue_()
    expect(page.locator("h1")).to_have_text("Fold 8 messages #3")
    expect(page).to_have_url(reverse("revision", args=[session.pk, 3]))
    assert [one.state for one in revisions(user)] == ["superseded", "superseded", "proposed"]


def test_errors_leave_the_page_and_what_was_typed(open_page, user, agent):
    agent.say("Hello.")
    page = open_page(expecting=FAILED)
    url = reverse("session", args=[session_of(user).pk])
    page.goto(url)
    page.get_by_label("More actions").click()
    title = page.get_by_label("Title")
    title.fill("Typed")
    page.route("**/rename/", lambda route: route.fulfill(status=502, body="Bad <b>gateway</b>"), times=1)
    title.press("Enter")
    expect(page.locator(".toast.bad")).to_have_text("Bad gateway")
    expect(title).to_have_value("Typed")
    expect(page).to_have_url(url)

    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()

    title.fill("  ")
    title.press("Enter")
    expect(page.locator("#id_title_error")).to_have_text("This field is required.")
    page.locator("#id_title").fill("Renamed")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Renamed")


def test_a_page_whose_sign_in_has_expired_asks_for_another(page):
    page.goto("/jobs/?state=failed")
    page.context.clear_cookies(name="foldctl_session")
    expect(page).to_have_url(re.compile(r"/sign-in/\?next=/jobs/%3Fstate%3Dfailed$"))
    expect(page.locator("h1")).to_have_text("Sign in")
