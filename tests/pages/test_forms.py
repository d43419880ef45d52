"""A form that is refused comes back with the error beside its field, and with what was typed."""

import html
import re

import pytest
from django.urls import reverse

from tests.work import session_of

LONG = "a horse, correctly"


def error_beside(page, field):
    assert page.status_code == 400
    found = re.search(rf'id="id_{field}_error".*?<p class="error">(.*?)</p>', page.text, re.DOTALL)
    return html.unescape(found[1]).strip()


@pytest.mark.parametrize(
    ("path", "sent", "field", "error", "kept"),
    [
        ("/settings/users/", {"name": "two <words>"}, "name", "A name has", 'value="two &lt;words&gt;"'),
        ("/settings/tokens/", {"name": "laptop", "kind": "root"}, "kind", "valid choice", 'value="laptop"'),
        ("/settings/data/retention/", {"days": "0"}, "days", "from 1 to 36,500", 'value="0"'),
        ("/settings/", {"password": LONG, "again": "other"}, "again", "differ", ""),
        ("/settings/", {"password": "short", "again": "short"}, "password", "too short", ""),
        ("/policy/import/", {"text": "keepRecentNode: 3"}, "text", "Did you mean", "keepRecentNode: 3</textarea>"),
        ("/import/upload/", {}, "logs", "at least one file", ""),
    ],
)
def test_an_error_is_shown_beside_its_field(client, user, path, sent, field, error, kept):
    user.is_superuser = True
    user.set_unusable_password()
    user.save()
    client.force_login(user)
    page = client.post(path, sent)
    assert error in error_beside(page, field)
    assert kept in page.text and LONG not in page.text


def test_a_sessions_forms_show_their_errors_in_the_viewers_language(client, user, agent):
    agent.say("Hello.")
    pk = session_of(user).pk
    chinese = {"accept-language": "zh-CN"}
    page = client.post(reverse("share-session", args=[pk]), {"name": "nobody", "level": "approve"}, headers=chinese)
    assert error_beside(page, "name") == "没有名为 'nobody' 的已启用用户。"
    assert 'value="nobody"' in page.text and '<option value="approve" selected>' in page.text
    assert "Choose from 1" in error_beside(client.post(reverse("session-simulation", args=[pk])), "policy")


@pytest.mark.parametrize("value", ["x", "-1", "9" * 5000, "\0", "1.5"], ids=lambda value: repr(value[:3]))
def test_a_bad_value_in_a_link_counts_as_absent(client, value):
    query = dict.fromkeys(("session", "size", "cost", "days", "seq", "found", "page", "action", "state"), value)
    for path in ("/", "/sessions/", "/search/", "/jobs/", "/decisions/", "/settings/audit/"):
        assert client.get(path, query | {"q": "word"}).status_code == 200, path
