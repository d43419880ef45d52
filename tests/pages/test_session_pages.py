"""What the pages say of a session is what happened to it."""

import html
import json
import re
from datetime import UTC, datetime

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from sessions.engine.insights.profile import profile
from sessions.models import Session
from sessions.services.accounts import permissions
from sessions.services.archive import snapshots
from sessions.services.reports.activity import overviews, profiles
from sessions.services.reports.transcripts import search_results
from sessions.services.revisions import reviews
from sessions.views import charts, formats
from tests.standin import Call, Reply
from tests.work import session_of, settle, turn


@pytest.fixture
def folded(user, agent, provider, policy):
    policy(mode="review")
    turn(agent, provider, steps=6, topic="early")
    reviews.approve(reviews.dry_run(session_of(user).pk, user), user)
    turn(agent, provider, steps=1, topic="late")
    settle(user)
    return session_of(user)


def downloaded(response):
    async def read():
        return b"".join([chunk async for chunk in response.streaming_content])

    return async_to_sync(read)()


def everything(user, query):
    found = []
    cursor = ""
    while cursor is not None:
        page = search_results.Results(permissions.sessions_for(user), query).page(cursor, 3)
        found += [(hit.session, hit.message.seq) for hit in page[0]]
        cursor = page[1]
    return found


def test_search_goes_through_every_session_once_newest_first(user, make_agent, provider):
    for turns in (4, 1, 1, 1, 3):
        agent = make_agent()
        for _ in range(turns):
            agent.say("查找 Needle.")
    newest = Session.objects.filter(owner=user).order_by("-pk")
    expected = [(one.pk, seq) for one in newest for seq in reversed(range(0, one.calls * 2, 2))]
    assert everything(user, search_results.Query("找 needle")) == expected
    assert len(expected) == 10


def test_search_filters_by_role_tool_and_state(user, folded):
    def seqs(**filters):
        return [seq for _, seq in everything(user, search_results.Query("early0", **filters))]

    assert (seqs(), seqs(role="tool"), seqs(tool="other")) == ([2, 1, 1, 1], [2], [])
    assert (seqs(role="tool", state="folded"), seqs(state="available")) == ([2], [])


def test_the_inspector_gives_both_sides_of_a_request_as_they_were(client, folded, agent, provider):
    def texts(messages):
        return re.findall(r"early\d line 0|\[fold-index\]", json.dumps(messages))

    call = folded.requests.latest("pk").pk
    sent, seen = (
        json.loads(downloaded(client.get(reverse(name, args=[folded.pk, call]))))
        for name in ("request-sent", "request-seen")
    )
    assert texts(sent["messages"]) == texts(agent.history)
    assert len(sent["messages"]) == len(agent.history) - 1
    assert texts(seen["messages"]) == texts(provider.last.body["messages"]) != texts(sent["messages"])
    assert len(seen["context_tools"]) == 5


def test_the_overview_adds_up_what_the_sessions_saved(user, folded):
    totals = overviews.running_totals(user, 24)[-1][1]
    assert (totals.calls, totals.saved_tokens) == (folded.calls, folded.baseline_sent - folded.sent)
    assert totals.saved == pytest.approx(folded.baseline_cost - folded.cost)


def test_the_demo_neither_adds_to_real_savings_nor_passes_for_a_connected_agent(client, user, make_agent):
    make_agent(headers={"x-claude-code-session-id": "one"}).say("Hello.")
    user.agent_sessions.update(format="demo")
    assert overviews.running_totals(user, 24)[-1][1].calls == 1
    assert "Connected" not in client.get(reverse("connect")).text
    make_agent().say("Hello.")
    assert overviews.running_totals(user, 24)[-1][1].calls == 1


def test_the_profile_is_the_engines_although_it_skips_what_is_folded(user, agent, provider, policy):
    policy(mode="review")
    turn(agent, provider, steps=9, lines=20)
    reviews.pin(session_of(user).pk, user, 9)
    reviews.approve(reviews.dry_run(session_of(user).pk, user), user)
    turn(agent, provider, steps=11, lines=20)
    expected = profile(snapshots.snapshot(session_of(user).pk).situation)
    assert profiles.outlook(session_of(user)).profile == expected
    assert expected.fold_options[0].tokens > 0


def test_a_huge_result_is_read_a_page_at_a_time_and_nothing_is_lost(client, user, make_agent, provider):
    output = "\n" + "".join(f'<{n}> "quoted" &\n' for n in range(5000))
    provider.script(Reply(calls=[Call("run")]), "Done.")
    make_agent(tools={"run": lambda _: output}).say("Go.")
    session = session_of(user)
    assert len(client.get(reverse("archive", args=[session.pk])).content) < 40_000
    url = reverse("part", args=[session.pk, 2, 0])
    text = ""
    while url:
        page = client.get(url, headers={"hx-request": "true"}).text
        text += html.unescape(re.search(r"<pre>\n(.*)</pre>", page, re.DOTALL)[1])
        url = (more := re.search(r'hx-get="(.*?)"', page)) and more[1]
    assert text == output


def test_a_link_to_an_item_finds_it_on_a_branch_that_was_left(client, user, agent):
    agent.say("First.")
    agent.say("Abandoned.")
    agent.rewind(1)
    agent.say("Instead.")
    response = client.get(reverse("item", args=[session_of(user).pk, "U3"]), follow=True)
    assert response.redirect_chain[-1][0].endswith("?branch=0&page=1&at=2#m2")
    assert "Abandoned." in response.text and "Instead." not in response.text


def test_queries_do_not_grow_with_the_data(client, user, folded, make_agent, agent, provider):
    within = [reverse(name, args=[folded.pk]) for name in ("session", "timeline", "archive", "requests", "branches")]

    def counts():
        for url in ["/", "/sessions/", "/approvals/", "/jobs/", "/decisions/", *within]:
            client.get(url)
            with CaptureQueriesContext(connection) as queries:
                client.get(url)
            yield url, len(queries)

    def grow():
        turn(agent, provider, steps=3)
        reviews.approve(reviews.dry_run(folded.pk, user), user)
        turn(make_agent(), provider, steps=4)
        reviews.dry_run(Session.objects.filter(owner=user).latest("pk").pk, user)
        turn(agent, provider, steps=1)

    grow()
    before = dict(counts())
    grow()
    assert dict(counts()) == before


def test_a_viewer_is_offered_no_action_and_is_refused_one(visit, make_user, user, folded):
    permissions.share(folded, user, (viewer := make_user()).username, "view")
    page = visit(viewer).get(reverse("session", args=[folded.pk])).text
    assert "Largest items" in page and "Dry-run a fold now" not in page and 'name="pin"' not in page
    assert visit(viewer).post(reverse("dry-run", args=[folded.pk])).status_code == 403


def test_a_dry_run_on_an_imported_session_cannot_be_approved(client, user, agent, provider):
    turn(agent, provider, steps=4)
    user.agent_sessions.update(live=False)
    url = client.post(reverse("dry-run", args=[session_of(user).pk]))["Location"]
    assert 'value="approve"' not in client.get(url).text
    form = {"revision": f"{session_of(user).pk}.1", "verdict": "approve"}
    assert "cannot be approved" in client.post(reverse("decide"), form, follow=True).text
    assert session_of(user).revisions.get().state == "proposed"


def test_times_are_in_the_viewers_zone(client, user, agent):
    agent.say("Hello.")
    session_of(user).requests.update(at=datetime(2026, 5, 1, 20, 30, tzinfo=UTC))
    url = reverse("requests", args=[session_of(user).pk])
    for zone, shown in (("Asia%2FShanghai", "May 2, 2026, 04:30"), ("../nowhere", "May 1, 2026, 20:30")):
        client.cookies["foldctl_zone"] = zone
        assert shown in client.get(url).text


def test_a_long_chart_is_small_and_keeps_its_peak():
    values = [10] * 50_000
    values[31_337] = 1000
    [line] = charts.lines("Prompt", [charts.Series("Sent", values)])["lines"]
    assert len(line["line"]) < 8000 and "62.68,0" in line["line"]


def test_figures_round_as_people_expect():
    assert [formats.tokens(n) for n in (0, 999, 1000, 999_600, -12_345, None)] == [
        "0",
        "999",
        "1k",
        "1M",
        "−12.3k",
        "–",
    ]
    assert [formats.money(n) for n in (-0.0001, 0.0123, -1.5, 1234.5)] == ["$0.00", "$0.012", "−$1.50", "$1,234"]


def test_the_profile_and_the_policy_editor_state_the_thresholds_in_force(client, folded):
    thresholds = snapshots.snapshot(folded.pk).situation.thresholds
    for address in (reverse("session", args=[folded.pk]), reverse("session-policy", args=[folded.pk])):
        facts = "".join(re.findall(r'<dl class="facts.*?</dl>', client.get(address).text, re.DOTALL))
        assert all(f"{tokens:,}" in facts for tokens in (thresholds.trigger, thresholds.target, thresholds.emergency))
