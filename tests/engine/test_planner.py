"""What a revision may take, and when there is none."""

from msgspec import structs

from sessions.engine.conditions.cuts import Cuts
from sessions.engine.conditions.meter import Meter, Usage
from sessions.engine.conditions.situation import Decision, Plan
from sessions.engine.history.messages import Block
from sessions.engine.planning import planner, releases
from tests.engine.talk import Talk


def test_a_fold_that_would_not_shrink_the_prompt_is_made_only_for_a_person():
    talk = Talk()
    talk.work(8, lines=1)
    situation = talk.situation(min_fold_tokens=0, min_fold_messages=1, keep_recent=2)
    assert planner.plan(situation, "waste", talk) == Decision("no-safe-cut", "no_saving")
    assert isinstance(planner.plan(situation, "person", talk), Plan)


def test_a_size_is_never_estimated_below_the_providers_last_count():
    meter = Meter()
    meter.calibrate(1_000, Usage(9_000))  # most of the prompt is something that we cannot count
    assert meter.estimate(1_100) == 9_400


def test_instructions_stay_when_reading_them_again_fails():
    talk = Talk()
    talk.work(1)
    first = talk.call("Use tabs.", "Read", file_path="AGENTS.md")
    talk.call("Permission denied.", "Read", error=True, file_path="AGENTS.md")
    talk.work(12)
    talk.fold()
    assert talk.ledger.covered and first.slot not in talk.ledger.covered


def test_what_was_expanded_is_kept_for_eight_steps():
    talk = Talk()
    talk.work(3)
    talk.call("It was this.", "context_expand", id="T2")
    talk.work(7)
    assert Cuts(talk.situation()).before_expanded() == 3
    talk.work(1)
    assert Cuts(talk.situation()).before_expanded() == 12


def test_a_result_that_holds_a_pinned_attachment_is_not_released():
    talk = Talk()
    talk.add("assistant", Block("call", "{}", "shot", "screenshot"))
    result, image = talk.add("user", Block("result", "Taken.", "shot"), Block("image", call="shot", data="AAAA")).parts
    situation = talk.situation()
    assert releases.make_releases(situation, [result.item], talk)
    assert not releases.make_releases(structs.replace(situation, pinned=frozenset([image.item])), [result.item], talk)
