"""The shortcuts that keep planning quick in a long session change nothing, and stay in place."""

import random

import pytest

from sessions.engine.conditions import cuts
from sessions.engine.conditions.policy import resolve
from sessions.engine.conditions.thresholds import Bounds
from sessions.engine.history.ledger import Ledger, Rounds, Undone
from sessions.engine.history.messages import Block, Head
from sessions.engine.history.surface import Surface
from sessions.engine.index import lookback
from sessions.engine.insights.simulation import Recording, Replay
from sessions.engine.planning import planner
from tests.engine.talk import PRICES, Talk


def test_a_simulation_reads_each_message_once_however_often_it_folds():
    talk = Talk()
    for turn in range(12):
        talk.turn(12, f"Now part {turn}.")
    assert len(talk.replay(bounds=Bounds(40_000)).revisions) > 3
    assert talk.reads == len(talk.history)


def test_a_simulation_lets_go_of_what_no_fold_can_quote_and_gives_the_same_figures(monkeypatch):
    monkeypatch.setattr(lookback, "STEPS", 20)
    talk = Talk()
    for turn in range(15):
        talk.turn(12, f"Now part {turn}.")
    recording = Recording(history=talk.history, texts=talk, prices=PRICES, bounds=Bounds(40_000))
    replay = Replay(recording, resolve())
    abridged = replay.run()
    assert len(replay.surface.history) < len(talk.history) / 2
    monkeypatch.setattr(Replay, "_abridged", lambda self, ledger: self.surface.under(ledger))
    whole = Replay(recording, resolve()).run()
    assert abridged.bill == pytest.approx(whole.bill, rel=0.01)
    assert (abridged.baseline_bill, abridged.dialogue_kept) == (pytest.approx(whole.baseline_bill), whole.dialogue_kept)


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


def test_steps_found_as_the_line_grows_join_when_a_result_comes_late():
    talk = Talk()
    talk.add("assistant", Block("call", "{}", "slow", "tool"))
    talk.user("Meanwhile?")
    talk.work(2)
    surface = Surface(talk.ledger, Head(), False, talk.history)
    earlier = surface.copy()
    assert surface.step_starts() == [1, 3, 5]
    later = surface.under(talk.ledger.copy())
    later.extend([talk.add("user", Block("result", "ok", "slow")), talk.say("Done."), talk.say("All of it.")])
    assert later.step_starts() == [1, 8]
    assert surface.step_starts() == earlier.step_starts() == [1, 3, 5]


def test_steps_are_found_anew_under_a_ledger_that_changes_the_line():
    talk = Talk()
    shown = talk.say("Done.")
    surface = Surface(talk.ledger, Head(), False, talk.history)
    assert surface.step_starts() == [1]
    talk.add("user", Block("text", "A hidden message."))
    talk.say("Done.")
    assert surface.under(talk.ledger.plus(Rounds((shown.slot,), (2, 3)))).step_starts() == [2]


def test_a_ledger_that_took_its_entries_one_by_one_equals_one_that_read_them_all():
    talk = Talk()
    for _ in range(4):
        talk.turn(20)
        talk.fold("compact")
        assert vars(talk.ledger) == vars(Ledger(talk.history, talk.ledger.entries))
    talk.ledger.add(Undone(talk.ledger.revisions[-1].revision))
    talk.fold("compact", index="sampled")
    assert vars(talk.ledger) == vars(Ledger(talk.history, talk.ledger.entries))
