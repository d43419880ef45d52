"""What open pages say when a provider refuses, a job fails, or the network drops an action."""

import pytest
from django.urls import reverse
from playwright.sync_api import expect

from sessions.models import Job
from sessions.services import jobs
from sessions.services.accounts import tokens
from sessions.services.retention import deletion
from tests.browser.test_updates import FAILED
from tests.standin import Refused, Status
from tests.work import SMALL, fold, revisions, session_of, settle, turn, work_until

pytestmark = pytest.mark.slow


def test_open_pages_follow_a_provider_that_refuses_and_then_answers(open_page, agent, provider):
    agent.say("Mend the build.")
    overview = open_page()
    overview.goto(reverse("overview"))
    connect = open_page()
    connect.goto(reverse("connect"))
    expect(overview.locator(".page-head")).to_contain_text("Nothing needs you")
    expect(connect.locator("#other")).to_contain_text("Connected")

    provider.script(Status(401))
    with pytest.raises(Refused):
        agent.say("Go on.")
    expect(overview.locator(".page-head")).to_contain_text("Requests are failing.")
    expect(overview.locator("#needs")).to_contain_text("Access refused (401) · Mend the build.")
    expect(connect.locator("#other")).to_contain_text("Access refused (401)")
    expect(connect.locator("#other .said")).to_have_text("Scripted error 401.")
    expect(connect.locator("#other .good")).to_have_count(0)

    agent.work()
    expect(overview.locator(".page-head")).to_contain_text("Nothing needs you")
    expect(connect.locator("#other .good")).to_contain_text("Connected")


def test_compact_now_says_on_profile_why_it_failed_until_a_retry_works(
    page, go, user, agent, provider, summarizer, policy
):
    policy(retain_tokens=1_000)
    turn(agent, provider, steps=4)
    summarizer.script(Status(500))
    go("session", session_of(user).pk)
    page.get_by_label("More actions").click()
    page.get_by_role("button", name="Compact now").click()
    expect(page.locator("#troubles")).to_contain_text("it answered 500: “Scripted error 500”.")
    expect(page.locator(".toast.good")).to_have_count(0)
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#planner")).to_contain_text("Summary #")
    expect(page.locator("#troubles")).to_have_count(0)
    go("overview")
    expect(page.locator(".page-head")).to_contain_text("Nothing needs you")
    go("audit")
    expect(page.locator("main li").first).to_contain_text("Retried a fold or a summary")


def test_an_open_connect_page_follows_a_revoked_token(page, go, user, agent, gateway):
    agent.say("Hello.")
    go("connect")
    tokens.revoke(user, tokens.gateway_token(user).pk)
    with pytest.raises(Refused):
        agent.say("Go on.")
    expect(page.locator("#other .bad")).to_contain_text("gateway token was revoked")
    agent.url = gateway()
    agent.work()
    expect(page.locator("#other .good")).to_contain_text("Connected")


def test_a_session_that_is_too_long_leads_to_the_approval_that_unblocks_it(open_page, user, agent, provider, policy):
    policy(**SMALL, mode="review")
    work_until(lambda: revisions(user, state="proposed"), agent, provider, user)
    provider.window = provider.last.tokens * 9 // 10
    with pytest.raises(Refused):
        agent.say("Go on.")
    overview, profile = open_page(), open_page()
    overview.goto("/")
    profile.goto(reverse("session", args=[session_of(user).pk]))
    expect(overview.locator("#needs li")).to_have_count(1)
    for page, place in ((overview, "#needs"), (profile, "#troubles")):
        expect(page.locator(place)).to_contain_text("Approving the proposal unblocks it.")
        expect(page.locator(f"{place} .said")).to_contain_text("prompt is too long")
    overview.locator("#needs").get_by_role("link", name="Review").click()
    overview.get_by_role("button", name="Approve").click()
    expect(profile.locator("#troubles")).to_have_count(0)
    profile.goto(reverse("timeline", args=[session_of(user).pk]))
    profile.get_by_role("link", name="Problems").click()
    expect(profile.locator("[data-kind=request-failed]")).to_contain_text("prompt is too long")


def test_deleting_warns_once_the_model_has_something_to_fetch_back(page, go, user, agent, provider, policy):
    policy(**SMALL)
    agent.say("Hello.")
    go("session-settings", session_of(user).pk)
    expect(page.locator("#way-back")).to_have_count(0)
    fold(agent, provider, user)
    page.reload()
    expect(page.locator("#way-back")).to_contain_text("can no longer fetch them back")


def test_go_to_with_an_unknown_id_stays_in_the_transcript(page, go, user, agent):
    agent.say("Hello.")
    go("archive", session_of(user).pk)
    page.get_by_placeholder("Go to").fill("T99")
    page.keyboard.press("Enter")
    expect(page.locator(".toast.bad")).to_contain_text("has no item T99")
    expect(page.locator("#transcript")).to_contain_text("Hello.")


def test_a_failed_job_gives_its_reason_and_is_retried_once(open_page, user):
    failed = jobs.enqueue(Job.Kind.IMPORT_LOGS, user.pk, folders=[])  # only an admin may
    jobs.wait(failed, 20)
    older = open_page()
    older.route("**/pulse/", lambda route: route.fulfill(status=204))
    older.goto(reverse("jobs"))
    overview = open_page()
    overview.goto(reverse("overview"))
    expect(overview.locator("#needs")).to_contain_text("Only an admin can import")
    overview.get_by_role("button", name="Retry").click()
    expect(overview.locator("#toasts")).to_contain_text("queued again")
    settle(user)

    older.get_by_role("button", name="Retry").click()
    expect(older.locator(".toast.bad")).to_contain_text("retried already")
    expect(older.locator(f"#j{failed}")).to_contain_text("Tried again")
    expect(older.locator(f"#j{failed} button")).to_have_count(0)
    assert user.jobs.count() == 2


def test_the_notice_of_a_lost_action_outlasts_the_next_poll(open_page, user, agent):
    agent.say("Hello.")
    page = open_page(expecting=FAILED)
    page.goto(reverse("session", args=[session_of(user).pk]))
    page.route("**/rename/", lambda route: route.abort())
    page.get_by_label("More actions").click()
    for _ in range(2):
        with page.expect_event("requestfailed", lambda request: request.method == "POST"):
            page.get_by_label("Title").press("Enter")
    with page.expect_response("**/pulse/*"):
        pass
    expect(page.locator(".toast.bad")).to_contain_text("The server did not answer")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator(".toast.bad")).to_have_count(0)


def test_a_simulation_outlives_one_of_its_sessions(page, go, user, make_agent):
    make_agent().say("The one that goes")
    doomed = session_of(user)
    make_agent().say("The one that stays")
    go("simulation")
    page.get_by_role("button", name="Simulate").click()
    expect(page.locator("main")).to_contain_text("The one that goes")
    deletion.delete(doomed, user)
    go("jobs")
    page.get_by_role("link", name="Simulate policies").click()
    expect(page.locator("main")).to_contain_text("The one that stays")
    expect(page.locator("main")).not_to_contain_text("The one that goes")


def test_a_new_token_is_shown_once(page, go):
    go("tokens")
    page.get_by_label("Name").fill("laptop")
    page.locator("[name=kind]").select_option("gateway")
    page.get_by_role("button", name="Make the token").click()
    token = page.locator("#new-token pre").inner_text()
    go("connect")
    assert token.startswith("fg_") and "/g/fg_" in page.content() and token not in page.content()
