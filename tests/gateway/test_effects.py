"""Is folding hurting? Scripted sessions with planted re-reads, through the gateway and onto the pages."""

import time
from datetime import UTC, timedelta

import pytest
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from foldctl.cli.report import print_report
from sessions import vocab
from sessions.models import Measurement, Session
from sessions.services.accounts import permissions
from sessions.services.policy import policies
from sessions.services.reports.costs import effects, measurements
from sessions.services.reports.costs.cost_scopes import Period
from sessions.services.retention import deletion, purges
from tests.costs.scripts import report
from tests.rereads import FILES, TOOLS, Reader, read, text_of
from tests.standin import Call, Reply
from tests.work import session_of, settle


@pytest.fixture
def reader(make_agent, provider, user, policy):
    policy(price_input=5, price_output=25, price_cache_read=0.5, price_cache_write=6.25)
    return Reader(make_agent(tools=TOOLS, stream=False), provider, user)


def signed_in(user):
    client = Client(headers={"host": "localhost"})
    client.force_login(user)
    return client


def found(user):
    """For each kind that occurred, its count for text that had left the prompt and for text that had not."""
    counts = effects.of_session(session_of(user)).counts
    return {kind: (count.times, count.kept) for kind, count in counts.items() if count.times or count.kept}


def overall(user):
    return effects.overall(user, timezone.now() - timedelta(days=1))


def test_planted_rereads_are_found_and_priced(reader, provider, user, capsys):
    reader.explore_and_fold()
    reader.do(*map(read, FILES))
    asking = provider.requests[-len(FILES) - 1 : -1]
    # Each step reads its prompt from the cache once more and writes its call. Each result is then written to the
    # cache once, and read by every request after that: the first by 15, the last by none.
    steps = sum(request.tokens * 0.5 + request.usage.output * 25 for request in asking)
    size = vocab.count(text_of(FILES[0])) + 3  # as the stand-in counts it
    results = sum(size * (6.25 + 0.5 * later) for later in range(len(FILES)))

    session = session_of(user)
    whole = effects.of_session(session)
    assert found(user) == {"read": (16, 0)}
    assert (whole.verdict, whole.excess.times) == ("excess", 16)
    assert whole.excess.cost == pytest.approx((steps + results) / 1e6, rel=0.01)
    assert overall(user).excess == whole.excess
    assert sorted(subject.name for subject in effects.subjects(session)) == sorted(FILES)
    assert effects.after_each(session, [1])[1].effects.excess == whole.excess

    client = signed_in(user)
    step = reverse("message", args=[session.pk, effects.subjects(session)[0].incidents[0].seq])
    for url in ("/", *(reverse(name, args=[session.pk]) for name in ("session", "timeline", "effects"))):
        page = client.get(url).text
        assert "More than expected" in page and step in page, url
    assert 'id="excess"' in client.get("/").text
    assert not Measurement.objects.filter(session=session).exists()

    harm = report(user).hurting
    billed = sum(request.tokens + request.usage.output for request in asking) + size * sum(range(len(FILES) + 1))
    assert (harm.verdict, harm.excess.calls, harm.excess.dollars) == ("excess", 16, whole.excess.cost)
    assert harm.excess.billed_tokens == pytest.approx(billed, rel=0.01)
    assert harm.worst[0].path == step
    print_report(report(user), UTC)
    assert f"Lost to re-reading: an estimated ${whole.excess.cost:.2f}, in 16 calls" in capsys.readouterr().out

    user.agent_sessions.update(subscription="claude")
    for url in ("/", reverse("session", args=[session.pk])):
        beside_saved = client.get(url).text.partition('id="excess"')[2].partition("</div>")[0]
        assert "tokens" in beside_saved and "$" not in beside_saved


def test_a_report_leaves_out_the_revisions_that_came_after_its_period(reader, user):
    reader.explore_and_fold()
    reader.do(read(FILES[0]), read("new.py"))
    reader.fold()
    between = time.time()
    reader.do(read(FILES[1]), read(FILES[2]))
    for period, revisions, reads in ((Period(), 2, 3), (Period(end=between), 1, 1)):
        harm = report(user, period=period).hurting
        assert (harm.revisions, harm.counts[0].calls) == (revisions, reads)
    assert report(user, source="imported").hurting is None


def page(*numbers):
    """Most of a page's lines are in every other page too."""
    return Call("read", {"path": "paged.py", "pages": numbers})


def test_a_file_read_in_pages_is_judged_by_every_page_that_it_repeats(reader, user):
    lines = "{0}_{1} = lookup(\n  'a line',\n)"
    reader.agent.tools = TOOLS | {
        "read": lambda given: "\n".join(lines.format(each, n) for each in given["pages"] for n in range(150))
    }
    reader.do(page("a"), page("b"))
    reader.fold()
    reader.do(page("c"), page("d"), page("a"))
    assert found(user) == {"read": (1, 0)}
    reader.do(page("b", "c", "d"))  # only a third of it had left
    assert found(user) == {"read": (2, 0)}
    reader.do(page("e"))
    reader.agent.rewind()
    reader.do(page("c"), page("e"))
    assert found(user) == {"read": (2, 1)}


def test_a_clean_session_raises_nothing(reader, user):
    reader.explore_and_fold()
    reader.do(*(read(f"new/{path}.py") for path in FILES[:4]), Call("read", {"path": FILES[0], "version": 2}))
    assert (found(user), overall(user).verdict, overall(user).worst) == ({}, "none", [])
    page = signed_in(user).get(reverse("session", args=[session_of(user).pk])).text
    assert "No sign of it" in page and 'id="excess"' not in page


def test_a_handful_of_each_kind_is_counted_and_claims_nothing(reader, user):
    search = Call("bash", {"command": "rg parser"})
    check = Call("bash", {"command": "make test"})
    reader.do(search, check)
    reader.explore_and_fold()
    misquote = Call("edit", {"path": FILES[1], "old": "a line that is not there", "new": "x"})
    edit = Call("edit", {"path": FILES[0], "old": text_of(FILES[0]).split("\n")[3], "new": "x"})
    reader.do(read(FILES[0]), read(FILES[0]), search, misquote, read(FILES[1]), misquote, edit, check)
    reader.do(Call("context_search", {"query": "parser"}), Call("context_status", {}))
    assert found(user) == {"read": (2, 1), "command": (1, 0), "edit": (1, 1), "lookup": (1, 0)}
    assert (overall(user).verdict, overall(user).excess.times) == ("few", 0)


def test_rereads_count_however_many_come_in_a_step_until_they_have_stopped(reader, provider, user):
    reader.explore_and_fold()
    provider.script(*(Reply(calls=[read(path) for path in FILES[n : n + 8]]) for n in (0, 8)), "Done.")
    reader.agent.say("Carry on.")
    assert overall(user).verdict == effects.of_session(session_of(user)).verdict == "excess"
    reader.do(*(Call("bash", {"command": f"step {n}"}) for n in range(29)))
    assert overall(user).verdict == effects.of_session(session_of(user)).verdict == "eased"
    assert overall(user).excess.times == 16
    assert "It has stopped" in signed_in(user).get(reverse("overview")).text


def test_an_agent_that_rereads_as_much_without_a_fold_shows_no_excess(reader, user):
    reader.do(*map(read, FILES))
    reader.explore_and_fold()
    reader.do(*map(read, FILES))
    assert found(user) == {"read": (16, 16)}
    assert overall(user).verdict == "usual"


def test_what_the_client_pruned_or_a_rewind_dropped_is_not_held_against_the_fold(reader, user):
    reader.explore_and_fold()
    reader.agent.prune(reader.agent.calls[0][0])
    reader.do(read(FILES[0]), read(FILES[1]))
    reader.do(read("new.py"))
    reader.agent.rewind()
    reader.do(read("new.py"), read(FILES[2]))
    assert found(user) == {"read": (2, 0)}


def test_a_fork_counts_only_its_own_steps(reader, user):
    reader.explore_and_fold()
    reader.do(read(FILES[0]), read(FILES[1]))
    reader.agent = reader.agent.fork("fork")
    reader.do(read(FILES[2]))
    assert [effects.of_session(each).times for each in user.agent_sessions.order_by("pk")] == [2, 1]


def test_a_released_result_has_left_the_prompt_too(reader, user, policy):
    policy(mode="auto", release_at_once=True)
    reader.do(read(FILES[0]), read(FILES[1]))
    reader.do(Call("context_release", {"ids": ["§T2§"], "reason": "Done with it."}))
    settle(user)
    reader.do(read(FILES[0]), read(FILES[1]))
    assert found(user) == {"read": (1, 1)}


def test_stored_figures_follow_growth_purge_and_deletion(reader, user):
    reader.explore_and_fold()
    reader.do(read(FILES[0]))
    sessions = Session.objects.filter(owner=user)
    measurements.store(effects.EFFECTS, sessions)
    reader.do(read(FILES[1]))
    assert found(user) == {"read": (2, 0)}
    measurements.store(effects.EFFECTS, sessions)
    purges.purge(user, FILES[1])
    assert not any(FILES[1] in subject.name for subject in effects.subjects(session_of(user)))
    deletion.delete(session_of(user), user)
    assert overall(user) is None


def test_only_the_owner_changes_the_preset_and_other_settings_stay(reader, user, make_user):
    reader.explore_and_fold()
    reader.do(read("<script>.py"))
    session = session_of(user)
    guest = make_user()
    listing, change = (reverse(name, args=[session.pk]) for name in ("effects", "session-preset"))
    assert signed_in(guest).get(listing).status_code == 404
    permissions.share(session, user, guest.username, "approve")
    assert signed_in(guest).get(listing).status_code == 200
    assert signed_in(guest).post(change, {"preset": "cautious"}).status_code == 403
    before = policies.layer(user.pk)
    signed_in(user).post(reverse("preset"), {"preset": "thrifty"})
    assert (policies.layer(user.pk), policies.layer(user.pk, session_id=session.pk)) == (before, {})
    signed_in(user).post(reverse("preset"), {"preset": "cautious"})
    assert policies.layer(user.pk) == before | {"preset": "cautious"}
