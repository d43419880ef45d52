"""Which failures the pages report, and what outlives a deletion."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import F

from foldctl import checks
from sessions.errors import Refused
from sessions.models import Job, Session
from sessions.services import database, jobs
from sessions.services.accounts import tokens
from sessions.services.archive import events
from sessions.services.reports.activity import overviews, status, troubles
from sessions.services.reports.costs import simulations
from sessions.services.retention import deletion, purges
from sessions.services.revisions import reviews
from sessions.services.transfer import import_jobs
from tests import standin
from tests.pages.tour import log_file
from tests.standin import Cut, Status, StreamError
from tests.work import SMALL, revisions, session_of, settle, turn, work_until


def fail(agent, provider, fault):
    provider.script(fault)
    with suppress(standin.Refused, standin.Broken):
        agent.say("Try.")


def in_thread(function, *arguments):
    """The stand-in answers in an event loop, where Django refuses to query."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def failing(user):
    return [(each.status, each.count) for each in troubles.of_user(user)]


@pytest.fixture
def places(client, user):
    """What each place that reports trouble says."""
    return lambda: {
        "overview": client.get("/").text,
        "connect": client.get("/connect/").text,
        "profile": client.get(f"/sessions/{session_of(user).pk}/").text,
        "doctor": " ".join(finding.text for finding in checks._recent(user)),
        "status": status.line(database.fetch, user.pk, None),
    }


def saying(words, places):
    return {name for name, text in places().items() if words in text}


EVERYWHERE = {"overview", "connect", "profile", "doctor", "status"}


@pytest.mark.parametrize(
    ("fault", "said"),
    [(Status(401), "Access refused (401)"), (Status(429), "quota reached (429)"), (Status(529), "failed (529)"),
     (Cut(), "The reply broke off")],
)  # fmt: skip
def test_a_first_request_that_fails_is_on_overview_and_connect(client, visit, make_user, agent, provider, fault, said):
    fail(agent, provider, fault)
    overview = client.get("/").text
    connect = client.get("/connect/").text
    assert said in overview and "Nothing needs you" not in overview
    assert said in connect and "Connected" not in connect
    assert said not in visit(make_user()).get("/").text


def test_a_failure_is_everywhere_in_the_providers_words_until_an_answer(client, user, make_agent, provider, places):
    agent = make_agent(key="my-own-key")
    agent.say("Hello.")
    fail(agent, provider, Status(401, body=b'{"error":{"message":"<b>Expired</b> key my-own-key"}}'))
    assert saying("Access refused", places) == EVERYWHERE
    assert saying("&lt;b&gt;Expired&lt;/b&gt; key [hidden]", places) == {"overview", "connect", "profile"}
    assert saying("my-own-key", places) == set() and "Expired" in places()["doctor"]
    assert saying(f"/requests/{session_of(user).requests.get(status=401).pk}/", places) >= {"overview", "connect"}
    agent.work()
    assert saying("Access refused", places) == set()
    assert "Expired" in client.get(f"/sessions/{session_of(user).pk}/timeline/?show=problems").text
    assert "Request failed" in client.get("/decisions/?mark=problems").text


def test_a_purge_reaches_the_providers_words(user, agent, provider, places):
    fail(agent, provider, Status(429, body=b"Not for Rumpelstiltskin"))
    purges.purge(user, "Rumpelstiltskin")
    assert saying("Not for [purged]", places) == EVERYWHERE - {"status"}


def test_only_like_failures_that_the_agent_saw_are_counted(user, agent, provider):
    agent.say("Hello.")
    for code in (500, 429, 500):
        fail(agent, provider, Status(code))
    assert failing(user) == [(500, 2)]
    provider.objects_to = lambda request: True
    with pytest.raises(standin.Refused):
        agent.work()
    assert session_of(user).requests.filter(status=400).count() > 1 and failing(user) == [(400, 1)]


def test_an_error_within_a_stream_keeps_its_words(user, agent, provider):
    fail(agent, provider, StreamError())
    [trouble] = troubles.of_user(user)
    assert trouble.code == "broke_off" and trouble.said and trouble.said.encode() in provider.last.sent


@pytest.mark.parametrize("stream", [True, False])
def test_an_upstream_that_answers_with_a_web_page(user, make_agent, provider, stream):
    provider.script(Status(200, {"content-type": "text/html"}, b"<html>Sign in</html>"))
    agent = make_agent(stream=stream)
    agent.add("Hello.")
    with suppress(standin.Broken, ValueError):
        agent.step()
    assert [each.cause for each in troubles.of_user(user)] == ["The upstream answered with a web page"]


def test_a_revoked_token_is_reported_until_the_agent_comes_through(user, agent, gateway, provider, places):
    agent.say("Hello.")
    tokens.revoke(user, tokens.gateway_token(user).pk)
    stamp = overviews.stamp(user)
    with pytest.raises(standin.Refused):
        agent.say("Go on.")
    assert saying("gateway token was revoked", places) == EVERYWHERE - {"profile"}
    assert saying("Connected", places) == set() and overviews.stamp(user) != stamp
    agent.url = gateway()
    agent.work()
    assert saying("revoked", places) == set() and saying("Connected", places) == {"connect"}


def test_an_unknown_upstream_is_reported(user, agent):
    agent.url = agent.url.replace("/anthropic", "/antropic")
    with pytest.raises(standin.Refused):
        agent.say("Hello.")
    [trouble] = troubles.of_user(user)
    assert trouble.code == "turned_away" and "antropic" in trouble.said


def test_a_session_too_long_under_review_is_one_trouble_that_approval_ends(user, agent, provider, policy, places):
    policy(**SMALL, mode="review")
    agent.say("Hello.")
    work_until(
        lambda: session_of(user).obstacle == "near_limit" and revisions(user, state="proposed"), agent, provider, user
    )
    assert saying("Approve the proposal before", places) == EVERYWHERE - {"connect"}
    provider.window = provider.last.tokens * 9 // 10
    with pytest.raises(standin.Refused):
        agent.say("Go on.")
    assert saying("Approving the proposal unblocks it", places) == EVERYWHERE
    assert places()["overview"].count('<li class="entry') == 1
    reviews.approve(revisions(user, state="proposed")[0], user)
    assert saying("too long", places) | saying("Near the limit", places) == set()
    agent.work()
    assert "Nothing needs you" in places()["overview"]


def test_a_failed_summary_shows_where_it_was_asked_for_until_one_works(
    client, user, agent, provider, summarizer, policy, places
):
    policy(retain_tokens=1_000)
    turn(agent, provider, steps=4)
    summarizer.script(Status(500, body=b'{"error":{"message":"No credit for summary-key"}}'))
    job = reviews.compact_now(session_of(user).pk, user)
    settle(user)
    assert saying("No credit for [hidden]", places) == {"overview", "profile", "doctor"}
    assert "它返回了 500" in client.get("/jobs/", headers={"accept-language": "zh-hans"}).text
    assert troubles.of_jobs(user)
    client.post(f"/jobs/{job}/retry/")
    settle(user)
    assert troubles.of_jobs(user) == [] and "Nothing needs you" in places()["overview"]


def test_a_fault_is_over_once_a_request_has_got_past_it(user, agent, places):
    agent.say("Hello.")
    events.log_fault(session_of(user).pk, None, KeyError(), "tool")
    assert saying("Fault in foldctl", places) == {"overview", "profile", "doctor"}
    agent.say("Go on.")
    assert saying("Fault in foldctl", places) == set()


def test_a_dry_run_awaits_nobody(user, agent, provider, places):
    turn(agent, provider, steps=4)
    turn(agent, provider, steps=1)
    reviews.dry_run(session_of(user).pk, user)
    said = places()
    assert "Nothing needs you" in said["overview"] and "review" not in said["status"] and not said["doctor"]


def test_a_failure_changes_the_stamp_of_a_page_that_saw_the_request_leave(user, agent, provider):
    stamps = []
    provider.script(lambda request: stamps.append(in_thread(overviews.stamp, user)) or Status(401))
    with pytest.raises(standin.Refused):
        agent.say("Try.")
    assert stamps and overviews.stamp(user) not in stamps


def test_only_an_answer_in_the_main_conversation_ends_its_failure(user, agent, provider):
    agent.say("Hello.")
    fail(agent, provider, Status(404))
    fail(agent, provider, Status(404))
    side = agent.fork()
    side.history = []
    side.tools = {}
    side.system = "Write a title."
    side.say("A title, please.")
    assert session_of(user).requests.latest("pk").branch.aside
    assert failing(user) == [(404, 2)]
    agent.work()
    assert failing(user) == []
    fail(side, provider, Status(500))
    assert failing(user) == [(500, 1)]
    agent.say("Go on.")
    assert failing(user) == []


def test_a_session_that_was_given_up_is_dropped_once_another_works(user, make_agent, provider):
    fail(make_agent(), provider, Status(401))
    refused = Session.objects.filter(pk=session_of(user).pk)
    refused.update(active_at=F("active_at") - timedelta(hours=1))
    make_agent(model="another-model").say("Hello.")
    assert failing(user) == [(401, 1)]
    make_agent().say("Hello again.")
    assert failing(user) == []
    refused.update(active_at=F("active_at") + timedelta(hours=1))
    assert failing(user) == [(401, 1)]


def test_a_refusal_that_foldctl_is_remedying_is_not_reported(user, agent, provider):
    seen = []
    provider.script(Status(400), lambda request: seen.append(in_thread(failing, user)) or "Accepted.")
    agent.say("Hello.")
    assert seen == [[]] and session_of(user).requests.filter(status=400).exists()


def test_a_job_that_fails_with_a_result_keeps_it_and_an_upload_offers_no_retry(client, user):
    def give_up(job):
        raise jobs.Failed({"failed": []}, "No file of {count} could be read.", count=2)

    job = Job.objects.create(owner=user, kind=Job.Kind.IMPORT_UPLOAD, key=user.username)
    jobs.execute(job.pk, give_up)
    job.refresh_from_db()
    assert (job.state, job.attempts, job.result) == ("failed", 1, {"failed": []})
    for page in (client.get("/jobs/").text, client.get("/import/").text):
        assert "No file of 2 could be read." in page and "/retry/" not in page
    assert troubles.of_user(user) == []
    with pytest.raises(Refused, match="Upload them again"):
        jobs.retry(job)


def test_deleting_a_session_takes_only_its_own_part_of_a_report(client, server, user):
    logs = {"first": log_file("one").replace(b"Imported", b"Doomed"), "second": log_file("two").replace(b"msg_1", b"m")}
    upload = import_jobs.start_upload(user, [SimpleUploadedFile(name, log) for name, log in logs.items()])
    jobs.wait(upload.pk, 20)
    simulation = simulations.start(user, None, {"current": None})
    jobs.wait(simulation.pk, 20)
    settle(user)
    doomed, kept = Session.objects.filter(owner=user).order_by("key")

    deletion.delete(doomed, user)
    report = jobs.named(upload.pk).result
    assert ([each["session"] for each in report["sessions"]], report["sessions_count"]) == ([kept.pk], 1)
    assert ([each["file"] for each in report["damaged"]], report["damaged_count"]) == (["second"], 1)
    assert "Doomed" not in json.dumps(report)
    assert [each.session for each in simulations.report_of(jobs.named(simulation.pk)).sessions] == [kept.pk]
    assert client.get("/import/").status_code == client.get(f"/simulation/{simulation.pk}/").status_code == 200

    deletion.delete(kept, user)
    assert not user.jobs.exists()


def test_connect_never_shows_a_token_that_was_shown_once(client, user):
    made = client.post("/settings/tokens/", {"name": "laptop", "kind": "gateway"}, follow=True).context["text"]
    connect = client.get("/connect/").text
    assert made not in connect and tokens.text_of(tokens.gateway_token(user)) in connect
    assert client.post("/settings/tokens/", {"name": "default", "kind": "gateway"}).status_code == 400
