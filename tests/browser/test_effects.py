import pytest
from playwright.sync_api import expect

from sessions.services.policy import policies
from tests.rereads import FILES, TOOLS, Reader, read, text_of
from tests.work import session_of


@pytest.mark.slow
def test_what_is_read_again_is_pinned_and_the_preset_changed_from_the_page(page, go, user, make_agent, provider):
    reader = Reader(make_agent(tools=TOOLS, stream=False), provider, user)
    reader.explore_and_fold()
    reader.do(*map(read, FILES), read("other.py"))
    session = session_of(user)
    go("overview")
    expect(page.locator("#excess")).to_contain_text("an estimate")
    dearest = page.locator("#effects .effect .mono").inner_text()
    page.get_by_role("button", name=f"Pin {dearest}").click()
    expect(page.get_by_role("button", name=f"Unpin {dearest}")).to_be_visible()

    go("session", session.pk)
    page.route("**/pulse/**", lambda route: route.fulfill(status=204))  # so the page hears of no change
    policies.save(user.pk, {"preset": "thrifty"}, session_id=session.pk)
    page.get_by_role("button", name="Use the cautious preset here").click()
    expect(page.locator(".toast.bad")).to_contain_text("preset is now Thrifty")
    policies.save(user.pk, {}, session_id=session.pk)
    page.reload()
    page.get_by_role("button", name="Use the cautious preset here").click()
    expect(page.get_by_text("The preset is now cautious")).to_be_visible()
    assert policies.layer(user.pk, session_id=session.pk) == {"preset": "cautious"}
    page.locator("#effects a.id").first.click()
    expect(page.locator(":target")).to_contain_text(dearest)

    reader.fold()
    reader.do()
    assert [path for path in FILES if text_of(path) in provider.last.results.values()] == [dearest]
