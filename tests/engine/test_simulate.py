import pytest

from sessions.engine.history.messages import Head
from sessions.engine.insights.needs import Lack
from tests.engine.talk import Talk, numbered, source

OFF = {"mode": "off"}
BARE = {"preset": "history-fold", "trigger_tokens": 6_000, "target_tokens": 3_000, "keep_recent": 2}
BARE |= {"min_fold_messages": 2, "min_fold_tokens": 0, "turn_start_only": False, "index_max_chars": 200}


def test_the_bill_reads_a_warm_cache_and_writes_an_expired_one():
    talk = Talk()
    talk.turn(0)
    talk.turn(0, pause=301)
    talk.say("Done.")
    first, warm, cold = talk.replay(OFF, head=Head(tokens=1_000)).steps
    output = talk.history[-1].tokens * 25
    assert first.cost * 1e6 == pytest.approx(first.prompt * 6.25 + output)
    assert warm.cost * 1e6 == pytest.approx(first.prompt * 0.5 + (warm.prompt - first.prompt) * 6.25 + output)
    assert cold.cost * 1e6 == pytest.approx(cold.prompt * 6.25 + output)
    assert [first.cold, warm.cold, cold.cold] == [False, False, True]


@pytest.mark.parametrize("caches", [True, False])
def test_with_no_revisions_the_bill_is_the_baseline(caches):
    talk = Talk()
    talk.turn(10)
    talk.turn(10, pause=900)
    outcome = talk.replay(OFF, caches=caches, scale=1.3, tools_tokens=900)
    assert outcome.bill == pytest.approx(outcome.baseline_bill)


def test_our_own_tools_and_a_rebuild_are_billed_so_a_saving_can_be_negative():
    talk = Talk()
    talk.work(8)
    outcome = talk.replay(BARE, tools_tokens=900)
    [revised] = outcome.revisions
    assert outcome.steps[0].prompt - outcome.steps[0].baseline == 900
    assert outcome.steps[revised.step].prompt == revised.after < revised.before
    assert talk.replay(tools_tokens=900).bill > outcome.baseline_bill


def test_a_step_that_used_folded_text_is_reported_with_where_the_text_was():
    talk = Talk()
    line = "return forward_relay(request, attempt=3)"
    read = talk.call(numbered(source("relay")) + "\nsee retryBudget", command="show")
    talk.work(10)
    edit = talk.call(path="new_file.py", old=f"    {line}", new="pass")
    search = talk.call(pattern="retryBudget brandNewName")
    talk.call(pattern="retryBudget")
    blind = talk.replay(BARE).blind
    assert [step.seq for step in blind] == [edit.seq, search.seq]
    assert Lack("line", line, read.seq + 1) in blind[0].lacks
    assert blind[1].lacks == [Lack("name", "retryBudget", read.seq + 1)]
    assert talk.replay(OFF).blind == []


def test_a_name_in_the_index_or_the_system_prompt_is_not_lacking():
    talk = Talk()
    talk.call("The limit is set by retryBudget, in the worker's settings.", command="show")
    talk.work(10)
    talk.call(pattern="retryBudget")
    assert talk.replay(BARE).blind
    assert talk.replay(BARE, system="Mind retryBudget.").blind == []
    assert talk.replay(BARE | {"index": "working"}).blind == []


def test_replies_inherited_from_another_line_are_not_billed_again():
    talk = Talk()
    talk.work(5)
    assert [step.seq for step in talk.replay(inherited=frozenset(range(6))).steps] == [7, 9]
