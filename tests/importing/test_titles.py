import pytest

from sessions.models import Session
from sessions.services.archive import titles
from tests.importing import forks
from tests.logs.samples import Claude
from tests.work import session_of


def opening(*texts):
    claude = Claude()
    for words in texts:
        claude.user(words)
    claude.step("a")
    return claude


def test_only_a_summary_of_this_conversation_is_its_title(load, user):
    claude = opening("Fix the prices")
    claude.records.insert(0, {"type": "summary", "summary": "Another day's work", "leafUuid": "elsewhere"})
    load(claude.records)
    assert session_of(user).title == "Fix the prices"
    claude.records.insert(0, {"type": "summary", "summary": "Prices", "leafUuid": claude.last})
    load(claude.records)
    assert session_of(user).title == "Prices"


def test_the_agents_later_title_replaces_its_earlier_one_but_not_a_persons(load, user):
    claude = opening("Fix the prices")
    for title in ("Prices", "Prices and taxes"):
        claude.records.append({"type": "custom-title", "customTitle": title})
        load(claude.records)
        assert session_of(user).title == title
    titles.rename(session_of(user), "Mine")
    claude.records.append({"type": "custom-title", "customTitle": "Taxes"})
    load(claude.records)
    assert session_of(user).title == "Mine"


@pytest.mark.parametrize("first", ["/mode", "<task-notification>\n<status>done</status>\n</task-notification>"])
def test_a_title_that_was_taken_from_a_command_or_a_notice_is_repaired(load, user, first):
    claude = opening(first, "Fix the prices")
    load(claude.records)
    assert session_of(user).title == "Fix the prices"
    Session.objects.filter(owner=user).update(title=" ".join(first.split()))
    load(claude.records)
    assert session_of(user).title == "Fix the prices"


def test_the_harness_fallback_is_no_title(load, user):
    fallback = {"type": "session/title", "data": {"title": "<goal_round>", "source": {"kind": "fallback"}}}
    load([*forks.dsh(timed=True)[0], fallback])
    assert session_of(user).title == "Do 100"
