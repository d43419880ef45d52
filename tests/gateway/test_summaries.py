"""Summaries on their four paths, what happens when they fail, and the memory store."""

import json
import uuid

import pytest

from sessions.models import Job
from sessions.services import jobs
from sessions.services.archive import snapshots
from sessions.services.revisions import reviews
from sessions.services.tools import search_tool, status_tool
from sessions.services.transfer import verification
from tests.server import Server, until
from tests.standin import Agent, Call, Reply, Stall, Status
from tests.work import events, revisions, session_of, settle, turn

SUMMARY = "The work so far, in brief."


@pytest.fixture(autouse=True)
def pressure(policy, summarizer):
    policy(preset="fold-context", trigger_tokens=12_000, target_tokens=6_000, retain_tokens=2_000, reminders=False)


def press(agent, provider, user):
    turn(agent, provider, "Port the parser.", steps=5, topic="early")
    turn(agent, provider, steps=1, lines=500)
    settle(user)
    agent.say("Next.")


def applied(user):
    return [(revision.kind, revision.cause) for revision in revisions(user, state="applied")]


def test_pressure_brings_a_summary_that_keeps_its_tier_and_is_verified(agent, provider, summarizer, user):
    press(agent, provider, user)
    assert applied(user) == [("summary", "trigger")]
    assert SUMMARY in provider.last.text
    assert "[fold-index] seqs=" in provider.last.text
    assert summarizer.last.headers["x-api-key"] == "summary-key"
    assert "early0 line 149" in summarizer.last.text
    assert "I need early0." not in summarizer.last.text
    assert "§T" not in summarizer.last.text
    session = session_of(user)
    snapshot = snapshots.snapshot(session.pk)
    assert (
        search_tool.context_search(snapshot, search_tool.Search("early0 line 149"))["hits"][0]["releaseStatus"]
        == "summarized"
    )
    pressure = status_tool.scheduling(snapshot)["pressure"]
    assert (pressure["effect"], pressure["verification"]) == ("effective", "below_threshold")
    assert pressure["observedSaving"] == pytest.approx(pressure["expectedSaving"], rel=0.1)
    assert session.cost == pytest.approx(sum(session.requests.values_list("cost", flat=True)))
    assert session.requests.get(purpose="summary").cost > 0
    assert (provider.refusals, verification.verify(session).problems) == ([], [])


def test_reasoning_is_kept_for_the_summary_on_request(agent, provider, summarizer, user, policy):
    policy(summary_reasoning="preserve")
    press(agent, provider, user)
    assert "I need early0." in summarizer.last.text


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (Status(500), "call_failed"),
        (Stall(seconds=5), "call_failed"),
        (" ", "empty"),
        ("word " * 20_000, "longer_than_input"),
    ],
    ids=["fails", "times out", "empty", "too long"],
)
def test_a_failed_summary_becomes_a_fold(agent, provider, summarizer, user, answer, reason):
    summarizer.script(answer)
    press(agent, provider, user)
    assert [event.reason for event in events(user, "summary-failed")] == [reason]
    assert applied(user)[0] == ("fold", "trigger")
    assert provider.refusals == []


def test_a_summary_overtaken_by_a_rewind_is_dropped(agent, provider, summarizer, user):
    summarizer.script(Stall(seconds=0.7))
    agent.say("Start.")
    turn(agent, provider, steps=5)
    turn(agent, provider, steps=1, lines=500)
    until(lambda: summarizer.requests)
    agent.rewind(2)
    agent.say("Another way.")
    settle(user)
    agent.say("Next.")
    assert revisions(user) == []
    assert events(user, "superseded")[0].reason == "state_changed"
    assert "[fold-index]" not in provider.last.text


def test_an_overflow_is_summarised_and_retried_unseen(agent, provider, user, policy):
    policy(trigger_tokens=10**6)
    provider.window = 12_000
    assert turn(agent, provider, steps=9) == "Done."
    assert provider.refusals == ["overflow"]
    assert applied(user)[0] == ("summary", "overflow")


def test_the_models_request_runs_only_once_it_pays_back(agent, provider, user, policy):
    policy(trigger_tokens=10**6, payback_turns=8)
    turn(agent, provider, steps=10)
    provider.script(Reply(calls=[Call("context_compact", {"reason": "Phase over."})]), "Asked.")
    agent.say("Tidy up.")
    settle(user)
    answer = json.loads(provider.last.results_of("context_compact")[0])
    assert (answer["status"], answer["reason"], revisions(user)) == ("queued", "not_paid_back", [])
    policy(payback_turns=24)
    agent.say("Next.")
    settle(user)
    agent.say("Next.")
    assert applied(user) == [("summary", "tidy")]
    assert not snapshots.snapshot(session_of(user).pk).situation.summary_asked


def test_compact_now_can_be_previewed_and_approved(agent, provider, user, policy):
    policy(preset="balanced", mode="review", trigger_tokens=10**6)
    turn(agent, provider, steps=3)
    assert jobs.wait(reviews.compact_now(session_of(user).pk, user), 20)
    [proposal] = revisions(user, state="proposed")
    text = reviews.preview(proposal).change.fold.text
    reviews.approve(proposal, user)
    agent.say("Next.")
    assert SUMMARY in text
    assert text in provider.last.text


@pytest.mark.slow
def test_with_no_summary_model_it_folds_and_the_memory_store_gets_the_fold_until_it_takes_it(
    provider, webhook, tmp_path
):
    webhook.statuses = [503, 200]
    env = provider.env | {"FOLDCTL_MEMORY_URL": webhook.url, "FOLDCTL_MEMORY_KEY": "memory-key"}
    with Server(tmp_path, **env) as server:
        agent = Agent(server.command("url", "anthropic").stdout.strip(), session=uuid.uuid4().hex)
        turn(agent, provider, steps=20, topic="early")
        provider.script(Reply(calls=[Call("context_compact", {"reason": "Phase over."})]), "Asked.")
        until(lambda: agent.say("Next.") and "[fold-index]" in provider.last.text)
        until(lambda: len(webhook.calls) == 2)
    (headers, first), (_, second) = webhook.calls
    assert first == second
    assert (headers["Idempotency-Key"], headers["Authorization"]) == (first["idempotencyKey"], "Bearer memory-key")
    assert first["checkpoint"] in provider.last.text
    assert first["sourceSeqs"][0] == 1


def test_a_job_delivered_twice_runs_once(agent, provider, summarizer, user):
    press(agent, provider, user)
    for job in Job.objects.filter(owner=user):
        jobs.run(job.pk)
    assert (len(summarizer.requests), len(revisions(user))) == (1, 1)
