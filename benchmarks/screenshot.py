"""The pictures in docs/images/, taken of the demo data: python -m benchmarks.screenshot"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.server import Server

DOCS = Path(__file__).parents[1] / "docs" / "images"
NOWHERE = {f"FOLDCTL_UPSTREAM_{name}": "http://127.0.0.1:0" for name in ("ANTHROPIC", "OPENAI", "DEEPSEEK")}


def main(home: str) -> None:
    with Server(home, **NOWHERE) as server, sync_playwright() as playwright:
        server.command("demo")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1320, "height": 936}, device_scale_factor=1.5, locale="en-US")
        page.goto(server.command("login").stdout.strip())
        page.get_by_role("link", name="Review", exact=True).click()
        page.wait_for_selector("#waiting:not([hidden])")
        page.screenshot(path=DOCS / "review.png")
        page.goto(f"{server.url}/sessions/?sort=saved")
        page.locator("tbody a.strong").first.click()
        page.wait_for_selector("#waiting:not([hidden])")
        page.screenshot(path=DOCS / "dashboard.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
