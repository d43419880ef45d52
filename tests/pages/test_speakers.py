"""The archive page names who spoke, wherever their words travelled."""

import html
import json
import re

import pytest
from django.urls import reverse

from sessions.services.transfer import imports
from sessions.views import archive
from tests.pages.test_untrusted import unsafe
from tests.pages.tour import HOSTILE
from tests.speakers.wire import MID_TURN, NOTIFICATION, reminder
from tests.work import session_of

LABELLED = re.compile(
    r'<p class="speaker">.*?<b>\s*(.*?)\s*</b>.*?<(?:p|pre|p class="typed")>(.*?)</(?:p|pre)>', re.DOTALL
)


def step(tool, arguments, output):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": tool, "name": tool, "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": tool, "content": output}]},
    ]


@pytest.fixture
def session(user, tmp_path):
    messages = [
        {"role": "user", "content": "/mode"},
        {"role": "user", "content": f"{reminder('It is Monday.')}\nBake the bread."},
        *step("AskUserQuestion", {"questions": [{"question": "Which oven?"}]}, "The user answered: Wood."),
        *step("WebFetch", {}, f"News.\n\n{reminder(MID_TURN.format(HOSTILE))}"),
        {"role": "user", "content": NOTIFICATION.format("No mice.")},
        {"role": "assistant", "content": "Done."},
    ]
    path = tmp_path / "log.json"
    path.write_text(json.dumps(messages))
    report = imports.ImportReport()
    imports.import_files(user.pk, imports.find([path], report), report, lambda done, total: None)
    return session_of(user)


def labelled(page):
    return [(who, html.unescape(text)) for who, text in LABELLED.findall(page)]


def test_each_stretch_has_its_speaker(client, session):
    page = client.get(reverse("archive", args=[session.pk])).text
    assert session.title == "Bake the bread."
    assert labelled(page) == [
        ("User", "Bake the bread."),
        ("Assistant", "Which oven?"),
        ("User", "Wood."),
        ("Arrived in this result", HOSTILE.strip()),
    ]
    assert re.search(r">Another agent</span>\s*<span[^>]*>No mice\.<", page)
    assert unsafe(page) == []


def test_an_answer_is_the_users_when_its_question_is_on_the_page_before(client, session, monkeypatch):
    monkeypatch.setattr(archive, "MESSAGES", 3)
    assert labelled(client.get(reverse("archive", args=[session.pk]), {"page": 2}).text)[0] == ("User", "Wood.")
