"""Transcripts, titles and logs are written by strangers."""

import base64
import re
from html.parser import HTMLParser

from django.urls import reverse

from sessions.views import markup
from tests.pages import tour


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def unsafe(html):
    def bad(tag, attributes):
        inline = any(name == "style" or name.startswith("on") for name in attributes)
        script = tag in ("script", "style") and not attributes.get("src", "").startswith("/static/")
        foreign = not attributes.get("src", "/").startswith("/") or "javascript:" in attributes.get("href", "")
        return inline or script or foreign or attributes.get("class") == "hostile"

    return [found for found in Tags(html).found if bad(*found)]


def test_the_check_notices_markup():
    assert len(unsafe(tour.HOSTILE)) == 2


def test_hostile_text_stays_text_on_every_page_and_in_all_that_they_load(client, user, make_agent, provider, policy):
    pages = tour.pages(user, make_agent, provider, policy)
    loaded = set()
    showing = set()
    for name, url in pages.items():
        response = client.get(url)
        assert response.status_code == 200, name
        assert "default-src 'none'; script-src 'self'; style-src 'self'" in response["Content-Security-Policy"]
        assert unsafe(response.text) == [], name
        showing |= {name} if "class=hostile" in response.text else set()
        loaded |= {attributes["hx-get"] for _, attributes in Tags(response.text).found if "hx-get" in attributes}
    assert showing >= {"overview", "sessions", "approvals", "timeline", "archive", "proposal", "import", "damaged"}
    assert len(loaded) > 20
    for url in (url for url in loaded if not url.startswith("/pulse/")):
        response = client.get(url, headers={"hx-request": "true"})
        assert (response.status_code, unsafe(response.text)) == (200, []), url


def test_markdown_is_rendered_without_html_images_or_local_links():
    html = markup.markdown(tour.MARKDOWN)
    assert unsafe(html) == []
    assert "<table>" in html and '<span class="t-nb">print</span>' in html and "<img" not in html
    assert re.findall(r'href="(.*?)"', html) == ["http://127.0.0.1:0/pixel.png", "http://127.0.0.1:0/docs"]


def test_a_picture_is_shown_and_any_other_attachment_is_only_downloaded(client, user, agent):
    agent.say("Look.", image=tour.PNG)
    live = user.agent_sessions.get()
    imported = tour.imported_session(user)
    picture, svg = (client.get(reverse("attachment", args=[session.pk, 0, 1])) for session in (live, imported))
    assert (picture["Content-Type"], picture.content) == ("image/png", base64.b64decode(tour.PNG))
    assert (svg["Content-Type"], svg.content) == ("application/octet-stream", base64.b64decode(tour.SVG))
    assert svg["Content-Disposition"].startswith("attachment")
    for response in (picture, svg):
        assert response["Content-Security-Policy"].startswith("sandbox")
        assert response["X-Content-Type-Options"] == "nosniff"


def test_odd_addresses_get_a_page_or_a_clear_refusal(client, user, agent):
    agent.say("Hello.")
    base = reverse("session", args=[user.agent_sessions.get().pk])
    huge = "9" * 30
    names = ["q", "page", "sort", "size", "cost", "show", "branch", "in", "seq", "session", "mark", "state", "days"]
    for value in (huge, "-1", "\0", "٣"):
        for url in ("/", "/sessions/", "/search/", "/jobs/", "/decisions/", base, f"{base}archive/"):
            assert client.get(url, dict.fromkeys(names, value)).status_code == 200, (url, value)
    for tail in (
        f"archive/{huge}/",
        "archive/0/7/",
        f"revisions/{huge}/",
        f"requests/{huge}/",
        "items/T9/",
        "?branch=4",
    ):
        response = client.get(base + tail)
        assert (response.status_code, "has no" in response.text) == (404, True), tail
