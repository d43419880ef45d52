import json
import re
from pathlib import Path

import pytest

from sessions.errors import Refused, Stale
from sessions.services.archive import events as decision_log
from sessions.services.archive import fold_files, snapshots
from sessions.services.policy import policies
from sessions.services.revisions import reviews
from sessions.services.tools import expand_tool, search_tool
from tests.standin import Refused as Rejected
from tests.work import (
    HISTORY_FOLD,
    LOW_TRIGGER,
    SMALL,
    events,
    extends,
    fold,
    in_results,
    revisions,
    session_of,
    settle,
    step,
    turn,
    work_until,
)


@pytest.fixture(autouse=True)
def small(policy):
    policy(**SMALL)


def grow(agent, provider, user):
    turn(agent, provider, "Port the parser, and keep the old flags.", steps=9, topic="early")
    settle(user)


def test_the_request_after_a_fold_is_small_and_keeps_the_opening_task(agent, provider, user):
    grow(agent, provider, user)
    agent.say("Next.")
    assert provider.refusals == []
    assert provider.last.tokens < max(request.tokens for request in provider.requests) * 0.8
    assert "[fold-index] seqs=" in provider.last.text
    assert "Port the parser, and keep the old flags." in provider.last.text
    assert not in_results("early0 line 149", provider.last)


def test_requests_extend_each_other_between_revisions(agent, provider, user):
    for _ in range(6):
        turn(agent, provider, steps=4)
        settle(user)
    pairs = zip(provider.requests[1:], provider.requests, strict=False)
    assert sum(not extends(*pair) for pair in pairs) == len(revisions(user, state="applied")) >= 2
    assert provider.refusals == []


def test_every_folded_message_is_reachable_through_the_tiers(agent, provider, user):
    for _ in range(6):
        turn(agent, provider, steps=4)
        settle(user)
    snapshot = snapshots.snapshot(session_of(user).pk)
    waiting = re.findall(r"^\[fold-index\] .*tier=(\S+)", provider.last.text, re.MULTILINE)
    listed = ""
    while waiting:
        text = expand_tool.expand(snapshot, expand_tool.Expand(waiting.pop(), limit=16_000)).fields["text"]
        waiting += [line[2:] for line in text.splitlines() if line.startswith("- f")]
        listed += text
    assert listed.count("# tier ") >= 2
    assert all(f" seq={slot} " in listed for slot in snapshot.surface.ledger.covered)


def test_review_changes_nothing_until_a_person_approves(agent, provider, user, policy):
    policy(mode="review")
    grow(agent, provider, user)
    [proposal] = revisions(user)
    turn(agent, provider, steps=2)
    settle(user)
    assert [r.pk for r in revisions(user, state="proposed")] == [proposal.pk]
    assert "[fold-index]" not in provider.last.text
    reviews.approve(proposal, user)
    reviews.approve(proposal, user)
    agent.say("Next.")
    assert reviews.preview(proposal).change.fold.text in provider.last.text
    assert [event.by for event in events(user, "approved", "folded")] == [user.username] * 2


def test_undo_restores_history_and_the_planner_leaves_it_alone(agent, provider, user, policy):
    policy(**LOW_TRIGGER)
    grow(agent, provider, user)
    agent.say("Next.")
    settle(user)
    for revision in reversed(revisions(user, state="applied")):
        reviews.undo(revision, user)
        reviews.undo(revision, user)
    for _ in range(2):
        turn(agent, provider, steps=1)
        settle(user)
    assert in_results("early0 line 149", provider.last)
    assert "[fold-index]" not in provider.last.text
    assert provider.refusals == []
    assert events(user, "idle")[-1].reason == "paused"


def test_undo_is_newest_first_and_must_fit(agent, provider, user, policy):
    applied = [fold(agent, provider, user) for _ in range(2)]
    with pytest.raises(Stale, match="first"):
        reviews.undo(applied[0], user)
    policy(window=provider.last.tokens + 2_000)
    with pytest.raises(Refused, match="must stay under") as refusal:
        reviews.undo(applied[-1], user)
    figures = refusal.value.text.params
    assert figures["most"] < min(figures["tokens"], figures["limit"])


def test_a_rejected_proposal_cannot_be_approved_and_is_not_made_again_at_once(agent, provider, user, policy):
    policy(**LOW_TRIGGER, mode="review")
    grow(agent, provider, user)
    [proposal] = revisions(user)
    reviews.reject(proposal, user)
    with pytest.raises(Stale):
        reviews.approve(proposal, user)
    turn(agent, provider, steps=1)
    settle(user)
    assert [revision.state for revision in revisions(user)] == ["rejected"]


def test_a_pin_makes_a_proposal_stale_and_survives_the_next_fold(agent, provider, user, policy):
    policy(mode="review")
    grow(agent, provider, user)
    [proposal] = revisions(user)
    session = session_of(user)
    hit = search_tool.context_search(snapshots.snapshot(session.pk), search_tool.Search("early1 line 149"))["hits"][0]
    reviews.pin(session.pk, user, int(hit["id"][2:-1]))
    with pytest.raises(Stale):
        reviews.approve(proposal, user)
    reviews.approve(reviews.dry_run(session.pk, user), user)
    agent.say("Next.")
    assert in_results("early1 line 149", provider.last)
    assert not in_results("early0 line 149", provider.last)
    assert provider.refusals == []


def test_off_archives_and_replays_but_revises_nothing(agent, provider, user, policy):
    grow(agent, provider, user)
    agent.say("Next.")
    policy(mode="off")
    settle(user)
    before = provider.last
    count = len(revisions(user, state="applied"))
    turn(agent, provider, steps=9, topic="late")
    assert extends(provider.last, before)
    assert len(revisions(user, state="applied")) == count
    assert search_tool.context_search(snapshots.snapshot(session_of(user).pk), search_tool.Search("late8 line 3"))[
        "hits"
    ]


@pytest.mark.parametrize("mode", ["off", "review"])
def test_an_overflow_reaches_the_client_when_nothing_may_fold(agent, provider, user, policy, mode):
    policy(mode=mode)
    provider.window = 14_000
    with pytest.raises(Rejected) as refused:
        turn(agent, provider, steps=12)
    assert b"prompt is too long" in refused.value.body
    assert revisions(user, state="applied") == []


def test_review_warns_near_the_limit_and_folds_there_if_allowed(agent, provider, user, policy):
    policy(mode="review", window=30_000)
    while not events(user, "near-limit"):
        turn(agent, provider, steps=1)
    assert provider.last.tokens < session_of(user).limit
    policy(emergency_folds=True)
    turn(agent, provider, steps=6)
    assert [revision.cause for revision in revisions(user, state="applied")] == ["limit"]


def test_a_long_session_folds_far_below_its_trigger_once_that_pays(agent, provider, user):
    policies.save(user.pk, {})
    revision = work_until(lambda: revisions(user, state="applied"), agent, provider, user)[0]
    assert revision.cause == "waste"
    assert max(request.tokens for request in provider.requests) < session_of(user).limit / 4
    assert "[fold-index]" in provider.last.text and provider.refusals == []


def test_folds_come_in_time_for_a_provider_that_counts_more(make_agent, provider, user):
    policies.save(user.pk, {"window": 40_000})
    provider.scale = 1.75
    provider.window = 40_000
    agent = make_agent(fields={"max_tokens": 2_000})
    turn(agent, provider, steps=40)
    assert provider.refusals == []
    assert len(revisions(user, state="applied")) >= 2


def test_a_limit_is_learned_from_one_overflow(make_agent, provider, user):
    policies.save(user.pk, {})
    provider.window = 20_000
    for _ in range(2):
        turn(make_agent(), provider, steps=25)
    assert provider.refusals == ["overflow"]


def test_one_long_turn_folds_even_with_turn_start_only(agent, provider, user, policy):
    policy(turn_start_only=True, window=30_000)
    provider.window = 30_000
    turn(agent, provider, steps=25)
    assert provider.refusals == []
    assert {revision.cause for revision in revisions(user, state="applied")} <= {"emergency", "limit"}
    assert "[fold-index]" in provider.last.text


def test_joining_a_session_that_is_already_over_the_limit(make_agent, provider, user, policy):
    agent = make_agent()
    through = agent.url
    agent.url = provider.url
    turn(agent, provider, steps=20)
    policy(window=25_000)
    agent.url = through
    provider.window = 25_000
    turn(agent, provider, steps=2)
    assert provider.refusals == []


def test_standing_instructions_outlive_folds(agent, provider, user):
    agent.say("Start.")
    agent.say("# AGENTS.md instructions for /work\n\nNever touch the billing tables.")
    for _ in range(4):
        turn(agent, provider, steps=4)
        settle(user)
    assert "[fold-index]" in provider.last.text
    assert any(piece.text.endswith("Never touch the billing tables.") for piece in provider.last.pieces)


def test_each_decision_carries_its_thresholds_and_their_sources(agent, provider, user):
    grow(agent, provider, user)
    agent.say("Next.")
    lines = [decision_log.as_json(event) for event in events(user, "profile", "idle", "folding", "folded")]
    assert {line["mark"] for line in lines} == {"profile", "idle", "folding", "folded"}
    assert {(line["trigger"], line["trigger_source"], line["window"]) for line in lines} == {
        (int(session_of(user).limit * 0.75), "ratio", SMALL["window"])
    }
    assert sum(line["mark"] == "profile" for line in lines) == len(provider.requests)


def test_no_safe_cut_is_recorded_when_everything_is_recent(agent, provider, user, policy):
    policy(**HISTORY_FOLD | LOW_TRIGGER | {"keep_recent": 500})
    grow(agent, provider, user)
    assert {event.reason for event in events(user, "no-safe-cut")} == {"all_recent"}


def test_an_unknown_model_folds_by_the_absolute_thresholds(make_agent, provider, user):
    policies.save(user.pk, LOW_TRIGGER)
    agent = make_agent(model="my-local-model")
    provider.binds = False
    grow(agent, provider, user)
    agent.say("Next.")
    assert "[fold-index]" in provider.last.text
    assert set(session_of(user).requests.values_list("cost", flat=True)) == {None}


def test_the_files_hold_tool_results_and_the_fold_names_them(agent, provider, user, policy):
    policy(**HISTORY_FOLD)
    grow(agent, provider, user)
    agent.say("Next.")
    files = fold_files.paths(session_of(user).pk)
    records = [json.loads(line) for line in Path(files.archive).read_text().splitlines()]
    assert any(record["type"] == "tool/result" and "early0 line 149" in record["text"] for record in records)
    tier = Path(provider.last.text.split(" file=")[1].split()[0])
    assert "## message index" in tier.read_text()


def block(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to("/dev/null/nothing")


def test_a_failed_archive_file_stops_the_fold(agent, provider, user, policy):
    policy(**HISTORY_FOLD)
    agent.say("Start.")
    block(fold_files.paths(session_of(user).pk).archive)
    grow(agent, provider, user)
    agent.say("Next.")
    assert events(user, "archive-failed")
    assert in_results("early0 line 149", provider.last)


def test_a_failed_tier_file_does_not(agent, provider, user, policy):
    policy(**HISTORY_FOLD)
    agent.say("Start.")
    files = fold_files.paths(session_of(user).pk)
    block(files.tiers)
    grow(agent, provider, user)
    agent.say("Next.")
    assert events(user, "index-failed")
    assert f"file={files.archive}" in provider.last.text


def test_savings_are_net_and_start_out_negative(agent, provider, user, policy):
    policy(**LOW_TRIGGER)
    provider.script(step(), "Done.")
    agent.say("Start.")
    assert session_of(user).baseline_cost < session_of(user).cost
    for _ in range(5):
        turn(agent, provider, steps=6)
        settle(user)
    session = session_of(user)
    assert session.sent == sum(request.tokens for request in provider.requests) < session.baseline_sent / 2
    assert set(session.requests.filter(revised=True).values_list("miss", flat=True)) == {"revision"}
