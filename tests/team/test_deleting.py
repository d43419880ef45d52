import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.utils import timezone

from sessions.errors import Refused
from sessions.models import AuditEntry, Content, Session
from sessions.services.archive import disk
from sessions.services.retention import deletion, expiry
from sessions.services.transfer import verification
from tests.server import until
from tests.standin import Call, Reply, Stall
from tests.team.remains import analyze, containing, remains_of
from tests.work import SMALL, events, fold, revisions, session_of, settle, turn

FILES = {"archive_files": True, "tier_files": True}


@pytest.fixture
def word():
    return f"word{secrets.token_hex(6)}"


@pytest.mark.parametrize("protocol, named", [("anthropic", True), ("chat", False), ("responses", True)])
def test_a_running_client_carries_on_and_the_deleted_text_stays_gone(
    protocol, named, make_agent, provider, policy, user, word
):
    policy(**SMALL | FILES)
    agent = make_agent(protocol, system=f"Follow {word}.", **({} if named else {"session": None}))
    provider.script(Reply(f"I see {word}.", thinking=f"Hm, {word}.", calls=[Call("context_search", {"query": word})]))
    turn(agent, provider, f"Look into {word}.", steps=4, topic=word)
    fold(agent, provider, user, topic=word)
    session = session_of(user)
    assert revisions(user, state="applied") and disk.files_of(session.pk)
    assert {"Content.packed", "Content.searched", "Entry.packed", "Session.title"} <= remains_of(user, word)

    analyze()
    deletion.delete(session, user)
    assert remains_of(user, word) == set()
    assert not Content.objects.filter(owner=user).exists()

    provider.window = 16_000  # less than the history that the client still sends
    assert turn(agent, provider, "Something new.", topic="later") == "Done."
    agent.prune(agent.calls[0][0], f"{word} was here")
    agent.say("And more.")
    settle(user)
    assert provider.refusals in ([], ["overflow"])
    assert remains_of(user, word) == set()
    again = session_of(user)
    assert containing(again.messages.all(), "later0 line 1")
    assert events(user, "withheld") and not events(user, "error")
    assert verification.verify(again).problems == []


def test_content_that_another_session_holds_stays_and_is_archived_again_elsewhere(make_agent, provider, user, word):
    for _ in range(2):
        turn(make_agent(), provider, f"The same {word}.", steps=1, topic="shared")
    first, second = Session.objects.filter(owner=user).order_by("pk")
    deletion.delete(first, user)
    deletion.delete(first, user)
    assert verification.verify(second).problems == []
    assert AuditEntry.objects.filter(owner=user, action="deleted", session=first.pk, by=user.username).count() == 1

    joining = make_agent()  # midway, so that its history is checked against the tombstones
    joining.history = [joining.voice.user(f"The same {word}.", None), {"role": "assistant", "content": "Other words."}]
    joining.say("Go on.")
    third = Session.objects.filter(owner=user).latest("pk")
    assert len(containing(third.messages.all(), word)) == 1
    assert not third.messages.filter(redacted=True).exists()


def test_a_session_deleted_while_its_reply_streams_still_gets_the_reply(agent, provider, user):
    provider.script(Stall(Reply("All of it."), seconds=0.5))
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(agent.say, "Hello.")
        until(lambda: provider.requests)
        deletion.delete(session_of(user), user)
        assert reply.result() == "All of it."
    assert not Content.objects.filter(owner=user).exists()


def test_retention_is_opt_in_and_takes_only_idle_sessions(make_agent, user):
    for text in ("Old.", "New."):
        make_agent().say(text)
    Session.objects.filter(owner=user, title="Old.").update(active_at=timezone.now() - timedelta(days=31))
    expiry.tidy()
    assert disk.use_of(user).sessions == 2
    with pytest.raises(Refused, match="from 1"):
        expiry.set_retention(user, 0)
    expiry.set_retention(user, 30)
    expiry.tidy()
    assert session_of(user).title == "New."
    assert AuditEntry.objects.get(owner=user, action="deleted").detail["retention"]
