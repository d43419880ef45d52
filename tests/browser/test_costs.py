"""From the sidebar to the answer, its evidence, a narrower bill, and the file."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.costs.scripts import Billed, report, words
from tests.importing.conftest import load
from tests.logs.samples import Claude

__all__ = ["load"]
MARKUP = "<b class=hostile>x</b>"


def test_the_bill_leads_to_its_evidence_and_narrows_by_project_and_day(user, load, open_page):
    shop = Billed()
    shop.say()
    shop.call("Bash", words(20_000), command=f"npm test '{MARKUP}'")
    shop.answer()
    blog = Billed(cwd="/projects/blog")
    blog.clock = 2 * 86_400
    blog.chat()
    load(shop.records + blog.records)
    page = open_page("status of 400", timezone_id="UTC")
    page.goto("/")
    page.get_by_role("navigation").get_by_role("link", name="Costs").click()
    whole = f"${report(user).total.dollars:.2f}"
    expect(page.locator("#bill")).to_contain_text(whole)
    expect(page.locator("#bill")).to_contain_text("1 finding accounts for $0.12")
    page.locator("#causes summary", has_text="Tool output").click()
    expect(page.locator("#causes").get_by_text("npm test")).to_be_visible()
    expect(page.locator(".hostile")).to_have_count(0)

    page.locator("#findings").get_by_role("link", name=MARKUP).click()
    expect(page.locator("#m2")).to_have_class(re.compile("focus"))
    page.go_back()

    page.locator("#by-project").get_by_role("link", name="blog").click()
    expect(page.locator("#findings")).to_contain_text("Nothing stands out")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert {(row["day"], row["project"]) for row in csv.DictReader(file)} == {("2026-05-30", "/projects/blog")}
    page.locator("#narrowed").get_by_role("link", name="blog").click()

    page.locator("#days .stop").first.click()
    expect(page.locator("#bill")).to_contain_text("2 calls in 1 session")
    page.locator("#dates summary").click()
    page.get_by_label("From").fill("2026-06-01")
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_role("alert")).to_contain_text("ends before it starts")
    page.get_by_role("link", name="All time").click()
    expect(page.locator("#bill")).to_contain_text(whole)


@pytest.mark.slow
def test_every_project_is_reached_under_its_own_name_and_a_dated_model_is_one_row(page, load):
    projects = ["/work/api", "/home/api", *(f"/work/site{n}" for n in range(12))]
    for n, project in enumerate(projects):
        log = Claude(f"session{n}", cwd=project)
        log.user(f"Task {n}.")
        log.reply(f"reply{n}", {"type": "text", "text": "Done."}, model="claude-opus-4-5" + "-20251101" * (n % 2))
        load(log.records)
    page.goto("/costs/?period=all")
    expect(page.locator("#by-model").get_by_role("link")).to_have_text(["claude-opus-4-5"])
    page.locator("#by-project summary").click()
    names = page.locator("#by-project").get_by_role("link")
    expect(names).to_have_count(14)
    assert {"work/api", "home/api", "site0"} < set(names.all_inner_texts())
    page.locator("#by-model").get_by_role("link").click()
    expect(page.locator("#bill")).to_contain_text("14 calls in 14 sessions")
    page.goto("/sessions/?model=claude-opus-4-5")
    expect(page.locator("tbody tr")).to_have_count(14)
    expect(page.locator("tbody")).to_contain_text("home/api")
