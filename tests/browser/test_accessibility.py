"""Every page, full of hostile text, under axe-core: in one of two looks, or in both when CI is set."""

import os

import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.pages import tour

pytestmark = pytest.mark.slow

WIDE = {"viewport": {"width": 1280, "height": 800}, "color_scheme": "light", "locale": "en-US"}
PHONE = {"viewport": {"width": 375, "height": 700}, "color_scheme": "dark", "locale": "zh-CN"}
OPTIONS = {"resultTypes": ["violations"]}


def faults(page):
    found = Axe().run(page, options=OPTIONS).response["violations"]
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    size = page.viewport_size
    page.set_viewport_size(PHONE["viewport"])
    too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    page.set_viewport_size(size)
    return [
        *(f"{one['id']}: {[node['html'][:120] for node in one['nodes'][:3]]}" for one in serious),
        *["wider than the screen"] * too_wide,
        *["hostile markup"] * page.locator(".hostile").count(),
    ]


@pytest.mark.timeout(600)
def test_no_page_has_a_serious_violation_or_runs_hostile_text(open_page, user, make_agent, provider, policy):
    user.is_superuser = True
    user.save()
    pages = tour.pages(user, make_agent, provider, policy) | {"users": "/settings/users/"}
    found = {}
    for turn, look in enumerate((WIDE, PHONE)):
        page = open_page(**look)
        for number, (name, url) in enumerate(pages.items()):
            if os.environ.get("CI") or number % 2 == turn:
                page.goto(url)
                found[name, look["locale"]] = faults(page)
    assert {where: what for where, what in found.items() if what} == {}
