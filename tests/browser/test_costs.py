"""From the sidebar to the answer, its evidence, a narrower bill, and the file."""

import csv
import re

from playwright.sync_api import expect

from tests.costs.scripts import Billed, report, words
from tests.importing.conftest import load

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
