"""Which failures the pages report, and what outlives a deletion."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import F

from sessions.errors import Refused
from sessions.models import Job, Request, Session
from sessions.services import jobs
from sessions.services.accounts import permissions, tokens
from sessions.services.reports.activity import overviews, request_health
from sessions.services.reports.costs import simulations
from sessions.services.retention import deletion
from sessions.services.transfer import import_jobs
from tests import standin
from tests.pages.tour import log_file
from tests.standin import Cut, Status
from tests.work import session_of, settle


def fail(agent, provider, fault):
    provider.script(fault)
    with suppress(standin.Refused, standin.Broken):
        agent.say("Try.")


def in_thread(function, *arguments):
    """The stand-in answers in an event loop, where Django refuses to query."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def failing(user):
    return [(each.request.status, each.count) for each in request_health.failing(permissions.sessions_for(user))]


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
    refused = Request.objects.filter(session__owner=user, status=401)
    refused.update(at=F("at") - timedelta(hours=1))
    make_agent(model="another-model").say("Hello.")
    assert failing(user) == [(401, 1)]
    make_agent().say("Hello again.")
    assert failing(user) == []
    refused.update(at=F("at") + timedelta(hours=1))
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
    for page in (client.get("/jobs/").text, client.get("/").text):
        assert "No file of 2 could be read." in page and "/retry/" not in page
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
