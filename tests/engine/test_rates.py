"""The count that is expected without a fold, and when a higher one is taken for an effect."""

import pytest

from sessions.engine.insights.rates import Count, Rates, total


def rates_of(chances, taken):
    rates = Rates()
    rates.chances.update(chances)
    rates.taken.update(taken)
    return rates


def test_text_is_compared_with_text_at_the_same_distance():
    rates = rates_of({2: 100, 5: 400}, {2: 50, 5: 8}).expect({5: 200})
    assert rates == {5: pytest.approx(8 / 400)}


def test_beyond_what_stayed_in_the_prompt_the_rate_halves_with_each_band():
    rates = rates_of({2: 100, 5: 400}, {2: 50, 5: 8}).expect({7: 200})
    assert rates == {7: pytest.approx(8 / 400 / 4)}


def test_a_band_with_few_chances_takes_in_the_nearer_one():
    rates = rates_of({4: 100, 5: 10}, {4: 6, 5: 1}).expect({5: 200})
    assert rates == {5: pytest.approx(7 / (10 + 2 * 100))}


@pytest.mark.parametrize(
    ("count", "verdict", "share"),
    [
        (Count(), "none", 0),
        (Count(times=9), "few", 0),
        (Count(times=20, expected=5), "excess", 0.75),
        (Count(times=19, expected=5), "usual", 0),
        (Count(times=1400, expected=1000), "usual", 0),
    ],
)
def test_an_excess_is_ten_more_than_twice_the_expected_count(count, verdict, share):
    assert (count.verdict, count.excess) == (verdict, share)


def test_a_little_in_each_of_many_sessions_shows_together():
    assert total([Count(times=4, expected=1)] * 20).excess == 0.75
