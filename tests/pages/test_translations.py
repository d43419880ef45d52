from django.utils import translation

from sessions.views.refusals import translated
from tests.pages import catalogue


def test_every_string_has_its_chinese():
    assert catalogue.untranslated(catalogue.stored()) == [], "Run `make translations`, and fill in what it lists."


def test_a_string_that_lost_its_chinese_or_a_placeholder_is_noticed():
    stored = catalogue.stored()
    stored["Overview"].string, stored["%(span)s ago"].string = "", "以前"
    assert {"Overview", "%(span)s ago"} <= set(catalogue.untranslated(stored))


def test_the_compiled_file_is_current():
    assert catalogue.MO.read_bytes() == catalogue.compiled(catalogue.stored()), "Run `make translations`."


def test_a_refusal_is_translated_with_its_values():
    with translation.override("zh-hans"):
        assert translated("Session 7 has no revision 12.") == "会话 7 没有修订 12。"
        assert translated("Something {0} that nobody wrote.") == "Something {0} that nobody wrote."
    with translation.override("en"):
        assert translated("Session 7 has no revision 12.") == "Session 7 has no revision 12."


def test_the_language_follows_the_browser_until_one_is_chosen(client):
    chinese = {"accept-language": "zh-CN"}
    assert "概览" in client.get("/jobs/", headers=chinese).text
    client.post("/preferences/", {"language": "en"})
    assert "概览" not in client.get("/jobs/", headers=chinese).text
