"""What each of a person's acts does to the others, and to the planner."""

from pathlib import Path

import pytest

from sessions.errors import Refused, Stale
from sessions.models import Session
from sessions.services import jobs
from sessions.services.archive import fold_files, snapshots
from sessions.services.reports import timelines
from sessions.services.reports.proposals import layouts
from sessions.services.revisions import reviews
from sessions.services.transfer.verification import verify
from tests.standin import Call, Reply, Status
from tests.work import events, revisions, session_of, settle, turn


def states(user):
    return [revision.state for revision in revisions(user)]


def queue(api, session, *ids):
    api("POST", f"/sessions/{session.pk}/tools/context_release", {"ids": ids, "reason": "Read."})


def queued(session):
    return set(snapshots.snapshot(session.pk).situation.queued)


def compact(session, user):
    job = reviews.compact_now(session.pk, user)
    assert jobs.wait(job, 20)
    return jobs.named(job)


@pytest.mark.parametrize("mode", ["review", "auto"])
def test_an_approved_fold_outlasts_a_dry_run_and_compact_now(proposal, user, agent, provider, summarizer, policy, mode):
    reviews.approve(proposal, user)
    policy(mode=mode)
    reviews.dry_run(proposal.session_id, user)
    compact(proposal.session, user)
    assert states(user) == ["approved", "proposed", "proposed"]
    agent.say("Next.")
    assert states(user)[:3] == ["applied", "superseded", "superseded"]
    assert reviews.preview(proposal).change.fold.text in provider.last.text


def test_approving_a_second_revision_says_that_it_cancels_the_first(proposal, user):
    reviews.approve(proposal, user)
    assert reviews.approve(reviews.dry_run(proposal.session_id, user), user) == proposal
    told = timelines.timeline(proposal.session).filter(revision=proposal.number)
    assert [event.kind for event in told] == ["superseded", "approved", "would-fold"]


def test_an_undo_waits_for_a_later_approval_and_then_pauses(api, proposal, user, agent, provider):
    path = f"/sessions/{proposal.session_id}"
    reviews.approve(proposal, user)
    turn(agent, provider, steps=2)
    later = reviews.dry_run(proposal.session_id, user)
    reviews.approve(later, user)
    with pytest.raises(Stale, match=f"Revision {later.number} is approved"):
        reviews.undo(proposal, user)
    reviews.reject(later, user)
    assert not api("GET", path)["paused"]
    reviews.undo(proposal, user)
    assert api("GET", path)["paused"]


def test_a_pause_holds_folds_and_releases_until_it_is_resumed(api, session, user, agent, provider, policy):
    api("POST", f"/sessions/{session.pk}/pause")
    policy(mode="auto", trigger_tokens=12_000, emergency_tokens=13_000, release_at_once=True)
    queue(api, session, "T3")
    for _ in range(2):
        agent.say("Next.")
        settle(user)
    assert states(user) == []
    api("POST", f"/sessions/{session.pk}/resume")
    turn(agent, provider, steps=1)
    settle(user)
    agent.say("Next.")
    assert [one.kind for one in revisions(user, state="applied")] == ["release", "fold"]


def test_a_pause_drops_a_prepared_fold_but_gives_way_at_the_limit(session, user, agent, provider, policy):
    policy(mode="auto", trigger_tokens=12_000, window=26_000)
    agent.say("Next.")
    settle(user)
    reviews.pause(session.pk, user)
    assert states(user) == ["superseded"]
    while not revisions(user, state="applied"):
        turn(agent, provider, steps=1)
    assert max(request.tokens for request in provider.requests) > session_of(user).limit * 0.85
    assert session_of(user).paused and provider.refusals == []


def test_a_rejection_keeps_releases_and_the_planner_asks_again(api, proposal, user, agent, provider):
    queue(api, proposal.session, "T17")
    reviews.reject(proposal, user)
    turn(agent, provider, steps=1)
    settle(user)
    assert [one.kind for one in revisions(user, state="proposed")] == ["release"]
    assert (queued(proposal.session), session_of(user).paused) == ({17}, False)
    turn(agent, provider, steps=2)
    settle(user)
    [again] = revisions(user, state="proposed")
    assert again.kind == "fold"


def test_switching_to_auto_does_not_leave_a_proposal_in_the_way(proposal, user, agent, provider, policy):
    policy(mode="auto")
    agent.say("Next.")
    settle(user)
    agent.say("Next.")
    assert states(user) == ["superseded", "applied"]
    assert "[fold-index]" in provider.last.text


def test_pins_that_are_tried_count_only_while_approved(session, user):
    reviews.pin(session.pk, user, 5)
    tried = reviews.try_pin(reviews.dry_run(session.pk, user), user, 3, True)
    tried = reviews.try_pin(tried, user, 5, False)
    assert session_of(user).pinned == [5]
    reviews.approve(tried, user)
    assert session_of(user).pinned == [3]
    reviews.reject(tried, user)
    assert session_of(user).pinned == [5]


def test_a_discarded_dry_run_leaves_an_event_and_no_file(api, session, user, policy):
    policy(archive_files=True, tier_files=True)
    path = f"/sessions/{session.pk}/revisions"
    files = fold_files.paths(session.pk)
    api("POST", path)
    assert api("POST", f"{path}/1/discard")["state"] == "discarded"
    assert api("GET", "/revisions")["items"] == []
    assert [event.kind for event in timelines.timeline(session)] == ["discarded"]
    assert not (session.tiers.exists() or Path(files.archive).exists() or verify(session).problems)
    tier = api("POST", path)["tier"]
    assert api.post(f"{path}/1/approve").status_code == 409
    api("POST", f"{path}/2/approve")
    assert "early0 line 77:" in Path(files.archive).read_text() and Path(files.tiers, f"{tier}.md").exists()


def test_a_proposal_whose_words_the_agent_rewrote_is_dropped_not_approved(session, user, agent, provider):
    turn(agent, provider, "Use tabs.", steps=1)
    turn(agent, provider, steps=3)
    tried = reviews.dry_run(session.pk, user)
    agent.history[agent.turns[1]] = agent.voice.user("Use spaces.", None)
    agent.say("Next.")
    with pytest.raises(Stale):
        reviews.approve(tried, user)
    assert states(user) == ["superseded"]


def test_only_a_dry_run_can_be_discarded(proposal, user):
    with pytest.raises(Refused, match="not a dry run"):
        reviews.discard(proposal, user)


def test_a_small_release_by_the_model_is_proposed_and_can_be_cancelled(api, session, user, agent, provider, policy):
    policy(release_payback_requests=1)
    provider.script(Reply(calls=[Call("context_release", {"ids": ["T3", "T5"], "reason": "Read."})]), "Done.")
    agent.say("Tidy up.")
    settle(user)
    assert [one.kind for one in layouts.waiting(user)] == ["release"]
    api("DELETE", f"/sessions/{session.pk}/releases/T3")
    reviews.approve(layouts.waiting(user).get(), user)
    agent.say("Next.")
    assert "early0 line 77:" in provider.last.text and "early1 line 77:" not in provider.last.text
    assert api.delete(f"/sessions/{session.pk}/releases/T5").status_code == 409


def test_compact_now_on_an_imported_session_is_a_dry_run(api, session, user, summarizer, policy):
    policy(mode="auto")
    Session.objects.filter(pk=session.pk).update(live=False, version=session.version + 1)
    api.finish(api("POST", f"/sessions/{session.pk}/compact"))
    assert [(one.state, one.dry_run) for one in revisions(user)] == [("proposed", True)]


def test_compact_now_with_nothing_to_summarize_is_refused(api, agent, user, summarizer):
    for _ in range(2):
        agent.say("Hello.")
        answer = api.post(f"/sessions/{session_of(user).pk}/compact")
        assert answer.status_code == 400 and "Nothing can be folded" in answer.text
    assert summarizer.requests == []


@pytest.mark.parametrize("by_person", [True, False])
@pytest.mark.slow
def test_a_failed_summary_fails_its_job_and_a_retry_replaces_the_fold(
    session, user, agent, summarizer, policy, by_person
):
    summarizer.script(Status(401))
    if by_person:
        compact(session, user)
    else:
        policy(summaries=True, trigger_tokens=12_000, retain_tokens=2_000)
        agent.say("Next.")
        settle(user)
    job = user.jobs.get()
    assert job.state == "failed" and "401" in job.error and "A fold was prepared in its place" in job.error
    assert jobs.wait(jobs.retry(job).pk, 20)
    assert [(one.kind, one.state) for one in revisions(user)] == [("fold", "superseded"), ("summary", "proposed")]


def test_the_limit_is_warned_of_once(session, user, agent, policy):
    policy(trigger_tokens=12_000, emergency_tokens=13_000)
    for _ in range(3):
        agent.say("Next.")
    assert len(events(user, "near-limit")) == 1
