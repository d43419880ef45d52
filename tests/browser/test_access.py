"""Every page, full of hostile text, under axe-core."""

from axe_playwright_python.sync_playwright import Axe

from tests.pages import tour

WIDE = {"viewport": {"width": 1280, "height": 800}, "color_scheme": "light", "locale": "en-US"}
PHONE = {"viewport": {"width": 375, "height": 700}, "color_scheme": "dark", "locale": "zh-CN"}
OPTIONS = {"resultTypes": ["violations"]}


def faults(page):
    found = Axe().run(page, options=OPTIONS).response["violations"]
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    return [
        *(f"{one['id']}: {[node['html'][:120] for node in one['nodes'][:3]]}" for one in serious),
        *["wider than the screen"] * too_wide,
        *["hostile markup"] * page.locator(".hostile").count(),
    ]


def test_no_page_has_a_serious_violation_or_runs_hostile_text(open_page, user, make_agent, provider, policy):
    user.is_superuser = True
    user.save()
    pages, found = tour.pages(user, make_agent, provider, policy) | {"users": "/settings/users/"}, {}
    for look in (WIDE, PHONE):
        page = open_page(**look)
        for name, url in pages.items():
            page.goto(url)
            found[name, look["locale"]] = faults(page)
    assert {where: what for where, what in found.items() if what} == {}
