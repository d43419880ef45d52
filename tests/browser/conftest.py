"""A real Chromium against the real server and worker. `page` is signed in as `user`; `go(name, *arguments)` opens one.

Any test fails if the console was not clean or another host was asked.
"""

import os
import re
import shutil

import pytest
from django.urls import reverse
from playwright.sync_api import expect, sync_playwright

from sessions.services.accounts import sign_ins

os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"  # Playwright keeps an event loop running in this thread
expect.set_options(timeout=15_000)
ABORTED = "^htmx:(afterRequest|sendAbort),"  # logged when a form cancels a refresh of the page


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop("No Chromium was found. Install it, or run `.venv/bin/playwright install chromium`.")
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def open_page(browser, server, user):
    """Makes a signed-in page, with a pattern for the console errors to expect and any options of a context."""
    contexts = []
    complaints = []

    def make(expecting=ABORTED, **options):
        harmless = re.compile(f"{ABORTED}|{expecting}")
        contexts.append(context := browser.new_context(base_url=server.url, **options))
        page = context.new_page()
        page.on(
            "console", lambda message: harmless.search(message.text) or complaints.append(f"{page.url}: {message.text}")
        )
        page.on("pageerror", lambda error: complaints.append(f"{page.url}: {error}"))
        page.on("request", lambda request: request.url.startswith(server.url) or complaints.append(request.url))
        context.request.get(sign_ins.sign_in_path(user), max_redirects=0)
        return page

    yield make
    for context in contexts:
        context.close()
    assert complaints == []


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def go(page):
    return lambda name, *arguments: page.goto(reverse(name, args=arguments))
