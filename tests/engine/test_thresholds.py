import pytest

from sessions.engine.conditions.policy import resolve
from sessions.engine.conditions.thresholds import Bounds, thresholds_for


def lines(bounds=None, **settings):
    return thresholds_for(resolve([("user", {"preset": "history-fold"} | settings)]), bounds or Bounds(1_000_000))


def test_ratios_apply_to_a_known_window_and_round_down():
    found = lines(Bounds(131_071))
    assert (found.trigger, found.target, found.emergency) == (98_303, 23_592, 104_856)
    assert (found.trigger_source, found.target_source) == ("ratio", "ratio")


def test_an_absolute_value_wins_for_its_own_key_alone():
    found = lines(trigger_tokens=300_000, trigger_ratio=0.5)
    assert (found.trigger, found.trigger_source, found.target, found.target_source) == (
        300_000,
        "absolute",
        180_000,
        "ratio",
    )


@pytest.mark.parametrize("window", [None, 0, -1, 1000.5, "200000"])
def test_without_a_usable_window_the_defaults_apply(window):
    found = lines(Bounds(window))
    assert (found.window, found.trigger, found.trigger_source, found.target) == (None, 250_000, "default", 180_000)


@pytest.mark.parametrize("ratio", [0, 1, 1.5, -0.5, "0.75", float("nan")])
def test_an_invalid_ratio_falls_back_and_says_so(ratio):
    found = lines(trigger_ratio=ratio)
    assert (found.trigger, found.trigger_source) == (250_000, "default")
    assert "trigger-ratio-invalid" in found.warnings


@pytest.mark.parametrize(
    ("bounds", "limit", "source"),
    [
        (Bounds(200_000, 16_000), 184_000, "window"),
        (Bounds(200_000, 16_000, client_limit=170_000), 170_000, "client"),
        (Bounds(200_000, 16_000, client_limit=170_000, learned=120_000), 120_000, "learned"),
        (Bounds(8_000, 32_000), 4_000, "window"),
    ],
)
def test_the_limit_is_the_tightest_line(bounds, limit, source):
    assert (lines(bounds).limit, lines(bounds).limit_source) == (limit, source)


def test_the_second_gate_is_never_below_the_first():
    assert lines(trigger_tokens=900_000).emergency == 900_000


def test_contradictions_are_warned_of():
    found = lines(Bounds(100_000, client_limit=80_000), trigger_tokens=100_000, target_tokens=100_000)
    assert found.warnings == (
        "target-not-below-trigger",
        "trigger-at-or-above-window",
        "trigger-behind-native-compaction",
    )
