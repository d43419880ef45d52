"""Each page's main action."""

import json
import re

import pytest
from django.urls import reverse
from playwright.sync_api import expect

from sessions.models import Job, Session
from sessions.services import jobs
from tests.pages import tour
from tests.standin import Call, Reply
from tests.work import session_of, turn

pytestmark = pytest.mark.slow


def saved(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link).first.click()
    return [json.loads(line) for line in download.value.path().read_text().splitlines()]


def test_the_empty_dashboard_offers_to_scan(page, go, user, server):
    user.is_superuser = True
    user.save()
    (folder := server.home / ".claude/projects/work").mkdir(parents=True)
    (folder / "log.jsonl").write_bytes(tour.log_file())
    go("overview")
    page.get_by_role("button", name="Import these logs").click()
    page.get_by_role("link", name=re.compile("^Imported")).click()
    expect(page.locator("#dry-run")).to_contain_text("a fold here is only a dry run")
    page.get_by_role("link", name="1 damaged line").click()
    expect(page.locator("main pre")).to_have_text(tour.HOSTILE)


def test_an_upload_is_imported_then_verified_exported_renamed_and_deleted(page, go, user):
    go("import")
    files = {"good.jsonl": tour.log_file(), "notes.txt": b"Not a log."}
    page.get_by_label("Files or archives").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    )
    page.get_by_role("button", name="Upload").click()
    expect(page.locator(".notice.bad")).to_contain_text("notes.txt")
    expect(page.locator(".notice.warn")).to_contain_text("good.jsonl:2")
    go("session", session_of(user).pk)
    page.get_by_label("More actions").click()
    page.get_by_role("link", name="Verify the archive").click()
    expect(page.get_by_text("The archive is whole")).to_be_visible()
    page.get_by_label("More actions").click()
    assert saved(page, "Export the archive")[-1]["type"] == "end"
    page.get_by_label("More actions").click()
    page.get_by_label("Title").fill("A better name")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("A better name")
    go("session-settings", session_of(user).pk)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No sessions yet")).to_be_visible()


def test_connect_turns_green_and_stays_as_it_was_left(open_page, make_agent):
    page = open_page(viewport={"width": 1200, "height": 500})
    page.goto(reverse("connect"))
    page.locator("#codex summary").click()
    page.evaluate("scrollTo(0, 150)")
    make_agent(headers={"x-claude-code-session-id": "one"}).say("Hello.")
    expect(page.locator("#claude")).to_contain_text("Connected")
    expect(page.locator("#codex")).to_contain_text("No request yet")
    expect(page.locator("#codex details pre")).to_be_visible()
    expect(page.locator("#codex summary")).to_be_focused()
    assert page.evaluate("scrollY") == 150


def test_sessions_are_filtered_sorted_and_opened_by_branch(page, go, user, make_agent, provider):
    turn(make_agent(), provider, "Large job", steps=2)
    agent = make_agent(model="claude-haiku-4-5")
    agent.say("Small job")
    agent.say("One way.")
    agent.rewind(1)
    agent.say("Another way.")
    go("overview")
    page.get_by_role("link", name="All sessions").click()
    titles = page.locator("tbody a.strong")
    expect(titles).to_have_text(["Small job", "Large job"])
    page.get_by_role("link", name="History").click()
    expect(titles).to_have_text(["Large job", "Small job"])
    page.get_by_label("Model").select_option("claude-haiku-4-5")
    expect(titles).to_have_text(["Small job"])
    page.go_back()
    expect(titles).to_have_text(["Large job", "Small job"])
    page.get_by_text("1 more branch").click()
    page.get_by_role("link", name="Main").click()
    page.get_by_role("link", name="Archive", exact=True).click()
    expect(page.locator("#transcript")).to_contain_text("One way.")


def test_the_transcript_expands_in_place_and_stays_so_as_it_grows(page, go, user, agent, provider):
    provider.script(Reply("**Bold** move.", calls=[Call("run", {"lines": 300})]), "Done.")
    agent.say("Go.")
    go("archive", session_of(user).pk)
    expect(page.locator(".prose strong")).to_have_text("Bold")
    page.locator("#m2 summary").click()
    page.get_by_role("link", name="Show all").click()
    page.locator("#m1").get_by_role("link", name="JSON").click()
    page.get_by_role("searchbox").fill("half a que")
    agent.say("A later message.")
    expect(page.locator("#transcript")).to_contain_text("A later message.")
    expect(page.get_by_role("searchbox")).to_have_value("half a que")
    expect(page.locator("#m2 pre")).to_contain_text("work line 299")
    expect(page.locator("#m2 pre")).to_be_visible()
    expect(page.locator("#j1")).to_contain_text('"type": "tool_use"')

    page.get_by_role("link", name="Requests").click()
    page.locator("tbody a").first.click()
    expect(page.locator(".sides")).to_contain_text("The same, and the five context tools")
    page.keyboard.press("[")
    expect(page.get_by_role("link", name="Later")).to_be_visible()


def test_search_shows_hits_from_every_session_newest_first(page, go, make_agent):
    for number in range(5):
        make_agent().say(f"Where is needle {number}?")
    go("search")
    page.get_by_role("searchbox").fill("needle")
    page.keyboard.press("Enter")
    expect(page.locator("#searched")).to_contain_text("5 hits")
    expect(page.locator(".snippet")).to_have_text([f"Where is needle {number}?" for number in reversed(range(5))])


def test_a_failed_job_is_retried_and_the_log_is_downloaded(page, go, user, agent):
    agent.say("Hello.")
    assert jobs.wait(jobs.enqueue(Job.Kind.IMPORT_UPLOAD, user.pk, folder="gone", names=[]), 20)
    go("jobs")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#toasts")).to_contain_text("queued again")
    assert Job.objects.filter(owner=user).count() == 2
    go("decisions")
    page.get_by_label("Kind").select_option("profile")
    expect(page.locator("#log .badge")).to_have_text("Profile")
    assert [line["mark"] for line in saved(page, "JSON Lines")] == ["profile"]


def test_a_phone_reaches_the_menu_and_chooses_language_and_theme(open_page):
    page = open_page(viewport={"width": 390, "height": 800})
    page.goto("/")
    for menu, choice in (("Menu", "Dark"), ("Menu", "中文")):
        page.get_by_role("button", name=menu).click()
        page.get_by_role("button", name=choice).click()
    expect(page.locator("html")).to_have_attribute("lang", "zh-hans")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 18, 22)")


def test_the_demo_button_fills_the_dashboard(page, go, user):
    go("overview")
    page.get_by_role("button", name="Make the demo").click()
    expect(page.locator("#recent")).to_be_visible()
    assert Session.objects.filter(owner=user, format="demo").exists()
