"""The shortcuts that keep planning quick in a long session change nothing, and stay in place."""

import random

import pytest

from sessions.engine.conditions import cuts
from sessions.engine.conditions.thresholds import Bounds
from sessions.engine.history.messages import Block
from sessions.engine.planning import planner
from tests.engine.talk import Talk


def test_a_simulation_reads_each_message_once_however_often_it_folds():
    talk = Talk()
    for turn in range(12):
        talk.turn(12, f"Now part {turn}.")
    assert len(talk.replay(bounds=Bounds(40_000)).revisions) > 3
    assert talk.reads == len(talk.history)


@pytest.mark.parametrize("seed", range(4))
def test_taking_folded_steps_together_changes_no_cut(seed, monkeypatch):
    chance = random.Random(seed)
    talk = Talk()
    for turn in range(8):
        talk.turn(chance.randrange(9, 14), lines=20)
        if chance.random() < 0.5:  # these stay among the folded steps
            talk.add("system", Block("text", f"Rule {turn}."))
            talk.call("Use tabs.", file_path="AGENTS.md")
        talk.work(chance.randrange(3), lines=20)
        situation = talk.situation(keep_recent=chance.randrange(1, 40), min_fold_tokens=0, min_fold_messages=1)

        def outcomes(situation=situation):
            asked = [("waste", None), ("limit", None), *(("person", message.slot) for message in talk.history[::7])]
            return cuts.Cuts(situation).choices(), [planner.choose(situation, *each) for each in asked]

        with monkeypatch.context() as patch:
            patch.setattr(cuts, "_without_folded", lambda starts, situation: starts)
            expected = outcomes()
        assert outcomes() == expected
        talk.fold("compact", keep_recent=chance.randrange(1, 6))
    assert len(cuts.Cuts(talk.situation()).steps) < len(cuts.split_steps(talk.history)[1]) / 2
