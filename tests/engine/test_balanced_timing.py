import pytest

from sessions.engine.conditions.economics import Prices
from sessions.engine.conditions.thresholds import Bounds
from sessions.engine.history.messages import Block
from sessions.engine.planning import planner, timing
from tests.engine.talk import Talk


@pytest.fixture(scope="module")
def long():
    talk = Talk()
    for _ in range(16):
        talk.turn(9)
    return talk


def after_a_request(talk, **settings):
    situation = talk.situation(**settings)
    situation.meter.local = situation.surface.tokens
    timing.accrue(situation)
    return situation


def test_a_short_session_is_never_revised_however_large_or_idle():
    talk = Talk()
    for _ in range(5):
        talk.turn(4, pause=3_600, lines=400)
    outcome = talk.replay()
    assert outcome.peak_prompt > 80_000 and outcome.revisions == []


def test_a_long_session_is_revised_rarely_at_the_start_of_a_turn_and_costs_less(long):
    outcome = long.replay()
    assert 2 <= len(outcome.revisions) <= len(outcome.steps) / 20
    assert all(revised.cause == "waste" and long.history[revised.seq - 1].speaks for revised in outcome.revisions)
    assert outcome.bill < 0.6 * outcome.baseline_bill


def test_one_long_turn_is_revised_too():
    talk = Talk()
    talk.work(90)
    assert talk.replay().revisions


def test_an_expired_cache_brings_a_revision_forward_and_a_shorter_pause_does_not():
    def causes(pause):
        talk = Talk()
        talk.work(32, lines=90)
        talk.turn(1, pause=pause)
        return [revised.cause for revised in talk.replay({"revision_cost_tokens": 35_000}).revisions]

    assert causes(pause=400) == ["cold"]
    assert causes(pause=285) == []


def test_dearer_cache_reads_make_revisions_more_frequent(long):
    cheap, usual = (len(long.replay(prices=Prices(cache_read=read)).revisions) for read in (0.01, 0.1))
    assert cheap < usual < len(long.replay(caches=False).revisions)


def test_an_unknown_or_free_model_is_planned_by_the_usual_ratios(long):
    unknown = long.replay(prices=Prices())
    free = long.replay(prices=Prices(0, 0, 0, 0, known=True))
    assert unknown.revisions == free.revisions == long.replay().revisions
    assert not unknown.priced


@pytest.mark.parametrize("window", [8_192, 32_000])
def test_every_request_fits_a_small_window_without_a_fold_at_each_step(window):
    talk = Talk()
    for n in range(10):
        talk.turn(7, f"Wish number {n}.", lines=40)
    outcome = talk.replay(bounds=Bounds(window, 1_000))
    assert outcome.peak_prompt <= window - 1_000
    assert 0 < len(outcome.revisions) <= len(outcome.steps) / 5


def test_the_presets_trade_bill_for_revisions_in_order(long):
    thrifty, balanced, cautious = (long.replay({"preset": name}) for name in ("thrifty", "balanced", "cautious"))
    assert thrifty.bill <= balanced.bill < cautious.bill
    assert len(thrifty.revisions) >= len(balanced.revisions) > len(cautious.revisions)


def test_the_fold_for_a_pause_is_prepared_just_before_the_cache_expires(long):
    assert 270 <= timing.idle_delay(after_a_request(long)) < 300


@pytest.mark.parametrize("settings", [{"mode": "review"}, {"mode": "off"}, {"preset": "history-fold"}])
def test_no_fold_is_prepared_for_a_pause_unless_it_may_apply_by_itself(long, settings):
    assert timing.idle_delay(after_a_request(long, **settings)) is None


def test_what_must_stay_is_not_counted_as_waste():
    talk = Talk()
    talk.work(35)
    pinned = [part.item for message in talk.history for part in message.parts]
    assert timing.assess(after_a_request(talk, pinned=pinned)).reason == "too_little_to_remove"
    assert timing.assess(after_a_request(talk)).reason == "not_paid_back"


@pytest.mark.parametrize("cause", ["waste", "cold", "trigger", "emergency", "limit", "overflow", "compact"])
def test_no_fold_takes_the_newest_input(cause):
    talk = Talk()
    talk.work(20)
    talk.work(1, lines=2_000)
    talk.fold(cause, window=20_000)
    assert talk.history[-1].slot not in talk.ledger.covered


@pytest.mark.parametrize("preset", ["balanced", "fold-context"])
def test_expanded_text_stays_for_some_steps_and_can_then_be_folded(preset):
    talk = Talk()
    talk.work(20)
    expanded = talk.call("the text that came back " * 300, tool="context_expand", id="§T3§")
    talk.work(5)
    talk.fold("compact", preset=preset)
    assert expanded.slot not in talk.ledger.covered and not talk.ledger.released
    talk.work(8)
    talk.fold("compact", preset=preset)
    assert expanded.slot in talk.ledger.covered


def test_the_index_gives_way_to_a_newest_input_that_nearly_fills_the_window():
    talk = Talk()
    for n in range(30):
        talk.turn(1, f"Wish number {n}. " * 30)
    talk.add("assistant", Block("text", "Paste it."))
    talk.user("word " * 14_000)
    assert planner.plan(talk.situation(window=16_000), "limit", talk).figures.after <= 16_000
